"""Epochs that a method runs by itself, outside the engine's loop."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch import Tensor

DEBUG_STEPS = 5


def epoch_batches(model: Any, dataset: Any) -> Iterator[tuple[Tensor, ...]]:
    """One shuffled epoch of the current task, which `--debug_mode` shortens as it does the engine's."""
    return islice(dataset.train_loader, DEBUG_STEPS if model.args.debug_mode else None)
