"""Runs as one Slurm job array, submitted through submitit. The jobs continue without the sweep."""

import importlib.util
import json
import os
import secrets
import shutil
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from utils.engine.interruption import StopRequest
from utils.engine.run_folder import require_writable
from utils.errors import Refusal
from utils.experiments.sweep import slurm_task
from utils.experiments.sweep.liveness import LAUNCH_LOCK, Job, Queue, is_locked, write_ticket
from utils.experiments.sweep.options import DEFAULT_MINUTES
from utils.experiments.sweep.planning import Run
from utils.experiments.sweep.progress import Progress, is_finished, say
from utils.experiments.sweep.worker import MAIN, begin_log

DEFAULT_THREADS = 2
DEFAULT_JOBS = 256
POLL_SECONDS = 2.0


class Slurm:
    """Submits the runs that Slurm does not have yet, and follows them all."""

    def __init__(self, options: Namespace, runs: Sequence[Run]) -> None:
        if not importlib.util.find_spec("submitit"):
            raise Refusal("--slurm needs submitit: pip install submitit")
        if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
            raise Refusal(f"--slurm needs {missing[0]}, which is not on the PATH: use a login node, or leave it out")
        self.options, self.packed = options, options.runs_per_job or 1
        self.root = runs[0].plan.results_root.absolute()
        devices = {run.plan.args.device for run in runs}
        self.gres = options.gpus or ("1" if any(name.startswith("cuda") or name.isdigit() for name in devices) else "0")
        self.gpus = int(self.gres.rpartition(":")[2])
        if unfit := sorted(devices - {"auto", "cuda" if self.gpus else "cpu"}):
            raise Refusal(f"--device {unfit[0]} does not go with --gpus {self.gres}: Slurm picks a job's devices")
        self.threads = max(run.plan.args.threads or DEFAULT_THREADS for run in runs)

    def execute(self, runs: Sequence[Run], progress: Progress) -> int | None:
        """Submit, and wait. If it leaves before the jobs have ended, returns the exit status."""
        with StopRequest() as request:
            with FileLock(self.root / LAUNCH_LOCK):  # of two sweeps launched at once, the second sees the first's jobs
                queue = Queue()
                live = {run for run in runs if queue.is_live(run.folder)}
                if live:
                    say(f"{len(live)} run(s) are already queued or running, and are not submitted again.")
                new = [run for run in runs if run not in live and not is_finished(run)]
                ids = self._submit(new) if new else {}
            if not self.options.detach and _follow(runs, ids, progress, request):
                return None
        say("The jobs keep running. The same command, without any --overwrite, follows them and prints the table.")
        if arrays := sorted({job.partition("_")[0] for job in ids.values()}):
            say(f"To end them: scancel {' '.join(arrays)}")
        return 128 + request.signal if request.signal else 0

    def _submit(self, runs: Sequence[Run]) -> dict[Run, str]:
        import submitit  # an optional dependency

        name, folder = f"sarl-{secrets.token_hex(4)}", self._log_folder()
        packs = [runs[first : first + self.packed] for first in range(0, len(runs), self.packed)]
        for index, pack in enumerate(packs):
            for run in pack:
                begin_log(run.folder, f"submitted to Slurm as task {index} of {name}; Slurm's logs are in {folder}")
                write_ticket(run.folder, name, index)
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(job_name=name, **self._resources())
        commands = [[*MAIN, "sweep", slurm_task.FLAG, *map(self._encoded, pack, range(len(pack)))] for pack in packs]
        site = {key: value for key, value in os.environ.items() if key.startswith(("SLURM_CONF", "SBATCH_"))}
        try:
            with submitit.helpers.clean_env():  # the sweep may itself be inside a job
                os.environ.update(site)
                jobs = executor.map_array(os.execv, [MAIN[0]] * len(packs), commands)
        except submitit.core.utils.FailedJobError as error:
            raise Refusal(f"Slurm refused the array of {len(packs)} job(s): {error}") from error
        gpus = f"{self.gpus} GPU(s)" if self.gpus else "no GPU (see --gpus)"
        say(
            f"Submitted {len(runs)} run(s) as Slurm job {jobs[0].job_id.partition('_')[0]}, in {len(packs)} task(s) "
            f"with {self.threads * self.packed} CPU(s) and {gpus}. Slurm's logs are in {folder}"
        )
        return {run: job.job_id for pack, job in zip(packs, jobs, strict=True) for run in pack}

    def _encoded(self, run: Run, place: int) -> str:
        device = f"cuda:{place % self.gpus}" if self.gpus else "cpu"
        threads = run.plan.args.threads or DEFAULT_THREADS
        return json.dumps([str(run.folder), *run.words, f"--device={device}", f"--threads={threads}"])

    def _log_folder(self) -> Path:
        """Slurm and submitit read `%` and a backslash in a log's path as a pattern, so such a path gets no logs."""
        folder = self.root / "slurm"
        if {"%", "\\"} & set(str(folder)) or not str(folder).isprintable():
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sarl" / "slurm"
        require_writable(folder)
        return folder

    def _resources(self) -> dict[str, Any]:
        options, cpus = self.options, self.threads * self.packed
        minutes = options.time or DEFAULT_MINUTES
        warning = f"{slurm_task.TIME_IS_UP.name[3:]}@{min(slurm_task.WARNING_SECONDS, minutes * 15)}"
        terms = (term.partition("=") for term in options.sbatch or ())
        others = {name.replace("-", "_"): value or True for name, _, value in terms}
        return {
            "partition": options.partition,
            "time": minutes,
            "mem": options.mem,
            "gres": f"gpu:{self.gres}" if self.gpus else None,
            "ntasks_per_node": 1,
            "cpus_per_task": cpus,
            "srun_args": [f"--cpus-per-task={cpus}"],  # which srun does not inherit in every release
            "array_parallelism": options.jobs or DEFAULT_JOBS,
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": {"requeue": True, "signal": warning} | others,
        }


def _follow(runs: Sequence[Run], ids: dict[Run, str], progress: Progress, request: StopRequest) -> bool:
    """Wait until every run has left the queue; False if asked to stop first."""
    left, queue = list(runs), Queue()
    while not request.signal:
        try:
            jobs: dict[Run, Job | None] = {run: queue.job_of(run.folder) for run in left}
        except Refusal:
            progress.warnings.show(["squeue does not answer; the sweep keeps asking"])
            time.sleep(POLL_SECONDS)
            continue
        ids |= {run: job.id for run, job in jobs.items() if job}
        for run in [run for run, job in jobs.items() if not job and not is_locked(run.folder)]:
            left.remove(run)
            progress.end(run, f"job {ids[run]} has ended" if run in ids else "its process has ended")
        if not left:
            return True
        progress.show({run: f"running as job {job.id}" for run, job in jobs.items() if job and job.state == "RUNNING"})
        time.sleep(POLL_SECONDS)
    return False
