"""Runs as plain data, for scripts and notebooks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from utils.results.metrics import LABELS
from utils.results.runs import Run


@dataclass
class Results:
    """The runs in some folders. `problems` has one line for each file that could not be read."""

    runs: Sequence[Run]
    problems: Sequence[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        finished = sum(run.status == "finished" for run in self.runs)
        return f"<Results: {len(self)} runs, {finished} finished; {len(self.problems)} unreadable>"

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict per run: its settings, metrics, cost, status and path, as `pandas.DataFrame` takes them.

        All rows have the same keys, with None for what a run lacks. The metrics of an unfinished run cover the tasks
        that it has done. A flag that is named like a metric or a cost gets the prefix `flag_`.
        """
        costs = list(dict.fromkeys(key for run in self.runs for key in run.cost))
        flags = dict.fromkeys(["model", "dataset", "seed", *(flag for run in self.runs for flag in run.settings)])
        rows = []
        for run in self.runs:
            outcome: dict[str, Any] = {metric: run.values.get(metric) for metric in LABELS}
            outcome |= {"seconds": run.values.get("time"), **{key: run.cost.get(key) for key in costs}}
            outcome |= {"status": run.status, "source": run.source or "sarl", "data": run.data, "path": run.place}
            settings = run.settings | {"seed": run.seed}
            rows.append({f"flag_{flag}" if flag in outcome else flag: settings.get(flag) for flag in flags} | outcome)
        return rows
