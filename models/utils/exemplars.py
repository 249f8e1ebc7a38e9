"""Buffers that are chosen between tasks, class by class, and trained on as part of the next task."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datasets.utils.mapped import LazyImages
from models.utils.training import evaluating
from utils.buffer import Buffer
from utils.errors import Refusal


def append_to_task(dataset: Any, buffer: Buffer) -> None:
    """Put the buffer's images behind those of the current task, to be shuffled with them."""
    if not buffer.is_empty():
        data, (images, labels, *_) = dataset.train_loader.dataset, buffer.get_all_data()
        data.data = torch.cat([data.data, _as_stored(images)])
        data.targets = torch.cat([data.targets, labels])


def replace_task(dataset: Any, images: Tensor, labels: Tensor) -> None:
    """Train on these raw images in place of the current task's."""
    data = dataset.train_loader.dataset
    data.data, data.targets = _as_stored(images), labels


def narrow_task(dataset: Any, kept: Tensor) -> None:
    """Train only on those of the current task's images that the mask keeps."""
    data = dataset.train_loader.dataset
    data.data = _LazySubset(data.data, kept) if isinstance(data.data, LazyImages) else data.data[kept]
    data.targets = data.targets[kept]


class _LazySubset(LazyImages):
    """Some images of a task that is too large for memory. They stay on disk."""

    def __init__(self, images: LazyImages, kept: Tensor) -> None:
        self.images, self.rows, self.device = images, kept.nonzero().flatten().cpu(), images.device
        self.shape = torch.Size([len(self.rows), *images.shape[1:]])

    def read(self, rows: Tensor) -> Tensor:
        return self.images.read(self.rows[rows])


def _as_stored(images: Tensor) -> Tensor:
    return (255 * images).round().to(torch.uint8).permute(0, 2, 3, 1)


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
    goal = F.normalize(directions.mean(0), dim=0)
    return _greedy_picks(directions, count, lambda sums, _: F.normalize(sums) - goal)


def herd_to_mean(features: Tensor, count: int) -> Tensor:
    """Up to `count` of the features, each the one that brings the mean so far closest to the mean of all."""
    goal = features.mean(0)
    return _greedy_picks(features, count, lambda sums, k: sums / k - goal)


def _greedy_picks(vectors: Tensor, count: int, error_of: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Pick k = 1, 2, … is the unused vector whose sum with the earlier picks has the shortest `error_of(sum, k)`."""
    total, chosen = torch.zeros_like(vectors[0]), torch.zeros(0, dtype=torch.long, device=vectors.device)
    for k in range(1, min(count, len(vectors)) + 1):
        best = error_of(total + vectors, k).norm(dim=1).index_fill(0, chosen, torch.inf).argmin(0, keepdim=True)
        chosen, total = torch.cat([chosen, best]), total + vectors[best]
    return chosen


def features_of(net: nn.Module, data: Any, rows: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """The features of some of a task's images, in eval mode."""
    with evaluating(net):
        return torch.cat([net(transform(raw_images(data, part)), returnt="features") for part in rows.split(128)])


def keep_herded(model: Any, dataset: Any) -> list[Tensor]:
    """Refill the buffer from a task to which it was appended, and return each class's rows of that task.

    Every class gets an equal quota. Old classes keep their first images, and new ones are chosen by herding.
    """
    data, normalise = dataset.train_loader.dataset, dataset.get_normalization_transform()
    quota, kept = model.args.buffer_size // model.n_seen_classes, []
    for rows in rows_by_class(data.targets):
        is_new = data.targets[rows[0]] >= model.n_past_classes
        kept.append(
            rows[herd_to_mean(features_of(model.net, data, rows, normalise), quota)] if is_new else rows[:quota]
        )
    refill(model.buffer, data, torch.cat(kept))
    return kept


def shuffled_batches(model: Any, images: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """One epoch over raw images: augmented, in batches of `--batch_size`."""
    for rows in torch.randperm(len(labels), device=labels.device).split(model.args.batch_size):
        yield model.transform(images[rows]), labels[rows]


def require_slot_per_class(args: Namespace, dataset: Any) -> None:
    """Refuse a buffer in which the quota of a class would fall to 0 during this run."""
    _, classes = dataset.get_offsets(len(dataset.stages) - 1)
    if args.buffer_size < classes:
        raise Refusal(
            f"--model {args.model} stores at least one image of each class, and this run has {classes} classes: "
            f"raise --buffer_size from {args.buffer_size} to {classes} or more"
        )


def no_replay_batch(args: Namespace) -> Iterator[str]:
    """A warning for `--minibatch_size`, given to a method that trains on its buffer as part of the task."""
    if args.minibatch_size != args.batch_size:
        args.minibatch_size = args.batch_size
        yield f"--minibatch_size is ignored: {args.model} draws no separate batch from its buffer"
