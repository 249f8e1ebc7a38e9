"""Datasets written for Mammoth. Their images are read once, and then take the same path as ours."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source, Split, make_source
from datasets.utils.tasks import Task
from datasets.utils.transforms import Augment, CropFlip
from datasets.utils.views import augmentation
from utils.args import feature
from utils.compat.missing import Missing, refusing
from utils.compat.task_data import PerImage
from utils.errors import Refusal, notice

DEFAULT_MARK = "default_for_flag"
_base_path = ContextVar("base_path", default=Path("data"))


def base_path() -> str:
    """`--base_path`, with the slash that files rely on."""
    return f"{_base_path.get()}/"


def set_default_from_args(arg_name: str) -> Callable[[Any], Any]:
    """The decorated function gives the dataset's value for that flag."""

    def mark(function: Any) -> Any:
        function = getattr(function, "__func__", function)
        setattr(function, DEFAULT_MARK, arg_name)
        return function if inspect.signature(function).parameters else staticmethod(function)

    return mark


def store_masked_loaders(train_dataset: Any, test_dataset: Any, setting: "MammothDataset") -> tuple[Any, Any]:
    """Takes note of the whole splits, which are dealt out to tasks later."""
    setting.splits = train_dataset, test_dataset
    return setting.splits


class MammothDataset:
    """The base class that such a file sees. It also defines `N_TASKS`, `N_CLASSES_PER_TASK` and `get_data_loaders`."""

    SETTING = "class-il"

    def __init__(self, args: Namespace) -> None:
        self.args, self.class_names = args, None
        self.splits: tuple[Any, Any] | None = None

    def get_class_names(self) -> list[str] | None:
        return None

    def get_transform(self) -> Any:
        return None

    def get_normalization_transform(self) -> Any:
        return None

    def get_loss(self) -> Callable[..., Tensor]:
        return F.cross_entropy


