"""Mammoth's two `Buffer` classes, and the functions of its `utils.buffer` that work on a whole task."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.utils.training import evaluating
from utils.buffer import Buffer, Transform
from utils.compat.missing import Missing
from utils.compat.task_data import ArrayData, HostLoader


class MammothBuffer(Buffer):
    """Stays on the device that it was given, when the model moves: files mix its indices with tensors of their own."""

    def __init__(self, buffer_size: int, device: Any = "cpu", sample_selection_strategy: str = "reservoir") -> None:
        if sample_selection_strategy != "reservoir":
            raise Missing(f"the buffer strategy {sample_selection_strategy!r}")
        super().__init__(buffer_size, device)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("fields", ()):
            rows = value.detach().to(self.device)
            name, value = f"stored_{name}", torch.cat([rows, torch.zeros_like(rows[:1])])
        super().__setattr__(name, value)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        return super()._apply(lambda tensor: tensor.to(*args, **kwargs))

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        return self

    def _add_field(self, name: str, values: Tensor) -> None:
        super()._add_field(name, values)
        setattr(self, f"stored_{name}", self._store(name).contiguous())


class Buffer2020(MammothBuffer):
    """`get_all_data` gives every slot, with zeros in those that are not filled."""

    def __init__(self, buffer_size: int, device: Any, n_tasks: int | None = None, mode: str = "reservoir") -> None:
        super().__init__(buffer_size, device, mode)

    def get_all_data(self, transform: Transform = None, device: Any = None) -> tuple[Tensor, ...]:
        return self.get_data_by_index(torch.arange(self.buffer_size, device=self.device), transform, device)


def reservoir(num_seen_examples: int, buffer_size: int) -> int:
    """The slot of the next sample in a reservoir, or -1 if it is not kept."""
    if num_seen_examples < buffer_size:
        return num_seen_examples
    slot = int(np.random.randint(num_seen_examples + 1))
    return slot if slot < buffer_size else -1


def icarl_replay(model: Any, dataset: Any, val_set_split: float = 0) -> None:
    """From the second task on, add the buffer's images to the task's.

    `val_set_split` holds that share of the buffer, and as many of the task's images, out for `model.val_loader`.
    """
    if model.current_task == 0:
        return
    task = dataset.train_loader.dataset
    examples, labels = model.buffer.get_all_data(device="cpu")[:2]
    old = ((examples * 255).round().to(torch.uint8).permute(0, 2, 3, 1).numpy(), labels.numpy())
    new = (np.asarray(task.data), np.asarray(task.targets))
    count = min(math.ceil(val_set_split * len(labels)), len(task))
    held = np.concatenate([torch.randperm(size).numpy() < count for size in (len(task), len(labels))])
    data, targets = (np.concatenate(pair) for pair in zip(new, old, strict=True))
    task.data, task.targets = data[~held], targets[~held]
    if val_set_split:
        validation = ArrayData(data[held], targets[held], task.transform, task.home)
        model.val_loader = HostLoader(validation, model.args.batch_size)


def fill_buffer(
    buffer: Buffer,
    dataset: Any,
    t_idx: int,
    net: Any = None,
    use_herding: bool = False,
    required_attributes: Sequence[str] | None = None,
    normalize_features: bool = False,
    extend_equalize_buffer: bool = False,
) -> None:
    """Give each class so far an equal share: old classes keep their first samples, and the task's classes are added."""
    if extend_equalize_buffer:
        raise Missing("fill_buffer(extend_equalize_buffer=True)")
    first, end = dataset.get_offsets(t_idx)
    share, fields = buffer.buffer_size // end, list(required_attributes or buffer.fields or ("examples", "labels"))
    if not buffer.is_empty():
        kept = dict(zip(buffer.fields, buffer.get_all_data(), strict=True))
        buffer.empty()
        for rows in _rows_by_class(kept["labels"]):
            buffer.add_data(**{name: values[rows[:share]] for name, values in kept.items()})

    task = dataset.train_loader.dataset
    plain = ArrayData(task.data, task.targets, dataset.get_normalization_transform(), task.home)
    targets = torch.as_tensor(np.asarray(task.targets))
    for rows in _rows_by_class(targets):
        if not first <= targets[rows[0]] < end:  # replayed images
            continue
        if use_herding:
            features = _outputs(net, plain, rows, "features")
            rows = rows[_herd(F.normalize(features) if normalize_features else features, share)]
        else:
            rows = rows[torch.randperm(len(rows))[:share]]
        if len(rows):
            _, labels, examples = plain.batch(rows)
            found = {"examples": examples, "labels": labels, "task_labels": torch.full_like(labels, t_idx)}
            if "logits" in fields:
                found["logits"] = _outputs(net, plain, rows, "out").sigmoid()
            buffer.add_data(**{name: found[name] for name in fields})


def _rows_by_class(labels: Tensor) -> Iterator[Tensor]:
    return ((labels == label).nonzero().flatten() for label in labels.unique())


def _outputs(net: nn.Module, data: ArrayData, rows: Tensor, returnt: str) -> Tensor:
    with evaluating(net):
        return torch.cat([net(data.batch(part)[0], returnt=returnt).flatten(1) for part in rows.split(128)]).cpu()


def _herd(features: Tensor, count: int) -> list[int]:
    """Each next sample is the one that brings the mean of those chosen nearest to the mean of all."""
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        distances = ((features[chosen].sum(0) + features) / size - features.mean(0)).norm(dim=1)
        distances[chosen] = math.inf
        chosen.append(int(distances.argmin()))
    return chosen
