"""Runs as processes on this machine, with its cores and GPUs shared out."""

import time
from argparse import Namespace
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from filelock import FileLock

from utils.conf import get_device
from utils.engine.interruption import StopRequest
from utils.engine.run_folder import require_writable
from utils.experiments.sweep.liveness import LAUNCH_LOCK, Queue, acquired, is_locked
from utils.experiments.sweep.planning import Run
from utils.experiments.sweep.progress import Progress, is_finished, say
from utils.experiments.sweep.worker import Worker, stop

BUSY_SECONDS, IDLE_SECONDS = 0.05, 1.0


class Active(NamedTuple):
    run: Run
    worker: Worker
    lock: FileLock
    device: str

    def close(self) -> None:
        self.worker.close()
        self.lock.release()


def devices_for(name: str) -> list[str]:
    """The devices that runs with this `--device` may take: every GPU, unless one is named."""
    device = get_device(name)
    if device.type == "cuda" and name in ("auto", "cuda"):
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(device)]


class Local:
    """A run's threads depend on `--jobs` alone, so that launching again resumes it with the same rounding."""

    def __init__(self, options: Namespace, runs: Sequence[Run]) -> None:
        self.devices = {name: devices_for(name) for name in {run.plan.args.device for run in runs}}
        self.jobs = options.jobs or max(map(len, self.devices.values()))
        self.threads = max(1, torch.get_num_threads() // self.jobs)

    def execute(self, runs: Sequence[Run], progress: Progress) -> int | None:
        """Carry out the runs, and wait for those that are live elsewhere. If stopped, returns the exit status."""
        waiting, queue = deque(runs), Queue()
        active: list[Active] = []
        elsewhere: set[Run] = set()
        with StopRequest() as request, ExitStack() as cleanup:
            cleanup.callback(lambda: [entry.close() for entry in active])
            while (waiting or active) and not request.signal:
                for _ in range(len(waiting)):
                    if len(active) == self.jobs or request.signal:
                        break
                    run = waiting.popleft()
                    if queue.is_live(run.folder) or not self._begin(run, active, progress):
                        waiting.append(run)
                        if run not in elsewhere:
                            say(f"{run.name}: already running elsewhere, so it is not started twice")
                        elsewhere.add(run)
                progress.show({entry.run: f"running on {entry.device}" for entry in active})
                time.sleep(IDLE_SECONDS if waiting and len(active) < self.jobs else BUSY_SECONDS)
                for entry in [entry for entry in active if entry.worker.status() is not None and not request.signal]:
                    active.remove(entry)
                    entry.close()
                    if is_locked(entry.run.folder):  # it was started by hand at the same moment
                        waiting.append(entry.run)
                    else:
                        progress.end(entry.run, f"exit status {entry.worker.status()}")
            if not request.signal:
                return None
            say(f"Stopping: {len(active)} run(s) are saving. Ctrl-C again ends them at once.")
            stop(entry.worker for entry in active)
        say("Stopped. The same command, without any --overwrite, resumes the sweep.")
        return 128 + request.signal

    def _begin(self, run: Run, active: list[Active], progress: Progress) -> bool:
        """Start the run on its least busy device, unless another sweep is first."""
        require_writable(run.folder)
        if not (lock := acquired(run.folder / LAUNCH_LOCK)):
            return False
        if is_finished(run):
            lock.release()
            progress.end(run, "")
            return True
        args, busy = run.plan.args, [entry.device for entry in active]
        device = min(self.devices[args.device], key=busy.count)
        words = [*run.words, f"--device={device}", f"--threads={args.threads or self.threads}"]
        active.append(Active(run, Worker(run.folder, words), lock, device))
        return True
