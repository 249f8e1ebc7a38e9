"""Finding the runs that a report covers. A bad file is named in the problems and stops nothing."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from utils.errors import Refusal
from utils.results.runs import Run, pooled_settings, read_run, run_without_result
from utils.results.store import RESULT_FILE


class Reader(NamedTuple):
    """Reads another program's results.

    `read` gets the files, the ids of the runs that were found already, and the list of problems to add to.
    """

    file_name: str
    read: Callable[[Sequence[Path], Container[str], list[str]], list[Run]]


def _files(paths: Iterable[Path], wanted: Sequence[str], problems: list[str]) -> Iterator[Path]:
    """The files with these names under `paths`, in a fixed order, visiting each folder once however it is reached."""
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
            yield from (Path(folder, name) for name in wanted if name in names)


def find_runs(paths: Iterable[Path], readers: Sequence[Reader] = ()) -> tuple[list[Run], list[str]]:
    """The runs in these folders and files, and one line for each thing that could not be read."""
    runs: list[Run] = []
    problems: list[str] = []
    by_suffix = {Path(reader.file_name).suffix: reader for reader in readers}
    others: dict[Reader, list[Path]] = defaultdict(list)
    for path in _files(paths, [RESULT_FILE, *(reader.file_name for reader in readers)], problems):
        if reader := by_suffix.get(path.suffix):
            others[reader].append(path)
            continue
        try:
            runs.append(read_run(path))
        except Refusal as refusal:
            problems.append(str(refusal))
    known = {run.run_id for run in runs}
    for reader, files in others.items():
        runs += reader.read(files, known, problems)
    return runs, list(dict.fromkeys(problems))


def collect_planned(planned: Iterable[tuple[Path, Mapping[str, Any]]]) -> list[Run]:
    """One run for each (folder, resolved config), also where the folder holds no readable result."""
    runs = []
    for folder, config in planned:
        try:
            runs.append(read_run(folder / RESULT_FILE).with_later_flags(pooled_settings(config)))
        except Refusal as refusal:
            fault = f"is unreadable: {refusal}" if (folder / RESULT_FILE).exists() else "has no result"
            runs.append(run_without_result(folder, config, fault))
    return runs
