"""The metrics and costs that a report can show: their headers, their units and their cells."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from utils.results.estimates import Estimate, paired
from utils.results.groups import Group

UNDEFINED = "n/a"
SCORES = {
    "class_il": "Class-IL",
    "task_il": "Task-IL",
    "full_test": "Full test",
    "avg_incremental": "Avg. incremental",
    "aaa": "AAA",
    "forgetting": "Forgetting",
    "forgetting_max": "Forgetting (max)",
    "backward_transfer": "BWT",
    "stability": "Stability",
    "plasticity": "Plasticity",
    "trade_off": "Trade-off",
}
COSTS = {
    "time": "Time (s)",
    "memory": "Memory (MiB)",
    "buffer_memory": "Buffer (MiB)",
    "networks": "Networks",
    "passes": "Passes/step",
    "images": "Images/step",
    "parameters": "Parameters",
    "flops": "Training FLOPs",
    "peak_memory": "Peak memory (MiB)",
}
METRICS = SCORES | COSTS
LOWER_IS_BETTER = frozenset({"forgetting", "forgetting_max", *COSTS})
COUNTS = ("networks", "passes", "images")
OVER_IMAGES = ("full_test", "avg_incremental")  # these weigh each test image alike, and the others each task
# Larger units, and the value from which each is used.
UNITS: dict[str, list[tuple[str, float, float]]] = {
    "time": [("Time (min)", 60, 600)],
    "parameters": [("Parameters (k)", 1e3, 0), ("Parameters (M)", 1e6, 1e5)],
    "flops": [(f"Training {prefix}FLOPs", 1e3**power, 1e3**power) for power, prefix in enumerate("MGTPE", start=2)],
}


def decimals(value: float | None, sign: str = "", digits: int = 2) -> str:
    return UNDEFINED if value is None else format(round(value, digits) + 0.0, f"{sign}.{digits}f")


def accuracy_name(groups: Iterable[Group]) -> str:
    """What the metric `class_il` is called for these rows, as it holds the accuracy of any scenario."""
    names = {None: "Class-IL", "domain-il": "Domain-IL"}
    return " or ".join(sorted({names.get(group.benchmark.scenario, "Accuracy") for group in groups}))


def definitions(metrics: Sequence[str], groups: Sequence[Group]) -> list[str]:
    """Which mean each accuracy is, where tasks of unequal size or the chosen metrics make that matter."""
    meanings = {
        "class_il": f"{accuracy_name(groups)} is the mean of the tasks' final accuracies",
        "full_test": "Full test is the final accuracy over all test images",
        "avg_incremental": "Avg. incremental is the accuracy over all test images seen, averaged over the tasks",
        "aaa": "AAA is the mean of the seen tasks' accuracies, averaged over the tasks",
    }
    matters = set(metrics) & set(OVER_IMAGES) or any(group.uneven for group in groups)
    said = "; ".join(meanings[metric] for metric in metrics if metric in meanings)
    return [f"{said}."] if matters and said else []


class Measure(NamedTuple):
    """A metric in the unit that suits some rows."""

    metric: str
    header: str
    unit: float = 1
    digits: int = 2

    @classmethod
    def of(cls, metric: str, groups: Sequence[Group], digits: int = 2) -> "Measure":
        header, unit = accuracy_name(groups) if metric == "class_il" else METRICS[metric], 1.0
        if metric in UNITS and (values := [value for group in groups for value in group.by_seed(metric).values()]):
            deciding = max(values) if metric == "time" else min(values)
            header, unit = [(header, unit), *(larger[:2] for larger in UNITS[metric] if deciding >= larger[2])][-1]
        return cls(metric, header, unit, digits)

    def number(self, value: float | None, sign: str = "") -> str:
        return decimals(value and value / self.unit, sign, self.digits)

    def cell(self, found: Estimate | None, spread: bool = True) -> str:
        """Mean ± deviation. A cost that is the same for every seed has no deviation, and a count no decimals."""
        if found is None:
            return UNDEFINED
        mean = self.number(found.mean)
        if self.metric in COSTS and self.metric != "time" and float(self.number(found.std or 0)) == 0:
            return mean.partition(".")[0] if self.metric in COUNTS and float(mean).is_integer() else mean
        return f"{mean} ± {self.number(found.std)}" if spread else mean

    def difference(self, group: Group, baseline: Group | None, spread: bool = True) -> str:
        """The paired difference with its interval, and its n if that is not the row's."""
        found = paired(group.by_seed(self.metric), baseline.by_seed(self.metric)) if baseline else None
        if found is None:
            return UNDEFINED
        ends = ", ".join(self.number(end, "+") for end in found.interval() or [None])
        return self.number(found.mean, "+") + f" ({ends})" * spread + fewer_seeds(found, group)


def fewer_seeds(found: Estimate | None, group: Group) -> str:
    return "" if found is None or found.n == len(group.runs) else f" n={found.n}"
