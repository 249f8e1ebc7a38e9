"""What a sweep prints as it goes: one bar, a line for each run that ends, and each warning once."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from utils.errors import Refusal, notice
from utils.experiments.sweep.runs import Run
from utils.experiments.sweep.worker import LOG_FILE, latest_lines
from utils.results.store import RESULT_FILE, Result, read_result
from utils.results.tables import decimals, printable

REFRESH_SECONDS = 1
WARNING = "warning: "


def result_in(folder: Path) -> Result:
    """A run's result so far; empty if it has none that can be read."""
    with suppress(Refusal):
        return read_result(folder / RESULT_FILE)
    return {}


def is_finished(run: Run) -> bool:
    return result_in(run.folder).get("status") == "finished"


def say(text: str) -> None:
    tqdm.write(printable(text), file=sys.stderr)


class Warnings:
    """Shows each warning once, however many runs give it."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def show(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._shown:
                self._shown.add(message)
                with tqdm.external_write_mode(file=sys.stderr):
                    notice(message)


class Progress:
    """Follows the runs that are left to do. `failures` has a line for each that ended unfinished."""

    def __init__(self, runs: Sequence[Run], warnings: Warnings) -> None:
        self.total, self.ended, self.warnings = len(runs), 0, warnings
        self.failures: list[str] = []
        self._states: Mapping[Run, str] = {}
        self._refreshed = 0.0
        layout = "{desc} {percentage:3.0f}%|{bar:16}| {elapsed}<{remaining}{postfix}"
        self._bar = tqdm(total=self.total, bar_format=layout, smoothing=0, leave=False, disable=None)

    def show(self, states: Mapping[Run, str]) -> None:
        """`states` tells where the runs that are under way are. Without a terminal, each change is a line."""
        if self._bar.disable:
            for run, state in states.items():
                if self._states.get(run) != state:
                    say(f"{run.name}: {state}")
            self._states = states
        elif time.monotonic() - self._refreshed >= REFRESH_SECONDS:
            shares = {run: _share_done(run) for run in states}
            self._refreshed, self._bar.n = time.monotonic(), self.ended + sum(shares.values())
            self._bar.set_description_str(f"{self.ended}/{self.total} runs", refresh=False)
            active = "; ".join(f"{run.name} {share:.0%}" for run, share in shares.items())
            self._bar.set_postfix_str(printable(f"{len(states)} running: {active}" if states else "waiting"))

    def end(self, run: Run, how: str) -> None:
        """The run's process has ended, as `how` says. Its result decides whether it has finished."""
        self.ended += 1
        lines, result = latest_lines(run.folder), result_in(run.folder)
        self.warnings.show(line.removeprefix(WARNING) for line in lines if line.startswith(WARNING))
        if result.get("status") == "finished":
            outcome = f"Class-IL {decimals(result['metrics'].get('class_il'))}"
        else:
            outcome = f"did not finish ({how}){f': {lines[-1]:.300}' if lines else ''}"
            self.failures.append(f"{run.name} {outcome}; see {run.folder / LOG_FILE}")
        say(f"[{self.ended}/{self.total}] {run.name}: {outcome}")

    def close(self) -> None:
        self._bar.close()


def _share_done(run: Run) -> float:
    """By epochs, within the task that the run is in; some methods take more epochs than `--n_epochs`."""
    if not (result := result_in(run.folder)):
        return 0.0
    args, done = run.plan.args, len(result["class_il"])
    epochs = sum(epoch["task"] == done for epoch in result["epochs"])
    return min((done + min(epochs / args.n_epochs, 1)) / (1 if args.joint else len(result["tasks"]) or 1), 1)
