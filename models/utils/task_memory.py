"""Buffers that are filled when a task ends, with an equal share for each task."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.utils.exemplars import rows_by_class
from utils.buffer import Buffer


def share_per_task(buffer: Buffer, n_tasks: int) -> int:
    """⌊slots / tasks⌋, but at least 1: with too few slots, the earliest tasks get one each."""
    return max(buffer.buffer_size // n_tasks, 1)


def room(buffer: Buffer, wanted: int) -> int:
    """As many of the `wanted` samples as fit without replacing any."""
    return min(wanted, buffer.buffer_size - len(buffer))


def keep_first_of_each(buffer: Buffer, field: str, count: int) -> None:
    """Shrink the buffer to the first `count` entries of each class (`labels`) or of each task (`task_labels`)."""
    if not buffer.is_empty():
        stored = dict(zip(buffer.fields, buffer.get_all_data(), strict=True))
        kept = torch.cat([rows[:count] for rows in rows_by_class(stored[field])])
        buffer.empty()
        buffer.add_data(**{name: values[kept] for name, values in stored.items()})


def random_samples(dataset: Any, count: int) -> tuple[Tensor, ...]:
    """(augmented images, labels, raw images) of up to `count` different samples of the current task."""
    data = dataset.train_loader.dataset
    return data.batch(torch.randperm(len(data))[:count].to(data.data.device))[:3]


def too_few_slots(args: Namespace) -> Iterator[str]:
    """A warning if some tasks will get no share."""
    if args.buffer_size < args.n_tasks and not args.joint:
        yield (
            f"--buffer_size {args.buffer_size} is less than the {args.n_tasks} tasks: "
            f"tasks after task {args.buffer_size} are not remembered"
        )
