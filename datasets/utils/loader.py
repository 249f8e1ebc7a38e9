"""A task's images on the device, and batches of them. A batch is an index."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from datasets.utils.transforms import Augment
from utils.layout import laid_out, rows_at

Batch = tuple[Tensor, ...]


class TaskData(torch.utils.data.Dataset):
    """`data` (N, H, W, C) of uint8, and `targets`.

    A test item is (input, label). A training item adds the raw image in [0, 1], and then any extra fields.
    """

    def __init__(self, data: Tensor, targets: Tensor, transform: Callable[[Tensor], Tensor], train: bool) -> None:
        self.data, self.targets, self.transform, self.train = data, targets, transform, train
        self.extra_return_fields: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def device(self) -> torch.device:
        return self.data.device

    def add_extra_return_field(self, field_name: str, field_value: Tensor) -> None:
        """Keep a value for each image. It comes with the image in batches, and reaches `observe` under this name."""
        setattr(self, field_name, field_value.to(self.device))
        self.extra_return_fields = tuple(dict.fromkeys((*self.extra_return_fields, field_name)))

    def batch(self, index: Tensor, draws: Tensor | None = None) -> Batch:
        """The items at `index`, stacked. `draws` fix the augmentation, which else comes from the global generator."""
        raw = laid_out(rows_at(self.data, index).permute(0, 3, 1, 2) / 255)
        inputs = self.transform(raw, draws) if isinstance(self.transform, Augment) else self.transform(raw)
        if not self.train:
            return inputs, self.targets[index]
        return inputs, self.targets[index], raw, *(getattr(self, name)[index] for name in self.extra_return_fields)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return list(zip(*self.batch(torch.tensor(indices, device=self.device)), strict=True))

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]


class Loader:
    """Batches of a `TaskData`: shuffled for training, and in order for testing."""

    def __init__(self, dataset: TaskData, batch_size: int, drop_last: bool = False) -> None:
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last

    def __len__(self) -> int:
        return count_batches(len(self.dataset), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def batches(self, generator: torch.Generator | None = None, start: int = 0) -> Iterator[Batch]:
        """One epoch, from batch number `start`. All that is random in it is drawn first, on the CPU."""
        data, size, device = self.dataset, self.batch_size, self.dataset.device
        order = (torch.randperm(len(data), generator=generator) if data.train else torch.arange(len(data))).to(device)
        draws = None
        if isinstance(data.transform, Augment):
            draws = data.transform.crop_flip.draw(len(data), "cpu", generator).to(device)
        for first in range(start * size, len(self) * size, size):
            yield data.batch(order[first : first + size], None if draws is None else draws[first : first + size])


def count_batches(images: int, batch_size: int, drop_last: bool) -> int:
    """The steps of an epoch. An only batch is never dropped."""
    return images // batch_size if drop_last and images >= batch_size else -(-images // batch_size)
