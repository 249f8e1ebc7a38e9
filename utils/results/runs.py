"""One run as a report sees it, whichever file it was read from."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from utils.errors import Refusal
from utils.results.metrics import LABELS, Matrix, mean
from utils.results.settings import settings
from utils.results.store import Result, read_result

MIB = 2**20
# The report's name for each measured cost, with its key in a result's `cost` and its unit.
COSTS = {
    "memory": ("total_bytes", MIB),
    "buffer_memory": ("buffer_bytes", MIB),
    "networks": ("networks", 1),
    "passes": ("passes_per_step", 1),
    "images": ("images_per_step", 1),
    "parameters": ("parameters", 1),
    "flops": ("training_flops", 1),
    "peak_memory": ("peak_memory_bytes", MIB),
}
VERSION = ("revision", "source_hash")  # entries of a config that are no flags: they say which code ran

Settings = dict[str, Hashable]


@dataclass
class Run:
    """`fault` says why a run does not count. `source` is empty for a result file and names any other origin.

    `defaults` are the settings of the same experiment with its presets, and `flag_defaults` the flags' own defaults.
    """

    place: str
    settings: Settings
    seed: Hashable
    fault: str = ""
    source: str = ""
    values: dict[str, float | None] = field(default_factory=dict)
    matrix: Matrix = ()
    curve: list[float | None] = field(default_factory=list)
    task_probability: list[float | None] = field(default_factory=list)
    defaults: Settings | None = None
    data: str = ""
    official: bool = False
    hardware: str = ""
    run_id: str = ""
    status: str = "finished"
    cost: dict[str, float | None] = field(default_factory=dict)
    flag_defaults: Settings = field(default_factory=dict)
    full_curve: list[float | None] = field(default_factory=list)  # as `curve`, but over all test images
    uneven: bool = False  # its tasks have different numbers of classes

    def with_later_flags(self, flag_defaults: Settings) -> "Run":
        """The run as a later release would record it: each flag that did not exist yet has its default."""
        later = flag_defaults.keys() - self.settings.keys() - {*VERSION, *(self.defaults or ())}
        if not later:
            return self
        added = {flag: value for flag, value in flag_defaults.items() if flag in later}
        return replace(self, settings=self.settings | added, defaults=self.defaults and self.defaults | added)


def frozen(value: Any) -> Hashable:
    """The value with tuples for its lists and mappings, so that it can be a key."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return tuple(sorted((str(key), frozen(item)) for key, item in value.items()))
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else str(value)


def pooled_settings(config: Mapping[str, Any]) -> Settings:
    """What the runs of one row have in common: all that affects the outcome, but the seed."""
    return {name: frozen(value) for name, value in settings(config).items() if name != "seed"}


def number(value: Any) -> float | None:
    """A measurement, or None for an undefined one."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.fabs(value) < 1e100:
        raise ValueError(f"{value!r:.40} stands where a number belongs")
    return value


def run_without_result(place: Path, config: Mapping[str, Any], fault: str) -> Run:
    """A run that was planned with `config` and left nothing to read."""
    return Run(str(place), pooled_settings(config), frozen(config.get("seed")), fault, status="missing")


def read_run(path: Path) -> Run:
    """The run in a result file; a damaged one is refused by name."""
    result = read_result(path)
    try:
        return _run(path, result)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Refusal(f"{path} is not a whole result: {error}") from error


def _run(path: Path, result: Result) -> Run:
    config, environment, cost = result["config"], result["environment"], result.get("cost") or {}
    if not (isinstance(config.get("model"), str) and isinstance(config.get("dataset"), str)):
        raise ValueError("its config names no model or no dataset")
    matrix = [[number(cell) for cell in row] for row in result["class_il"]]
    if any(len(row) != task + 1 for task, row in enumerate(matrix)):
        raise ValueError("its accuracy matrix is not triangular")
    if result["status"] == "finished" and not matrix:
        raise ValueError("it is marked finished and has no accuracies")
    values = {name: number(result["metrics"].get(name)) for name in LABELS}
    values["time"] = number(result.get("seconds"))
    for name, (key, unit) in COSTS.items():
        amount = number(cost.get(key))
        values[name] = None if amount is None else amount / unit
    defaults = result.get("default_settings")
    scenario: Settings = {"scenario": "domain-il"} if result.get("setting") == "domain-il" else {}
    return Run(
        place=str(path.parent),
        settings=pooled_settings(config) | scenario,
        seed=frozen(config.get("seed")),
        fault=_fault(result),
        values=values,
        matrix=matrix,
        curve=[mean(row) for row in matrix],
        task_probability=[number(share) for share in result.get("task_probability") or ()],
        defaults=pooled_settings(defaults) | scenario if defaults else None,
        data=str(environment.get("data_fingerprint") or ""),
        official=environment.get("official_data") is True,
        hardware=name_hardware(environment),
        run_id=str(result.get("run_id") or ""),
        status=result["status"],
        cost={key: amount for key, amount in cost.items() if isinstance(amount, int | float)},
        flag_defaults=pooled_settings(result.get("flag_defaults") or {}),
        full_curve=[number(accuracy) for accuracy in result.get("full_test") or ()],
        uneven=len(set(map(len, result["tasks"]))) > 1,
    )


def _fault(result: Result) -> str:
    if result["status"] == "finished":
        return ""
    if result["status"] == "failed":
        return f"failed: {result.get('error') or 'no reason was recorded'}"
    return f"is unfinished, with {len(result['class_il'])} of {result['config'].get('n_tasks', '?')} tasks done"


def name_hardware(environment: Mapping[str, Any]) -> str:
    name = str(environment.get("device_name") or environment.get("device") or "")
    if generation := environment.get("cpu_generation"):
        name += f" ({generation})"
    threads = environment.get("threads")
    if environment.get("device") == "cpu" and threads:
        return f"{name}, {threads} thread{'' if threads == 1 else 's'}"
    return name
