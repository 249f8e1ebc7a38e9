"""A comparison as cells of plain text, which every format but CSV then only has to escape and lay out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import NamedTuple

from utils.results import revisions
from utils.results.contrasts import Baselines, Contrasts, phrase, shown
from utils.results.groups import Comparison, Group
from utils.results.measures import (
    COSTS,
    METRICS,
    OVER_IMAGES,
    SCORES,
    UNDEFINED,
    Measure,
    decimals,
    definitions,
    fewer_seeds,
)
from utils.results.naming import Naming
from utils.results.paper import CITATION, Published, published
from utils.results.runs import Run

__all__ = ["COSTS", "METRICS", "SCORES", "UNDEFINED", "Column", "Request", "Table", "build_table", "decimals"]

LEGEND = "Mean ± sample standard deviation over n seeds; accuracies in percent; n/a is undefined."
UNREAD = "Not read"
LATER_COSTS = ("parameters", "flops", "peak_memory")  # older results lack them
USUAL = (
    *("class_il", "task_il", *OVER_IMAGES, "aaa", "forgetting", "stability", "plasticity", "trade_off"),
    *("time", "memory", "passes", *LATER_COSTS),
)
LONGEST_REASON = 300


class Request(NamedTuple):
    """What the reader asked to see. Without `metrics`, the usual ones. With `rows` or `columns`, a paper's table."""

    metrics: Sequence[str] | None = None
    baseline: str | None = None
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    per_seed: bool = False
    naming: Naming = Naming()
    digits: int = 2

    def metrics_of(self, groups: Sequence[Group]) -> Sequence[str]:
        """The accuracies over all test images are usual only where they can be far from the means over tasks."""
        uneven = [group for group in groups if group.uneven or group.benchmark.weight_dist]
        wanted = dict.fromkeys(OVER_IMAGES, uneven) | dict.fromkeys(LATER_COSTS, groups)
        return self.metrics or [m for m in USUAL if m not in wanted or any(group.by_seed(m) for group in wanted[m])]


class Column(NamedTuple):
    """`above` are the headings over the header, outermost first. `best` are the rows to print in bold."""

    header: str
    cells: list[str]
    numeric: bool = False
    above: tuple[str, ...] = ()
    best: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        return max(len(self.header) + 2, *map(len, self.cells)) + 2 + bool(self.best)


def headings(columns: Sequence[Column]) -> list[list[tuple[str, int]]]:
    """The lines above the headers, each as (text, number of columns that it spans). The keys have no text."""
    lines = []
    for depth in range(max(len(column.above) for column in columns)):
        spans = groupby(column.above[: depth + 1] for column in columns)
        lines.append([(path[-1] if path else "", len(list(same))) for path, same in spans])
    return lines


@dataclass
class Table:
    """`keys` identify the rows. Each of the `blocks` is a few columns that belong side by side.

    A paper's table has a `legend` of its own. Its `remarks` are for the author: LaTeX has them as comments.
    """

    title: str
    keys: list[Column]
    blocks: list[list[Column]]
    notes: list[str]
    remarks: list[str] = field(default_factory=list)
    legend: str = ""
    best_of: str = ""  # what bold means
    breaks: frozenset[int] = frozenset()  # the rows that start a new block
    floating: bool = False  # in LaTeX
    provisional: bool = False
    caption: str = ""
    label: str = ""

    @property
    def columns(self) -> list[Column]:
        return self.keys + [column for block in self.blocks for column in block]

    def explanation(self, mark: str = "Bold") -> str:
        return self.legend + f" {mark} marks {self.best_of}." * bool(self.best_of)

    def small_print(self, mark: str = "Bold") -> list[str]:
        return list(filter(None, [self.explanation(mark), *self.notes, *self.remarks]))

    def panels(self, width: int) -> list[list[Column]]:
        """The table cut into parts of about `width` characters at most, each of which repeats the keys."""
        panels = [self.keys + self.blocks[0]]
        for block in self.blocks[1:]:
            if sum(column.width for column in panels[-1] + block) > width + 2:
                panels.append(list(self.keys))
            panels[-1] += block
        return panels


def captioned(tables: Sequence[Table], caption: str | None, label: str | None) -> list[Table]:
    """The caption replaces a table's title, unless the reader needs that: among several tables, or as a warning."""
    done = []
    for number, table in enumerate(tables, start=1):
        own = printable(" ".join((caption or "").split()))
        own += f" ({table.title})" if own and (table.provisional or len(tables) > 1) else ""
        done.append(replace(table, caption=own, label=label + f"-{number}" * (number > 1) if label else ""))
    return done


def shared_legend(tables: Sequence[Table]) -> str:
    return "" if all(table.legend for table in tables) else LEGEND


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _printed(cell: Published | None) -> str:
    return "" if cell is None else f"{'†' * cell.suspect}{cell.mean:.2f} ± {cell.std:.2f}"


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


def seed_notes(groups: Iterable[Group], label: Callable[[Group], str]) -> list[str]:
    """The seeds that failed, are unfinished, or have two different results."""

    def named(run: Run) -> str:
        return f"seed {shown(run.seed)} {_shortened(run.fault)} ({run.place})"

    notes = []
    for group in groups:
        if group.missing:
            notes.append(f"{label(group)}: n = {_seeds(group)}; {'; '.join(map(named, group.missing))}.")
        for kept, other in group.conflicts:
            verdict = f"{kept.place} counts, {other.place} does not"
            notes.append(f"{label(group)}: seed {shown(kept.seed)} has different results; {verdict}.")
    return notes


