"""Reading the results in some folders: our own result files and Mammoth's logs."""

import os
from collections.abc import Iterable
from pathlib import Path

from utils.compat.mammoth_reader import LOG_FILE, read_logs
from utils.errors import Refusal, notice
from utils.results.runs import Run
from utils.results.search import Reader, collect_planned, find_runs
from utils.results.store import RESULT_FILE
from utils.results.table_of_runs import Results
from utils.results.tables import printable

__all__ = ["collect", "collect_planned", "results"]


def collect(paths: Iterable[Path]) -> tuple[list[Run], list[str]]:
    """The runs in these folders and files, and one line for each thing that could not be read."""
    return find_runs(paths, [Reader(LOG_FILE, read_logs)])


def results(*folders: str | os.PathLike[str], warn: bool = True) -> Results:
    """The runs at any depth in these folders (default: data/results). A damaged file is left out, with a warning."""
    paths = [Path(folder).expanduser() for folder in folders or ["data/results"]]
    runs, problems = collect(paths)
    for problem in problems if warn or not runs else ():
        notice(printable(problem))
    if not runs:
        raise Refusal(f"no readable {RESULT_FILE} or {LOG_FILE} in {', '.join(map(str, paths))}")
    return Results(runs, problems)