class WrappedDataset(ContinualDataset):
    """Our kind of benchmark, around one of theirs."""

    THEIRS: Any
    FILES: list[Path]

    @classmethod
    def parameters(cls) -> dict[str, inspect.Parameter]:
        """Those of their constructor, after `args`. They become flags."""
        _, *parameters = inspect.signature(cls.THEIRS).parameters.values()
        return {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}

    @classmethod
    def get_parser(cls, parser: Any) -> Any:
        parser.add_parameters(cls.THEIRS, cls.parameters())
        return parser

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        values = {"n_tasks": cls.THEIRS.N_TASKS}
        for _, function in inspect.getmembers(cls.THEIRS, lambda member: hasattr(member, DEFAULT_MARK)):
            flag = getattr(function, DEFAULT_MARK).replace("lr_milestones", "lr_steps")
            values[flag] = function(*[cls.THEIRS for _ in inspect.signature(function).parameters])
        return values

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        _base_path.set(self.base_path)
        with refusing(self.FILES):
            self.theirs = self.THEIRS(args, **{name: getattr(args, name) for name in self.parameters()})
            normalize = self.theirs.get_normalization_transform()
            moments = (normalize.mean, normalize.std) if normalize else (0.0, 1.0)
            self.MEAN, self.STD = (np.broadcast_to(values, 3).tolist() for values in moments)

    def load(self) -> Source:
        _base_path.set(self.base_path)
        with refusing(self.FILES), torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.theirs.get_data_loaders()
            if not self.theirs.splits:
                raise Refusal(f"{self.FILES[0]}: get_data_loaders() must call store_masked_loaders(train, test, self)")
            train, test = self._read(self.theirs.splits[0], True), self._read(self.theirs.splits[1], False)
            sizes = self._task_sizes()
            names = [str(name) for name in self.theirs.get_class_names() or range(sum(sizes))][: sum(sizes)]
        self.theirs.splits = None
        return make_source(train, test, names)

    def make_tasks(self, labels: np.ndarray, rows: np.ndarray) -> list[Task]:
        tasks = super().make_tasks(labels, rows)
        if len(tasks) != len(sizes := self._task_sizes()) or feature(self.args, "task_sizes"):
            return tasks
        groups = np.split(np.concatenate([task.classes for task in tasks]), np.cumsum(sizes)[:-1])
        return [Task(group.tolist(), rows[np.isin(labels[rows], group)]) for group in groups]

    def get_transform(self) -> Any:
        """Crop and flip are done on whole batches. Any other transform is theirs, image by image."""
        normalize = self.get_normalization_transform()
        level = self.args.augment
        crop_flip = self._crop_flip if level == 1 else augmentation(level, CropFlip(0, self.FLIP))
        return Augment(crop_flip, normalize) if crop_flip else PerImage(self.theirs.get_transform())

    def get_loss(self) -> Any:  # type: ignore[override]
        return self.theirs.get_loss()

    @cached_property
    def _crop_flip(self) -> CropFlip | None:
        padding, flip = 0, False
        for step in _steps(self.theirs.get_transform()):
            name = type(step).__name__
            if name == "RandomHorizontalFlip" and step.p == 0.5:
                flip = True
            elif name == "RandomCrop" and _is_plain_crop(step, self.SIZE):
                padding = step.padding
            elif name not in ("ToPILImage", "ToTensor", "Normalize"):
                notice(f"{self.NAME} augments with {name}, so its transform runs image by image, which is slow")
                return None
        return CropFlip(padding, flip)

    def _task_sizes(self) -> list[int]:
        return np.broadcast_to(self.theirs.N_CLASSES_PER_TASK, self.theirs.N_TASKS).tolist()

    def _read(self, data: Any, train: bool) -> Split:
        """A training item holds its raw image. A test item holds only the normalised one, from which it follows."""
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (self.MEAN, self.STD))
        images, labels, classes = [], [], sum(self._task_sizes())
        for item in (data[row] for row in range(len(data))):
            if 0 <= int(item[1]) < classes:
                levels = 255 * (item[2].expand(3, -1, -1) if train else item[0] * std + mean)
                pixels = levels.round().clamp(0, 255)
                if (levels - pixels).abs().max() > 0.05:
                    raise Missing("images other than 8-bit ones, normalised as get_normalization_transform() says")
                images.append(pixels.to(torch.uint8).permute(1, 2, 0).numpy())
                labels.append(int(item[1]))
        return Split(np.stack(images), np.array(labels))


def _steps(transform: Any) -> Iterator[Any]:
    if type(transform).__name__ == "Compose":
        for part in transform.transforms:
            yield from _steps(part)
    elif transform is not None:
        yield transform


def _is_plain_crop(crop: Any, size: tuple[int, ...]) -> bool:
    black = crop.padding_mode == "constant" and not crop.fill
    return isinstance(crop.padding, int) and tuple(crop.size) == size and black


def wrap_dataset(name: str, theirs: Any, files: list[Path]) -> type[ContinualDataset]:
    """A registered class as a benchmark of ours."""
    if isinstance(theirs, type) and issubclass(theirs, ContinualDataset):
        if unread := vars(theirs).keys() & {"N_TASKS", "N_CLASSES_PER_TASK", "TRANSFORM", "get_data_loaders"}:
            raise Missing(f"{min(unread)} to act in a subclass of a built-in dataset")
        theirs.NAME = name
        return theirs
    if not (isinstance(theirs, type) and issubclass(theirs, MammothDataset)):
        raise Missing("register_dataset for something other than a subclass of ContinualDataset")
    if theirs.SETTING not in ("class-il", "task-il"):
        raise Missing(f"the setting {theirs.SETTING}")
    members = {"NAME": name, "THEIRS": theirs, "FILES": files, "__doc__": theirs.__doc__}
    wrapped: Any = type(theirs.__name__, (WrappedDataset,), members)
    wrapped.defaults("paper")  # fails here, where it is explained, if it is going to
    return wrapped
