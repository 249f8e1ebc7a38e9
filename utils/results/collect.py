"""Finding the runs that a report covers. A bad file is named in the problems and stops nothing."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from utils.errors import Refusal
from utils.results.mammoth_reader import LOG_FILE, log_files, read_log
from utils.results.runs import Run, read_run, run_without_result
from utils.results.store import RESULT_FILE


def _files(paths: Iterable[Path], problems: list[str]) -> Iterator[Path]:
    """Result files and logs under `paths`, in a fixed order, visiting each folder once however it is reached."""
    visited = set()

    def unreadable(error: OSError) -> None:
        problems.append(f"{error.filename} cannot be read: {error.strerror}")

    for path in paths:
        if path.is_file():
            yield path
            continue
        if not path.is_dir():
            raise Refusal(f"{path} does not exist; name the folders that hold results, or give --base_path")
        for folder, below, names in os.walk(path, onerror=unreadable, followlinks=True):
            identity = Path(folder).stat()
            if (identity.st_dev, identity.st_ino) in visited:
                below.clear()
                continue
            visited.add((identity.st_dev, identity.st_ino))
            below.sort()
            yield from (Path(folder, name) for name in (RESULT_FILE, LOG_FILE) if name in names)


def collect(paths: Iterable[Path]) -> tuple[list[Run], list[str]]:
    """The runs in these folders and files, and one line for each thing that could not be read."""
    runs: list[Run] = []
    problems: list[str] = []
    logs: dict[tuple[tuple[str, Path], ...], None] = {}
    for path in _files(paths, problems):
        if path.suffix == ".pyd":
            logs[log_files(path)] = None
            continue
        try:
            runs.append(read_run(path))
        except Refusal as refusal:
            problems.append(str(refusal))
    known = {run.run_id for run in runs}
    for files in logs:
        runs += read_log(files, known, problems)
    return runs, list(dict.fromkeys(problems))


def collect_planned(planned: Iterable[tuple[Path, Mapping[str, Any]]]) -> list[Run]:
    """One run for each (folder, resolved config), also where the folder holds no readable result."""
    runs = []
    for folder, config in planned:
        try:
            runs.append(read_run(folder / RESULT_FILE))
        except Refusal as refusal:
            fault = f"is unreadable: {refusal}" if (folder / RESULT_FILE).exists() else "has no result"
            runs.append(run_without_result(folder, config, fault))
    return runs
