"""A sweep from its grid to its table."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from utils.engine import run_folder
from utils.errors import Failure, Refusal, suggestion
from utils.experiments.sweep.grid import Grid
from utils.experiments.sweep.liveness import Queue
from utils.experiments.sweep.local import Local
from utils.experiments.sweep.locating import check_loadcheck, distinct, locate
from utils.experiments.sweep.planning import Run, plan_settings
from utils.experiments.sweep.progress import Progress, Warnings, is_finished, say
from utils.experiments.sweep.slurm import Slurm
from utils.experiments.sweep.summary import print_tables
from utils.experiments.sweep.tuning import choose, contests
from utils.registry import name_key
from utils.results.tables import printable


class Launcher(Protocol):
    def execute(self, runs: Sequence[Run], progress: Progress) -> int | None:
        """Carry out the runs. If it leaves before they have ended, returns the exit status."""


@dataclass
class Outcome:
    status: int
    runs: list[Run] = field(default_factory=list)  # with their folders; when tuning, those of both stages in order
    failures: list[str] = field(default_factory=list)


def launch(grid: Grid, options: Namespace) -> int:
    """`conduct`, for its exit status."""
    return conduct(grid, options).status


def conduct(grid: Grid, options: Namespace, launcher: Launcher | None = None) -> Outcome:
    """Check every run, carry out those that are left, and print the table."""
    warnings = Warnings()
    settings = plan_settings(grid, warnings)
    runs, tunings = [run for setting in settings for run in setting.runs], contests(settings)
    check_loadcheck(runs)
    if options.tune_metric and not tunings:
        raise Refusal("--tune_metric is for tuning: add --validation, or leave it out")
    models = {name_key(run.plan.args.model): run.plan.args.model for run in runs}
    if options.baseline and name_key(options.baseline) not in models:
        raise Refusal(f"--baseline {options.baseline} is not in this sweep: {suggestion(options.baseline, models)}")
    options.baseline = options.baseline and models[name_key(options.baseline)]
    listed = distinct(runs, warnings)
    launcher = launcher or (Slurm(options, runs) if options.slurm else Local(options, runs))
    if any(run.plan.args.dry_run for run in runs):
        _list(listed, sum(len(rivals[0].runs) for rivals in tunings))
        return Outcome(0)

    stages = _Stages(options, launcher, warnings)
    status = stages.carry_out(runs)
    if status is None and tunings:
        chosen = []
        for rivals in tunings:
            try:
                chosen += choose(rivals, options.tune_metric or "class_il")
            except Failure as failure:
                stages.failures.append(str(failure))
        status = stages.carry_out(chosen) if chosen else None
    if status is None:
        for message in stages.failures:
            say(f"error: {message}")
        status = 1 if stages.failures else 0
    return Outcome(status, stages.runs, stages.failures)


def _list(runs: Sequence[Run], tests: int) -> None:
    for run in runs:
        print(printable(shlex.join(["main.py", *(word for word in run.words if not word.startswith("--dry_run"))])))
    then = f" on the validation split, and then {tests} on the test set" if tests else ""
    print(f"{len(runs)} run(s){then}; none was started.")


class _Stages:
    """Carries out the runs of a sweep; when tuning, first on the validation split and then on the test set."""

    def __init__(self, options: Namespace, launcher: Launcher, warnings: Warnings) -> None:
        self.options, self.launcher, self.warnings = options, launcher, warnings
        self.runs: list[Run] = []
        self.failures: list[str] = []

    def carry_out(self, runs: Sequence[Run]) -> int | None:
        """Do what is left of these runs and print their table. If the sweep is to end here, returns its status."""
        runs = locate(runs)
        self.runs += runs
        _clear([run for run in runs if run.plan.args.overwrite])
        left = [run for run in runs if not is_finished(run)]
        say(f"{len(runs)} run(s) in {runs[0].plan.results_root}: {len(runs) - len(left)} finished, {len(left)} to do.")
        if left:
            with closing(Progress(left, self.warnings)) as progress:
                if (status := self.launcher.execute(left, progress)) is not None:
                    return status
            self.failures += progress.failures
        print()
        planned = [(run.folder, run.plan.config) for run in runs]
        print_tables(planned, self.options)
        return None


def _clear(runs: Sequence[Run]) -> None:
    """`--overwrite` acts once, here. Workers never get it, or a requeued job would start again from nothing."""
    queue = Queue()
    if live := [run for run in runs if queue.is_live(run.folder)]:
        raise Refusal(f"--overwrite cannot repeat {live[0].name}, which is running in {live[0].folder}: stop it first")
    for run in runs:
        run.words = [*(word for word in run.words if word.partition("=")[0] != "--overwrite"), "--overwrite=0"]
        with run_folder.claimed(run.folder):
            run_folder.clear(run.folder)