def version_notes(groups: Iterable[Group]) -> tuple[list[str], list[str]]:
    """Notes on the rows whose method has been corrected since, and on those that ran the user's own code."""
    outdated, own_code = {}, {}
    for group in groups:
        if group.outdated:
            now = revisions.current(group.model)
            outdated[group.title] = f"{group.title} was run before the method was corrected, in revision {now}."
        if code := group.settings.get("source_hash"):
            own_code[group.title] = f"{group.title} ran your own or edited code (source_hash={shown(code)})."
    return list(outdated.values()), list(own_code.values())


class _Builder:
    """Each row is a (group, part): the part is the whole group, or under --per_seed one seed of it."""

    def __init__(self, comparison: Comparison, request: Request) -> None:
        self.comparison, self.groups, self.request = comparison, comparison.groups, request
        self.rows = [
            (group, part) for group in self.groups for part in (group.seeds() if request.per_seed else [group])
        ]
        self.metrics = request.metrics_of(self.groups)
        self.contrasts = Contrasts(self.groups)
        self.paper = {} if request.per_seed else {group: published(group) for group in self.groups}
        self.baselines = Baselines(request.baseline or "", self.groups)
        self.baseline_name = request.naming.baseline(self.baselines.model)
        self.against = {group: self.baselines.nearest(group) for group in self.groups}
        self.chosen = {row: self.contrasts.label(row) for row in self.against.values() if row}
        self.hardware = sorted({group.hardware for group in self.groups} - {""}) if "time" in self.metrics else []

    def column(self, header: str, cell: Callable[[Group], str], numeric: bool = False) -> Column:
        return Column(printable(header), [printable(cell(group)) for group, _ in self.rows], numeric)

    def flag(self, name: str) -> Column:
        header = self.request.naming.renamed.get(name, name)
        return self.column(header, lambda group: shown(group.settings[name]) if name in group.settings else "")

    def keys(self) -> list[Column]:
        method = self.column(self.request.naming.header("model"), lambda group: group.title)
        keys = [method, *map(self.flag, self.contrasts.keys)]
        if self.contrasts.folded:
            keys.append(self.column("Settings", lambda group: phrase(self.contrasts.folded[group])))
        if self.request.per_seed:
            keys.append(Column("Seed", [printable(shown(part.settings["seed"])) for _, part in self.rows], True))
        return keys

    def metric(self, metric: str) -> list[Column]:
        measure, spread = Measure.of(metric, self.groups, self.request.digits), not self.request.per_seed
        header = printable(self.request.naming.renamed.get(metric, measure.header))
        found = [(part.estimate(metric), part) for _, part in self.rows]
        block = [Column(header, [measure.cell(one, spread) + fewer_seeds(one, part) for one, part in found], True)]
        if any(metric in cells for cells in self.paper.values()):
            block.append(self.column(f"Paper's {header}", lambda group: _printed(self.paper[group].get(metric)), True))
        if self.baselines.rows and metric in SCORES:
            differences = [
                "baseline" if self.against[group] is group else measure.difference(part, self.against[group], spread)
                for group, part in self.rows
            ]
            block.append(Column(printable(f"{header} vs {self.baseline_name}"), differences, True))
        return block

    def context(self) -> list[list[Column]]:
        blocks = [[self.flag(name)] for name in self.contrasts.context]
        if any(self.contrasts.changed.values()):
            blocks.append([self.column("Changed from presets", lambda group: phrase(self.contrasts.changed[group]))])
        if len(self.chosen) > len({(row.source, row.buffer_size) for row in self.chosen}):
            against = {group: self.chosen[row] for group, row in self.against.items() if row and row is not group}
            blocks.append([self.column("Compared with", lambda group: against.get(group, ""))])
        if len(self.hardware) > 1:
            blocks.append([Column("Hardware", [printable(part.hardware) for _, part in self.rows])])
        return blocks

    def baseline_notes(self) -> list[str]:
        model = self.baseline_name
        if not self.baselines.rows:
            return [f"No finished run of {model} is in this table to compare with."] if model else []
        meaning = "mean difference, paired by seed, with its 95% t interval"
        notes = [f"vs {model}: {'difference from its run with the same seed' if self.request.per_seed else meaning}."]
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
        notes = definitions(self.metrics, self.groups)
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
        notes += [*chain(*version_notes(self.groups)), *self.baseline_notes()]
        return [printable(note) for note in notes + seed_notes(self.groups, self.contrasts.label)]


def build_table(comparison: Comparison, request: Request) -> Table:
    """The table of one comparison."""
    builder = _Builder(comparison, request)
    blocks = [builder.metric(metric) for metric in builder.metrics]
    if not request.per_seed:
        blocks[0].insert(0, builder.column("n", _seeds, True))
    return Table(
        title=printable(comparison.title),
        keys=builder.keys(),
        blocks=blocks + builder.context(),
        notes=builder.notes(),
        legend="Each row is one run; accuracies in percent; n/a is undefined." if request.per_seed else "",
        provisional=comparison.benchmark.provisional,
    )
