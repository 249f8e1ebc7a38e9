"""The benchmarks by name, one file each."""

import importlib
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from utils.registry import Registry

if TYPE_CHECKING:
    from datasets.utils.continual_dataset import ContinualDataset

if __name__ == "datasets":  # imported from a checkout; see utils/names.py
    sys.modules[__name__] = importlib.import_module("sarl.datasets")


def _import_datasets() -> None:
    for module in pkgutil.iter_modules(__path__):
        if not module.ispkg:
            with suppress(Exception):  # a broken or foreign file is explained, or adapted, when it is asked for
                importlib.import_module(f"sarl.datasets.{module.name}")


DATASETS: "Registry[type[ContinualDataset]]" = Registry("dataset", _import_datasets)


def register_dataset(name: str) -> Callable[[Any], Any]:
    """Make a `ContinualDataset` available as `--dataset name`."""

    def register(dataset: Any) -> Any:
        dataset.NAME = name
        DATASETS.add(name, dataset)
        return dataset

    return register


def get_dataset(args: Namespace) -> "ContinualDataset":
    """The benchmark `args.dataset`, before its first task. Its files are read when they are first needed."""
    return DATASETS.get(args.dataset)(args)
