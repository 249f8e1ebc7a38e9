"""How a dataset's classes and images are dealt out to tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from datasets.utils.files import some
from datasets.utils.holdout import first_of_each, keep_copies_together
from datasets.utils.source import Source, groups_of, sample_key
from utils.errors import Refusal


@dataclass(frozen=True)
class Task:
    """Original class labels, in the order in which they get training labels, and rows of the training split.

    In Domain-IL a task has its own inputs: its own rows of the test split, a transform of the images, or both.
    """

    classes: list[int]
    rows: np.ndarray
    test_rows: np.ndarray | None = None  # None: every test image of its classes
    transform: Callable[[np.ndarray], np.ndarray] | None = None  # of uint8 images (N, H, W, C), keeping their shape
    domain: str = ""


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
    channels: int = 3
    bits: int = 16  # a 16-bit image file is white at 2**bits - 1
    domains: list[str] = field(default_factory=list)  # of each task, if they have names

    def seen_after(self, task: int) -> int:
        """How many classes tasks 0..`task` hold."""
        return max((max(classes) + 1 for classes in self.task_classes[: task + 1]), default=0)


def disjoint_tasks(
    labels: np.ndarray, rows: np.ndarray, class_order: np.ndarray, n_tasks: int, sizes: Sequence[int] | None = None
) -> list[Task]:
    """Consecutive classes of `class_order` in each task: `sizes` of them, or equal shares, the larger ones first."""
    refuse_too_many_tasks(n_tasks, len(class_order))
    groups = np.array_split(class_order, np.cumsum(sizes)[:-1] if sizes else n_tasks)
    return [Task(group.tolist(), rows[np.isin(labels[rows], group)]) for group in groups]


def check_domains(tasks: Sequence[Task], dataset: str) -> None:
    """In Domain-IL every task has the same classes, and a test set of its own."""
    for number, task in enumerate(tasks, 1):
        if set(task.classes) != set(tasks[0].classes):
            raise Refusal(
                f"{dataset} is Domain-IL, so every task must have the same classes, but task {number} differs"
            )
    if sum(task.test_rows is None and task.transform is None for task in tasks) > 1:
        raise Refusal(
            f"{dataset} is Domain-IL, but its tasks would share one test set: "
            "make_tasks() must give each Task its own test_rows or transform"
        )


def refuse_too_many_tasks(n_tasks: int, n_classes: int) -> None:
    if n_tasks > n_classes:
        raise Refusal(f"--n_tasks {n_tasks} is more than the {n_classes} classes: use at most {n_classes}")


def held_out(labels: np.ndarray, percent: float | None) -> np.ndarray:
    """A mask of `percent` of each class, the same for every seed. At least one image stays, and one goes if it can.

    A source is ordered by a hash of each image, so the first images of a class are a random sample of it.
    """
    return first_of_each(labels, lambda n: min(max(round(n * percent / 100), 1), n - 1) if percent else 0)


def validation_rows(source: Source, percent: float | None) -> np.ndarray:
    """A mask of the training images that `--validation` holds out: of each class in each domain, with their copies."""
    train, names = source.train, source.class_names
    if not percent:
        return np.zeros(len(train.labels), bool)
    groups = groups_of(train, len(names))
    keys = [sample_key(image, label) for image, label in zip(train.images, train.labels, strict=True)]
    held = keep_copies_together(held_out(groups, percent), groups, keys)
    if len(too_small := np.setdiff1d(groups, groups[held])):
        classes = some([names[label] for label in np.unique(too_small % len(names))])
        raise Refusal(
            f"--validation can hold out nothing of class {classes}: "
            "a class needs at least two different training images"
        )
    return held
