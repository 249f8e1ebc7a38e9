"""Buffers that are chosen between tasks, class by class, and trained on as part of the next task."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from utils.buffer import Buffer


def append_to_task(dataset: Any, buffer: Buffer) -> None:
    """Put the buffer's images behind those of the current task, to be shuffled with them."""
    if not buffer.is_empty():
        data, (images, labels) = dataset.train_loader.dataset, buffer.get_all_data()
        data.data = torch.cat([data.data, (255 * images).round().to(torch.uint8).permute(0, 2, 3, 1)])
        data.targets = torch.cat([data.targets, labels])


def raw_images(data: Any, rows: Tensor) -> Tensor:
    """Some of a task's images, in [0, 1] and not augmented."""
    return data.data[rows].permute(0, 3, 1, 2) / 255


def refill(buffer: Buffer, data: Any, rows: Tensor) -> None:
    """Make the buffer hold those rows of a task, in that order."""
    buffer.empty()
    buffer.add_data(raw_images(data, rows), data.targets[rows])


def rows_by_class(labels: Tensor) -> list[Tensor]:
    """For each label that occurs, in rising order, where it does."""
    return [(labels == label).nonzero().flatten() for label in labels.unique()]


def balanced_sample(labels: Tensor, count: int) -> Tensor:
    """`count` random rows, for which the classes take turns, in a random order, as long as they have any left."""
    turns = torch.empty_like(labels)
    classes = rows_by_class(labels)
    for place, rows in zip(torch.randperm(len(classes)).tolist(), classes, strict=True):
        turns[rows] = place + len(classes) * torch.randperm(len(rows), device=labels.device)
    return turns.argsort()[:count]


def herd(directions: Tensor, count: int) -> Tensor:
    """Up to `count` of the unit vectors, each the one that turns the sum so far closest to their mean direction."""
    goal, total = F.normalize(directions.mean(0), dim=0), torch.zeros_like(directions[0])
    chosen = torch.zeros(0, dtype=torch.long, device=directions.device)
    for _ in range(min(count, len(directions))):
        distances = (F.normalize(total + directions) - goal).norm(dim=1)
        best = distances.index_fill(0, chosen, torch.inf).argmin(0, keepdim=True)
        chosen, total = torch.cat([chosen, best]), total + directions[best]
    return chosen
