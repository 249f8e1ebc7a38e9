"""Runs one after the other in this process, for objects that no command line can name."""

from collections.abc import Sequence

from utils.errors import Failure
from utils.experiments.configuration import resolve
from utils.experiments.execution import execute
from utils.experiments.sweep.progress import Progress
from utils.experiments.sweep.runs import Run


class InProcess:
    def execute(self, runs: Sequence[Run], progress: Progress) -> int | None:
        """Carry out the runs. If one is stopped, returns its exit status."""
        for run in runs:
            try:
                if status := execute(resolve(run.words)):
                    return status
                progress.end(run, "")
            except Failure as failure:
                progress.end(run, str(failure))
        return None
