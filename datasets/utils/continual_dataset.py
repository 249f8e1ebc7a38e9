"""The base class of benchmarks. A subclass reads its files; this class makes the sequence of tasks."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datasets.utils import scenario
from datasets.utils.loader import Loader, TaskData
from datasets.utils.parts import Part, images_of, spread
from datasets.utils.source import Source, Split
from datasets.utils.tasks import Layout, Task, check_domains, disjoint_tasks, refuse_too_many_tasks, validation_rows
from datasets.utils.transforms import Augment, CropFlip, DeNormalize, Normalize
from datasets.utils.views import augmentation
from utils.args import feature
from utils.errors import Refusal

CIFAR10_MEAN, CIFAR10_STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)
NORMALISATIONS = {"cifar10": (CIFAR10_MEAN, CIFAR10_STD), "er_ace": ((0.5,) * 3, (2.0,) * 3)}


class ContinualDataset:
    """A benchmark. `train_loader` holds the current task, after `start_task`.

    Under `--joint` a model meets one task, the union of them all, while scores stay per task.
    """

    NAME: str
    # Or "domain-il", where every task has all classes and its own inputs; or "general-continual", where classes recur
    # and each test set holds all classes so far.
    SETTING = "class-il"
    CLASSES: int | None = None  # how many there are, if that is known without reading the files
    CLASS_NAMES: Sequence[str] | None = None  # likewise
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
        if cls.SETTING != "domain-il":
            refuse_too_many_tasks(args.n_tasks, cls.CLASSES or args.n_tasks)

    @classmethod
    def list_classes(cls, args: Namespace) -> Sequence[str]:
        """By original label. Only the scenario flags need them before the run starts."""
        return cls.CLASS_NAMES or cls.on_cpu(args).source.class_names

    @classmethod
    def list_domains(cls, args: Namespace) -> Sequence[str]:
        """The names that --task_order takes, if the tasks have any."""
        return ()

    def make_tasks(self, labels: np.ndarray, rows: np.ndarray) -> list[Task]:
        """Deal out the given rows of the training split."""
        source, order = self.source, self.ordered_classes
        if not self.domain_il:
            sizes = feature(self.args, "task_sizes")
            return disjoint_tasks(labels, rows, np.array(order), self.args.n_tasks, sizes)
        train, test = source.train.domains, source.test.domains
        if train is None or test is None:
            raise Refusal(f"{self.NAME} is Domain-IL: give each Split its `domains`, or define make_tasks()")
        if self.args.n_tasks > (count := train.max() + 1):
            raise Refusal(f"--n_tasks {self.args.n_tasks} is more than the {count} domains: use at most {count}")
        names = [*(source.domain_names or [""] * count)][: self.args.n_tasks]
        return [Task(order, rows[train[rows] == d], np.flatnonzero(test == d), domain=n) for d, n in enumerate(names)]

    # The data and its tasks.

    @classmethod
    def on_cpu(cls, args: Namespace) -> Any:
        """An instance for looking at the files before a device is chosen."""
        return cls(Namespace(**vars(args) | {"device": "cpu"}))

    @classmethod
    def settle_scenario(cls, args: Namespace, typed: Collection[str]) -> list[str]:
        """Check the flags that decide the tasks, and rewrite them in `args` in one spelling. Returns notices."""
        if cls.SETTING == "domain-il" and (flags := scenario.given(args, scenario.SIZE_FLAGS)):
            raise Refusal(f"--{flags[0]} does not apply to {args.dataset}, where every task has all classes")
        if (domains := cls.list_domains(args)) and "n_tasks" not in typed:
            args.n_tasks = len(domains)
        even_by_default = cls.make_tasks is ContinualDataset.make_tasks
        notices = list(scenario.settle(args, typed, lambda: cls.list_classes(args), even_by_default))
        if scenario.given(args, ["task_order"]):
            args.task_order = scenario.settled_order("task", args.task_order, cls._task_names(args, args.n_tasks))
        return notices

    @classmethod
    def _task_names(cls, args: Namespace, count: int) -> Sequence[str]:
        return cls.list_domains(args)[:count] or [str(task) for task in range(count)]

    @property
    def ordered_classes(self) -> list[int]:
        """The original labels, in the order that the flags ask for."""
        return scenario.class_order(self.args, self.source.class_names)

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
        tasks = self._deal(np.flatnonzero(~self._held_out))
        if self.domain_il:
            check_domains(tasks, self.NAME)
        for number, task in enumerate(tasks[: self.args.stop_after], 1):
            if not len(task.rows):
                raise Refusal(f"task {number} of {self.NAME} has no training images: the data lacks its classes")
        return tasks

    def _deal(self, rows: np.ndarray) -> list[Task]:
        """`make_tasks`, held to the scenario flags, which a subclass may not know."""
        args, tasks = self.args, self.make_tasks(self.source.train.labels, rows)
        order = list(dict.fromkeys(c for task in tasks for c in task.classes))
        ignored = scenario.given(args, scenario.ORDER_FLAGS) if order != self.ordered_classes else []
        if feature(args, "task_sizes") not in (None, [len(task.classes) for task in tasks]):
            ignored.append("task_sizes")
        if ignored:
            raise Refusal(f"{self.NAME} makes its own tasks, which do not follow --{ignored[0]}")
        if feature(args, "task_order"):
            return [tasks[t] for t in scenario.read_order("task", args.task_order, self._task_names(args, len(tasks)))]
        return tasks

    @cached_property
    def layout(self) -> Layout:
        names = self.source.class_names
        order = list(dict.fromkeys([*(c for task in self.tasks for c in task.classes), *range(len(names))]))
        label = {original: new for new, original in enumerate(order)}
        mean, std = NORMALISATIONS.get(self.args.normalisation, (self.MEAN, self.STD))
        task_classes = [[label[c] for c in task.classes] for task in self.tasks]
        *size, channels = self.source.train.images.shape[1:]
        mean, std = ([fmean(values)] if channels == 1 else list(values) for values in (mean, std))
        if self._pretrained:
            mean, std = self.args.input_mean, self.args.input_std
        domains, bits = [task.domain for task in self.tasks if task.domain], self.source.bits
        return Layout([names[c] for c in order], order, task_classes, size, mean, std, channels, bits, domains)

    @cached_property
    def _held_out(self) -> np.ndarray:
        return validation_rows(self.source, self.args.validation)

    @cached_property
    def _own_test_sets(self) -> list[Part]:
        """In Domain-IL, each task's test images; under `--validation`, its share of the held-out ones."""
        if self.args.validation:
            shares = self._deal(np.flatnonzero(self._held_out))
            return [(share.rows, task.transform) for share, task in zip(shares, self.tasks, strict=True)]
        every = np.flatnonzero(np.isin(self.source.test.labels, self.tasks[0].classes))
        return [(every if task.test_rows is None else task.test_rows, task.transform) for task in self.tasks]

    @property
    def _pretrained(self) -> bool:
        """Whether the backbone has a normalisation of its own, and resizes images in its own way."""
        return getattr(self.args, "backbone", "").startswith("timm/")

    @property
    def domain_il(self) -> bool:
        """Whether the tasks have the same classes, and differ in their inputs."""
        return self.SETTING == "domain-il"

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
        parts = [(self.tasks[task].rows, self.tasks[task].transform) for task in self.stages[stage]]
        data = self._on_device(self.source.train, parts, train=True)
        self.train_loader = Loader(data, self.args.batch_size, self.args.drop_last)

    def tested_classes(self, task: int) -> Sequence[int]:
        """The training labels of a task's test set."""
        return range(self.layout.seen_after(task)) if self.nested else self.layout.task_classes[task]

    def test_loader_of(self, classes: Sequence[int]) -> Loader:
        """The test images with these training labels; under `--validation`, the held-out images.

        In Domain-IL they come from the test sets of all tasks so far.
        """
        return self._test_loader(self._test_parts(classes))

    def test_sample_of(self, classes: Sequence[int], count: int) -> Loader:
        """Up to `count` of the images of `test_loader_of`, evenly spread."""
        return self._test_loader(spread(self._test_parts(classes), count))

    def _test_parts(self, classes: Sequence[int]) -> list[Part]:
        wanted = np.isin(self._test_split.labels, [self.layout.original_labels[c] for c in classes])
        if self.domain_il:
            so_far = self._own_test_sets[: self.stages[self.c_task].stop]
            return [(rows[wanted[rows]], transform) for rows, transform in so_far]
        return [(np.flatnonzero(wanted & self._held_out if self.args.validation else wanted), None)]

    def test_loader_of_task(self, task: int) -> Loader:
        """The test set of one task."""
        if self.domain_il:
            return self._test_loader([self._own_test_sets[task]])
        return self.test_loader_of(self.tested_classes(task))

    @property
    def _test_split(self) -> Split:
        return self.source.train if self.args.validation else self.source.test

    def _test_loader(self, parts: Sequence[Part]) -> Loader:
        return Loader(self._on_device(self._test_split, parts, train=False), 4 * max(self.args.batch_size, 16))

    def _on_device(self, split: Split, parts: Sequence[Part], train: bool) -> TaskData:
        rows = np.concatenate([rows for rows, _ in parts])
        labels = np.argsort(self.layout.original_labels)[split.labels[rows]]
        data, targets = images_of(split, parts, self.device), torch.from_numpy(labels).to(self.device)
        return TaskData(data, targets, self.get_transform() if train else self.get_normalization_transform(), train)

    # Mammoth's interface.

    @property
    def test_loaders(self) -> list[Loader]:
        """The test set of each task so far."""
        count = self.stages[self.c_task].stop if self.c_task >= 0 else 0
        return [self.test_loader_of_task(task) for task in range(count)]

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
        """The labels that a task (by default the current one) brings: the first, and one past the last.

        In Domain-IL these are all labels, as in Mammoth.
        """
        if self.args.joint or self.domain_il:
            return 0, self.layout.seen_after(self.stages[0][-1])
        task = max(self.c_task, 0) if task_idx is None else task_idx
        return self.layout.seen_after(task - 1), self.layout.seen_after(task)

    def get_class_names(self) -> list[str]:
        return self.layout.class_names

    def get_transform(self) -> Augment:
        """Augments and normalises raw images. For a backbone with an `--image_size`, the crop is taken at that size."""
        crop_flip = augmentation(self.args.augment, CropFlip(self.PADDING, self.FLIP))
        side = None if self._pretrained else getattr(self.args, "image_size", None)
        return Augment(crop_flip, self.get_normalization_transform(), side)

    def get_normalization_transform(self) -> Normalize:
        return Normalize(self.layout.mean, self.layout.std, self.device)

    def get_denormalization_transform(self) -> DeNormalize:
        return DeNormalize(self.layout.mean, self.layout.std, self.device)

    @staticmethod
    def get_loss() -> Callable[..., Tensor]:
        return F.cross_entropy
