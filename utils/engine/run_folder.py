"""A run's folder: one process at a time, and what it holds from earlier attempts."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from utils.engine.checkpoint import CHECKPOINT_FILE
from utils.engine.plan import Plan
from utils.errors import Refusal
from utils.results.store import RESULT_FILE, Result, read_result

LOCK_FILE = "run.lock"
LOCK_PATIENCE_SECONDS = 1  # a sweep that looks whether the run is live holds the lock for a moment


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Refusal(f"cannot write to {folder}: {error.strerror}; choose another folder") from error


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder. The operating system frees the lock however the process ends."""
    require_writable(folder)
    lock = FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(timeout=LOCK_PATIENCE_SECONDS)
    except Timeout:
        raise Refusal(f"this run is already running in another process, which holds {folder}") from None
    try:
        for leftover in folder.glob(".*.tmp"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def clear(folder: Path) -> None:
    """For `--overwrite`. A kill in between leaves a checkpoint without a result, from which the result is rewritten."""
    for name in (RESULT_FILE, CHECKPOINT_FILE):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / "tensorboard", ignore_errors=True)


def earlier_result(folder: Path) -> Result | None:
    """The folder's result. A damaged one counts as none if there is a checkpoint, which holds a copy."""
    try:
        return read_result(folder / RESULT_FILE) if (folder / RESULT_FILE).exists() else None
    except Refusal as refusal:
        if (folder / CHECKPOINT_FILE).exists():
            return None
        raise Refusal(f"{refusal}; --overwrite repeats the run") from None


def _places(config: Mapping[str, Any]) -> list[Path]:
    """Where the data is, however that was spelled."""
    return [Path(config.get(name) or "").expanduser().resolve() for name in ("data_dir", "base_path")]


def refuse_changed_data(plan: Plan, folder: Path) -> None:
    """An unfinished run whose data has changed under it must not silently start again in a new folder."""
    if plan.args.dataset == "own-data":  # it has no place, so other images are simply another run
        return
    for sibling in folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*/{CHECKPOINT_FILE}"):
        result = None
        with suppress(Refusal):
            result = read_result(sibling.with_name(RESULT_FILE))
        same_place = result and _places(result["config"]) == _places(plan.config)
        if result and same_place and result["status"] == "running":
            raise Refusal(
                f"the data has changed since {sibling.parent} was interrupted (its fingerprint was "
                f"{result['environment']['data_fingerprint']}): put it back to resume, or start anew with --overwrite"
            )
