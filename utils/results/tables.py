"""A comparison as cells of plain text, which every format but CSV then only has to escape and lay out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from utils.results.contrasts import Baselines, Contrasts, phrase, shown
from utils.results.estimates import Estimate, paired
from utils.results.groups import Comparison, Group
from utils.results.paper import CITATION, Published, published
from utils.results.runs import Run

UNDEFINED = "n/a"
SCORES = {
    "class_il": "Class-IL",
    "task_il": "Task-IL",
    "full_test": "Full test",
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
}
METRICS = SCORES | COSTS
USUAL = (
    *("class_il", "task_il", "full_test", "aaa", "forgetting", "stability", "plasticity", "trade_off"),
    *("time", "memory", "passes"),
)
LONGEST_REASON = 300


class Request(NamedTuple):
    """What the reader asked to see. Without `metrics`, the usual ones."""

    metrics: Sequence[str] | None = None
    baseline: str | None = None

    def metrics_of(self, groups: Sequence[Group]) -> Sequence[str]:
        nested = any(group.estimate("full_test") for group in groups)
        return self.metrics or [metric for metric in USUAL if nested or metric != "full_test"]


class Column(NamedTuple):
    header: str
    cells: list[str]
    numeric: bool = False

    @property
    def width(self) -> int:
        return max(len(self.header) + 2, *map(len, self.cells)) + 2


@dataclass
class Table:
    """`keys` identify the rows. Each of the `blocks` is a few columns that belong side by side."""

    title: str
    keys: list[Column]
    blocks: list[list[Column]]
    notes: list[str]

    @property
    def columns(self) -> list[Column]:
        return self.keys + [column for block in self.blocks for column in block]

    def panels(self, width: int) -> list[list[Column]]:
        """The table cut into parts of about `width` characters at most, each of which repeats the keys."""
        panels = [self.keys + self.blocks[0]]
        for block in self.blocks[1:]:
            if sum(column.width for column in panels[-1] + block) > width + 2:
                panels.append(list(self.keys))
            panels[-1] += block
        return panels


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def decimals(value: float | None, sign: str = "") -> str:
    return UNDEFINED if value is None else format(round(value, 2) + 0.0, f"{sign}.2f")


def _count(found: Estimate, group: Group) -> str:
    return "" if found.n == len(group.runs) else f" n={found.n}"


def _measured(group: Group, metric: str, unit: int = 1) -> str:
    found = group.estimate(metric)
    if found is None:
        return UNDEFINED
    if metric in COSTS and metric != "time" and round(found.std or 0, 2) == 0:
        return decimals(found.mean).removesuffix("" if "memory" in metric else ".00") + _count(found, group)
    return f"{decimals(found.mean / unit)} ± {decimals(found.std and found.std / unit)}{_count(found, group)}"


def _printed(cell: Published | None) -> str:
    return "" if cell is None else f"{'†' * cell.suspect}{cell.mean:.2f} ± {cell.std:.2f}"


def _difference(group: Group, baseline: Group | None, metric: str) -> str:
    if baseline is group:
        return "baseline"
    found = paired(group.by_seed(metric), baseline.by_seed(metric)) if baseline else None
    if found is None:
        return UNDEFINED
    ends = ", ".join(decimals(end, "+") for end in found.interval() or [None])
    return f"{decimals(found.mean, '+')} ({ends}){_count(found, group)}"


def _seeds(group: Group) -> str:
    return f"{len(group.runs)} of {len(group.runs) + len(group.missing)}" if group.missing else str(len(group.runs))


def _shortened(reason: str) -> str:
    return reason if len(reason) <= LONGEST_REASON else reason[:LONGEST_REASON] + "..."


def _paper_notes(cells: Iterable[Published]) -> list[str]:
    tables, remarks = set(), set()
    for cell in cells:
        tables.add(cell.table)
        if cell.note:
            remarks.add(f"{'†' if cell.suspect else 'In the paper,'} {cell.note}.")
    numbers = f"Table{'s' * (len(tables) > 1)} {', '.join(map(str, sorted(tables)))}"
    return [f"Paper: as printed in {CITATION} ({numbers}); not measured here.", *sorted(remarks)] if tables else []


class _Builder:
    def __init__(self, comparison: Comparison, request: Request) -> None:
        self.comparison, self.groups, self.request = comparison, comparison.groups, request
        self.metrics = request.metrics_of(self.groups)
        self.contrasts = Contrasts(self.groups)
        self.paper = {group: published(group) for group in self.groups}
        self.baselines = Baselines(request.baseline or "", self.groups)
        self.against = {group: self.baselines.nearest(group) for group in self.groups}
        self.chosen = {row: self.contrasts.label(row) for row in self.against.values() if row}
        self.hardware = sorted({group.hardware for group in self.groups} - {""}) if "time" in self.metrics else []

    def column(self, header: str, cell: Callable[[Group], str], numeric: bool = False) -> Column:
        return Column(printable(header), [printable(cell(group)) for group in self.groups], numeric)

    def flag(self, name: str) -> Column:
        return self.column(name, lambda group: shown(group.settings[name]) if name in group.settings else "")

    def keys(self) -> list[Column]:
        keys = [self.column("Method", lambda group: group.name), *map(self.flag, self.contrasts.keys)]
        if self.contrasts.folded:
            keys.append(self.column("Settings", lambda group: phrase(self.contrasts.folded[group])))
        return keys

    def metric(self, metric: str) -> list[Column]:
        header, unit = METRICS[metric], 1
        if metric == "class_il" and self.comparison.benchmark.scenario:
            header = "Accuracy"
        if metric == "time" and any(max(group.by_seed(metric).values(), default=0) >= 600 for group in self.groups):
            header, unit = "Time (min)", 60
        block = [self.column(header, lambda group: _measured(group, metric, unit), True)]
        if any(metric in cells for cells in self.paper.values()):
            block.append(self.column(f"Paper's {header}", lambda group: _printed(self.paper[group].get(metric)), True))
        if self.baselines.rows and metric in SCORES:
            versus = f"{header} vs {self.baselines.model}"
            block.append(self.column(versus, lambda group: _difference(group, self.against[group], metric), True))
        return block

    def context(self) -> list[list[Column]]:
        blocks = [[self.flag(name)] for name in self.contrasts.context]
        if any(self.contrasts.changed.values()):
            blocks.append([self.column("Changed from presets", lambda group: phrase(self.contrasts.changed[group]))])
        if len(self.chosen) > len({(row.source, row.buffer_size) for row in self.chosen}):
            against = {group: self.chosen[row] for group, row in self.against.items() if row and row is not group}
            blocks.append([self.column("Compared with", lambda group: against.get(group, ""))])
        if len(self.hardware) > 1:
            blocks.append([self.column("Hardware", lambda group: group.hardware)])
        return blocks

    def seed_notes(self) -> list[str]:
        def named(run: Run) -> str:
            return f"seed {shown(run.seed)} {_shortened(run.fault)} ({run.place})"

        notes = []
        for group in self.groups:
            label = self.contrasts.label(group)
            if group.missing:
                notes.append(f"{label}: n = {_seeds(group)}; {'; '.join(map(named, group.missing))}.")
            notes += [
                f"{label}: seed {shown(kept.seed)} has different results; {kept.place} counts, {other.place} does not."
                for kept, other in group.conflicts
            ]
        return notes

    def baseline_notes(self) -> list[str]:
        model = self.request.baseline
        if not self.baselines.rows:
            return [f"No finished run of {model} is in this table to compare with."] if model else []
        notes = [f"vs {model}: mean difference, paired by seed, with its 95% t interval."]
        if 0 < len(self.chosen) < len(self.baselines.rows):
            notes.append(f"The baseline is: {_shortened('; '.join(self.chosen.values()))}.")
        unpaired = defaultdict(list)
        for group in self.groups:
            if self.against[group] is None:
                unpaired[bool(self.baselines.fitting(group))].append(self.contrasts.label(group))
        reasons = {
            True: f"Several rows of {model} fit equally",
            False: f"No row of {model} has the same buffer and codebase as",
        }
        return notes + [f"{reasons[tie]}: {_shortened('; '.join(labels))}." for tie, labels in unpaired.items()]

    def notes(self) -> list[str]:
        notes = []
        if self.contrasts.common:
            notes.append(f"Changed from the presets: {phrase(self.contrasts.common)}.")
        if not self.contrasts.buffers and (sizes := {group.buffer_size for group in self.groups} - {None}):
            notes.append(f"Buffer size: {shown(sizes.pop())}.")
        if len(self.hardware) == 1:
            notes.append(f"Timed on {self.hardware[0]}.")
        notes += _paper_notes(
            cell for row in self.paper.values() for cell in row.values() if cell.metric in self.metrics
        )
        if sources := sorted({group.source for group in self.groups} - {""}):
            marks = " or ".join(f"({source})" for source in sources)
            notes.append(f"Rows marked {marks} come from logs.pyd, which does not record the data that was used.")
        return [printable(note) for note in notes + self.baseline_notes() + self.seed_notes()]


def build_table(comparison: Comparison, request: Request) -> Table:
    """The table of one comparison."""
    builder = _Builder(comparison, request)
    blocks = [builder.metric(metric) for metric in builder.metrics]
    blocks[0].insert(0, builder.column("n", _seeds, True))
    return Table(printable(comparison.title), builder.keys(), blocks + builder.context(), builder.notes())
