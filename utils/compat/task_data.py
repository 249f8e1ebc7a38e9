"""A task's images as Mammoth's model files handle them: NumPy arrays that they may read, extend and replace."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datasets.utils.loader import Batch, Loader, TaskData
from datasets.utils.transforms import Normalize


class ContiguousNormalize(Normalize):
    """Gives images in PyTorch's usual layout, on which `view` works."""

    def __call__(self, images: Tensor) -> Tensor:
        return super().__call__(images).contiguous()


class PerImage:
    """A transform that takes one image on the CPU, for batches on any device."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __call__(self, images: Tensor) -> Tensor:
        if images.ndim == 3:
            return self(images[None])[0]
        return torch.stack([self.transform(image) for image in images.cpu()]).to(images)


class ArrayData(TaskData):
    """A batch is still one index into the arrays, and is augmented as a whole on the device `home`."""

    data: Any
    targets: Any

    def __init__(self, data: Any, targets: Any, transform: Any, home: torch.device) -> None:
        super().__init__(data, targets, transform, train=True)
        self.home = home

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def batch(self, index: Tensor, draws: Tensor | None = None) -> Batch:
        def rows(values: Any) -> Tensor:
            chosen = values[index] if isinstance(values, Tensor) else np.asarray(values)[index.numpy()]
            return torch.as_tensor(chosen).to(self.home)

        part = TaskData(rows(self.data), rows(self.targets).long(), self.transform, train=True)
        every = torch.arange(len(index), device=self.home)
        inputs, labels, raw = part.batch(every, None if draws is None else draws.to(self.home))
        return inputs, labels, raw.contiguous(), *(rows(getattr(self, name)) for name in self.extra_return_fields)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return list(zip(*_on_host(self.batch(torch.tensor(indices))), strict=True))


class HostLoader(Loader):
    """The engine takes `batches` on the device. A model file that iterates gets them on the CPU, as it expects."""

    def __iter__(self) -> Iterator[Batch]:
        return map(_on_host, self.batches())


def _on_host(batch: Batch) -> Batch:
    return tuple(values.cpu() for values in batch)
