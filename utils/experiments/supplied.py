"""The dataset `own-data`: images that the Python API or `learn` supplies, and that no flag can name again.

So that such a run can be evaluated and taught more later, its folder keeps the test images.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from datasets import register_dataset
from datasets.seq_folder import SequentialFolder
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source, Split
from datasets.utils.tasks import Layout, Task
from utils import flag_types as kind
from utils.atomic import replacing
from utils.engine.checkpoint import read_tensors
from utils.errors import Refusal

TEST_FILE = "test_images.pt"
_supply: ContextVar[tuple[Source | None, Layout | None]] = ContextVar("supply", default=(None, None))


@contextmanager
def supplying(source: Source | None, layout: Layout | None = None) -> Iterator[None]:
    """Inside, `own-data` is `source`. With a `layout`, its training images are those of the layout's last task."""
    token = _supply.set((source, layout))
    try:
        yield
    finally:
        _supply.reset(token)


@register_dataset("own-data")
class SuppliedData(ContinualDataset):
    """Images from the Python API's sarl.Data, or from `learn`."""

    PRESETS_OF = "seq-folder"
    MEAN, STD = SequentialFolder.MEAN, SequentialFolder.STD

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.add_argument("--crop_padding", type=kind.whole(0, 256), default=4, help="how far a crop may shift")
        parser.add_argument("--flip", type=kind.boolean, default=True, help="whether images may be mirrored")
        return parser

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self.PADDING, self.FLIP = args.crop_padding, args.flip
        self.run_folder: Path | None = None  # of a finished run, from which the test images are read
        self._source, self._layout = _supply.get()
        if self._layout:
            self.layout = self._layout

    def load(self) -> Source:
        if not self.run_folder:
            if not self._source:
                raise Refusal("own-data comes from Python or from `learn`: repeat the call or command that began it")
            return self._source
        if self.args.validation or not (self.run_folder / TEST_FILE).exists():
            raise Refusal(f"{self.run_folder} does not hold the images that this run was scored on")
        kept = read_tensors(self.run_folder / TEST_FILE)
        test = Split(kept["images"].numpy(), kept["labels"].numpy())
        return Source(Split(test.images[:0], test.labels[:0]), test, kept["class_names"], kept["fingerprint"], True)

    @cached_property
    def tasks(self) -> list[Task]:
        if not self._layout:
            return super().tasks
        *earlier, last = ([self.layout.original_labels[c] for c in classes] for classes in self.layout.task_classes)
        rows = np.arange(len(self.source.train.labels))
        return [*(Task(classes, rows[:0]) for classes in earlier), Task(last, rows)]

    def keep_test_images(self, run_folder: Path) -> None:
        source = self.source
        arrays = {"images": torch.tensor(source.test.images), "labels": torch.tensor(source.test.labels)}
        with replacing(run_folder / TEST_FILE) as file:
            torch.save(arrays | {"class_names": source.class_names, "fingerprint": source.fingerprint}, file)
