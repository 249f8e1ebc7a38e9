"""The base class of benchmarks. A subclass reads its files; this class makes the sequence of tasks."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datasets.utils.loader import Loader, TaskData
from datasets.utils.source import Source, Split
from datasets.utils.tasks import Layout, Task, disjoint_tasks, held_out, refuse_too_many_tasks
from datasets.utils.transforms import Augment, CropFlip, DeNormalize, Normalize
from utils.errors import Refusal

CIFAR10_MEAN, CIFAR10_STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)
NORMALISATIONS = {"cifar10": (CIFAR10_MEAN, CIFAR10_STD), "er_ace": ((0.5,) * 3, (2.0,) * 3)}


class ContinualDataset:
    """A benchmark. `train_loader` holds the current task, after `start_task`.

    Under `--joint` a model meets one task, the union of them all, while scores stay per task.
    """

    NAME: str
    SETTING = "class-il"  # or "general-continual", where classes recur and each test set holds all classes so far
    CLASSES: int | None = None  # how many there are, if that is known without reading the files
    MEAN: Sequence[float] = CIFAR10_MEAN
    STD: Sequence[float] = CIFAR10_STD
    PADDING = 4
    FLIP = True

    train_loader: Loader

    def __init__(self, args: Namespace) -> None:
        self.args, self.device, self.c_task = args, torch.device(args.device), -1

    # What a subclass defines.

    def load(self) -> Source:
        """Read the images."""
        raise NotImplementedError(f"{type(self).__name__} must define load()")

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        """Add the benchmark's own flags."""
        return parser

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        """The benchmark's values for flags, which a method's presets beat."""
        return {"n_tasks": 5}

    @classmethod
    def check_args(cls, args: Namespace) -> None:
        """Refuse, before any file is read, what cannot work."""
        refuse_too_many_tasks(args.n_tasks, cls.CLASSES or args.n_tasks)

    def make_tasks(self, labels: np.ndarray, rows: np.ndarray) -> list[Task]:
        """Deal out the given rows of the training split."""
        order = np.arange(len(self.source.class_names))
        if self.args.permute_classes:  # as in Mammoth, class c gets the label permutation[c]
            order = np.random.RandomState(self.args.seed).permutation(len(order)).argsort()
        return disjoint_tasks(labels, rows, order, self.args.n_tasks)

    # The data and its tasks.

    @property
    def base_path(self) -> Path:
        return Path(self.args.base_path).expanduser()

    @property
    def cache_path(self) -> Path:
        return self.base_path / Path(self.args.cache_path).expanduser()

    @cached_property
    def source(self) -> Source:
        return self.load()

    @cached_property
    def tasks(self) -> list[Task]:
        """Every task, also those beyond `--stop_after`."""
        labels = self.source.train.labels
        tasks = self.make_tasks(labels, np.flatnonzero(~self._held_out))
        for number, task in enumerate(tasks[: self.args.stop_after], 1):
            if not len(task.rows):
                raise Refusal(f"task {number} of {self.NAME} has no training images: the data lacks its classes")
        return tasks

    @cached_property
    def layout(self) -> Layout:
        names = self.source.class_names
        order = list(dict.fromkeys([*(c for task in self.tasks for c in task.classes), *range(len(names))]))
        label = {original: new for new, original in enumerate(order)}
        mean, std = NORMALISATIONS.get(self.args.normalisation, (self.MEAN, self.STD))
        task_classes = [[label[c] for c in task.classes] for task in self.tasks]
        size = list(self.source.train.images.shape[1:3])
        return Layout([names[c] for c in order], order, task_classes, size, list(mean), list(std))

    @cached_property
    def _held_out(self) -> np.ndarray:
        return held_out(self.source.train.labels, self.args.validation)

    @property
    def nested(self) -> bool:
        """Whether each task's test set holds all classes so far."""
        return self.SETTING == "general-continual"

    @property
    def stages(self) -> list[range]:
        """The tasks that this run trains on, grouped as the model meets them."""
        count = len(self.layout.task_classes[: self.args.stop_after])
        return [range(count)] if self.args.joint else [range(task, task + 1) for task in range(count)]

    def training_rows(self, stage: int) -> np.ndarray:
        return np.concatenate([self.tasks[task].rows for task in self.stages[stage]])

    def start_task(self, stage: int) -> None:
        """Put that task's training images on the device."""
        self.c_task = stage
        data = self._on_device(self.source.train, self.training_rows(stage), train=True)
        self.train_loader = Loader(data, self.args.batch_size, self.args.drop_last)

    def tested_classes(self, task: int) -> Sequence[int]:
        """The training labels of a task's test set."""
        return range(self.layout.seen_after(task)) if self.nested else self.layout.task_classes[task]

    def test_loader_of(self, classes: Sequence[int]) -> Loader:
        """The test images with these training labels; under `--validation`, the held-out images."""
        split = self.source.train if self.args.validation else self.source.test
        wanted = np.isin(split.labels, [self.layout.original_labels[c] for c in classes])
        rows = np.flatnonzero(wanted & self._held_out if self.args.validation else wanted)
        return Loader(self._on_device(split, rows, train=False), 4 * max(self.args.batch_size, 16))

    def _on_device(self, split: Split, rows: np.ndarray, train: bool) -> TaskData:
        labels = np.argsort(self.layout.original_labels)[split.labels[rows]]
        data, targets = (torch.from_numpy(values).to(self.device) for values in (split.images[rows], labels))
        return TaskData(data, targets, self.get_transform() if train else self.get_normalization_transform(), train)

    # Mammoth's interface.

    @property
    def N_CLASSES(self) -> int:
        return len(self.layout.class_names)

    @property
    def N_TASKS(self) -> int:
        return 1 if self.args.joint else len(self.layout.task_classes)

    @property
    def N_CLASSES_PER_TASK(self) -> Any:
        """How many classes each task brings: one number, or a list if they differ."""
        counts = [end - first for first, end in map(self.get_offsets, range(self.N_TASKS))]
        return counts[0] if len(set(counts)) == 1 else counts

    @property
    def SIZE(self) -> tuple[int, ...]:
        return tuple(self.layout.size)

    def get_offsets(self, task_idx: int | None = None) -> tuple[int, int]:
        """The labels that a task (by default the current one) brings: the first, and one past the last."""
        if self.args.joint:
            return 0, self.layout.seen_after(self.stages[0][-1])
        task = max(self.c_task, 0) if task_idx is None else task_idx
        return self.layout.seen_after(task - 1), self.layout.seen_after(task)

    def get_class_names(self) -> list[str]:
        return self.layout.class_names

    def get_transform(self) -> Augment:
        """Augments and normalises raw images. For a backbone with an `--image_size`, the crop is taken at that size."""
        crop_flip = CropFlip(self.PADDING, self.FLIP) if self.args.augment else CropFlip(0, False)
        return Augment(crop_flip, self.get_normalization_transform(), getattr(self.args, "image_size", None))

    def get_normalization_transform(self) -> Normalize:
        return Normalize(self.layout.mean, self.layout.std, self.device)

    def get_denormalization_transform(self) -> DeNormalize:
        return DeNormalize(self.layout.mean, self.layout.std, self.device)

    @staticmethod
    def get_loss() -> Callable[..., Tensor]:
        return F.cross_entropy
