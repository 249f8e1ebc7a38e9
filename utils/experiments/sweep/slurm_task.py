"""What a task of the job array executes: its runs, side by side, and a requeue if it is timed out or pre-empted."""

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from utils.engine.interruption import StopRequest
from utils.errors import Failure
from utils.experiments.sweep.worker import Worker, stop

FLAG = "--as_slurm_task"
TIME_IS_UP = getattr(signal, "SIGUSR2", signal.SIGTERM)  # Windows, which has no Slurm, imports this file too
WARNING_SECONDS = 90  # before the time limit
SAVING_SECONDS = 25  # after these, the run resumes from its last periodic checkpoint
MAX_REQUEUES = 100
STOPPED = (None, -signal.SIGTERM, 128 + signal.SIGTERM)


def run(encoded_runs: Sequence[str]) -> int:
    """Each word is a JSON list: a run's folder, and then its command line."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {TIME_IS_UP})  # Slurm sends it to the runs too, which inherit the mask
    with StopRequest() as request, ExitStack() as cleanup:
        workers = [
            cleanup.enter_context(closing(Worker(Path(folder), words)))
            for folder, *words in map(json.loads, encoded_runs)
        ]
        while None in [worker.status() for worker in workers] and not (request.signal or _warned()):
            time.sleep(0.1)
        stop(workers, SAVING_SECONDS)
        statuses = [worker.status() for worker in workers]
        if any(status in STOPPED for status in statuses) and (_warned() or _preempted()):
            _requeue()
    return int(any(status != 0 for status in statuses))


def _warned() -> bool:
    return TIME_IS_UP in signal.sigpending()


def _job_id() -> str:
    """The last task of an array has the array's own number, which would stand for all its tasks."""
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]


def _preempted() -> bool:
    """Pre-emption with a grace time sends SIGTERM, as `scancel` does, but leaves its mark on a job that still runs."""
    job = subprocess.run(["scontrol", "show", "job", _job_id()], capture_output=True, text=True, check=False).stdout
    return "JobState=RUNNING" in job and bool(re.search(r"\bPreemptTime=\d", job))


def _requeue() -> None:
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MAX_REQUEUES:
        raise Failure(f"the job has been requeued {MAX_REQUEUES} times: launch the sweep again, with a longer --time")
    print("Requeueing.", flush=True)
    subprocess.run(["scontrol", "requeue", _job_id()], check=False)
