"""The table with which a sweep ends."""

from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from utils.experiments.report import SUMMARY_METRICS, print_summary


def print_tables(planned: Iterable[tuple[Path, Mapping[str, Any]]], options: Namespace) -> None:
    """Report on these (run folder, resolved config) pairs, as the sweep's options ask."""
    print_summary(planned, options.metrics or SUMMARY_METRICS, options.baseline)
