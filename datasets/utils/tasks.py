"""How a dataset's classes and images are dealt out to tasks."""

from dataclasses import dataclass

import numpy as np

from utils.errors import Refusal


@dataclass(frozen=True)
class Task:
    """Original class labels, in the order in which they get training labels, and rows of the training split."""

    classes: list[int]
    rows: np.ndarray


@dataclass(frozen=True)
class Layout:
    """What a model's inputs and outputs mean. A checkpoint keeps it, so that predicting needs no dataset.

    Training labels count up in the order in which classes first occur, and index the first two lists.
    """

    class_names: list[str]
    original_labels: list[int]
    task_classes: list[list[int]]
    size: list[int]
    mean: list[float]
    std: list[float]

    def seen_after(self, task: int) -> int:
        """How many classes tasks 0..`task` hold."""
        return max((max(classes) + 1 for classes in self.task_classes[: task + 1]), default=0)


def disjoint_tasks(labels: np.ndarray, rows: np.ndarray, class_order: np.ndarray, n_tasks: int) -> list[Task]:
    """Consecutive classes of `class_order` in each task. If they do not divide, the first tasks have one more."""
    refuse_too_many_tasks(n_tasks, len(class_order))
    groups = np.array_split(class_order, n_tasks)
    return [Task(group.tolist(), rows[np.isin(labels[rows], group)]) for group in groups]


def refuse_too_many_tasks(n_tasks: int, n_classes: int) -> None:
    if n_tasks > n_classes:
        raise Refusal(f"--n_tasks {n_tasks} is more than the {n_classes} classes: use at most {n_classes}")


def held_out(labels: np.ndarray, percent: float | None) -> np.ndarray:
    """A mask of `percent` of each class, the same for every seed. At least one image stays, and one goes if it can.

    A source is ordered by a hash of each image, so the first images of a class are a random sample of it.
    """
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels) if percent else ():
        rows = np.flatnonzero(labels == label)
        mask[rows[: min(max(round(len(rows) * (percent or 0) / 100), 1), len(rows) - 1)]] = True
    return mask
