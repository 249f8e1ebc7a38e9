"""Whether a run is under way elsewhere: a process holds a lock in its folder, or Slurm has its job.

Slurm is asked with `squeue` alone, which needs no accounting. A run's ticket names its job array and its place in
it. It is written before the array is submitted, so that a sweep killed in between leaves no job that is unknown.
"""

import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from utils.atomic import write_text
from utils.engine.run_folder import LOCK_FILE
from utils.errors import Refusal

LAUNCH_LOCK = "sweep.lock"  # held by a sweep for its worker, which takes seconds to come to its own lock
TICKET_FILE = "slurm-job.txt"
SQUEUE_SECONDS = 10


class Job(NamedTuple):
    id: str
    state: str


def acquired(path: Path) -> FileLock | None:
    """The lock, unless another process holds it."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    return lock


def is_locked(folder: Path) -> bool:
    for path in (folder / LAUNCH_LOCK, folder / LOCK_FILE):
        if path.exists():
            if not (lock := acquired(path)):
                return True
            lock.release()
    return False


def write_ticket(folder: Path, array: str, index: int) -> None:
    write_text(folder / TICKET_FILE, f"{array} {index}\n")


class Queue:
    """Slurm's pending and running jobs. Each array is asked for at most once in `SQUEUE_SECONDS`."""

    def __init__(self) -> None:
        self._arrays: dict[str, tuple[float, dict[str, Job]]] = {}

    def job_of(self, folder: Path) -> Job | None:
        if not (ticket := folder / TICKET_FILE).exists():
            return None
        array, _, index = ticket.read_text("utf-8", "replace").strip().partition(" ")
        if array not in self._arrays or time.monotonic() - self._arrays[array][0] >= SQUEUE_SECONDS:
            self._arrays[array] = time.monotonic(), _jobs(array)
        return self._arrays[array][1].get(index)

    def is_live(self, folder: Path) -> bool:
        return is_locked(folder) or self.job_of(folder) is not None


def _jobs(array: str) -> dict[str, Job]:
    if not shutil.which("squeue"):  # the results were copied off the cluster
        return {}
    command = ["squeue", "--noheader", "--all", "--array", f"--name={array}", "--format=%K %i %T"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise Refusal(
            f"squeue cannot tell whether the jobs named {array} are running ({answer.stderr.strip()}): "
            f"try again or, if they have ended, delete {TICKET_FILE} in their runs' folders"
        )
    rows = [row for row in map(str.split, answer.stdout.splitlines()) if len(row) == 3]
    return {index.replace("N/A", "0"): Job(job, state) for index, job, state in rows}  # one job alone is no array
