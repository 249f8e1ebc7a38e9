"""A paper's table as cells of plain text, with its legend and notes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, groupby

from utils.results.contrasts import phrase, shown
from utils.results.groups import Group, describe, order
from utils.results.measures import SCORES, Measure, accuracy_name, definitions
from utils.results.pivot import BENCHMARK, EMPTY, LACKING, Entry, Key, Pivot
from utils.results.runs import VERSION
from utils.results.tables import Column, Table, printable, seed_notes, version_notes

KEPT_TOGETHER = 4


class _Builder:
    def __init__(self, pivot: Pivot) -> None:
        self.pivot, self.request, self.naming = pivot, pivot.request, pivot.naming
        self.metrics = {column: pivot.metrics(column) for column in pivot.columns}
        used = dict.fromkeys(metric for metrics in self.metrics.values() for metric in metrics)
        self.measures = {metric: Measure.of(metric, pivot.groups, self.request.digits) for metric in used}
        self.best = {metric: pivot.best(measure) for metric, measure in self.measures.items()}
        self.counts = Counter(len(entry.part.runs) for entry in pivot.cells.values() if entry.part.runs)
        self.usual_n = max(self.counts, key=lambda n: (self.counts[n], n), default=0)

    def cell(self, entry: Entry | None, measure: Measure) -> str:
        if entry is None:
            return EMPTY
        found = entry.part.estimate(measure.metric)
        text = measure.cell(found, spread=bool(found and found.n > 1))
        return text if found is None or found.n == self.usual_n else f"{text} (n={found.n})"

    def versus(self, entry: Entry | None, measure: Measure) -> str:
        if entry is None or entry.baseline is entry.group:
            return EMPTY
        return measure.difference(entry.part, entry.baseline, spread=len(entry.part.runs) > 1)

    def block(self, key: Key) -> list[Column]:
        """The columns under one heading. A table of a single metric names it once, above all headings."""
        pivot, heading, block = self.pivot, self.pivot.heading(key), []
        entries = [pivot.cells.get((row, key)) for row in pivot.rows]
        for metric in self.metrics[key]:
            measure = self.measures[metric]
            name = accuracy_name(pivot.groups_in(key)) if metric == "class_il" else measure.header
            name = self.naming.renamed.get(metric, name)
            path = (name, *heading) if len(self.measures) == 1 and not self.request.baseline else (*heading, name)
            best = frozenset(index for index, row in enumerate(pivot.rows) if (row, key) in self.best[metric])
            block.append(_column(path, [self.cell(entry, measure) for entry in entries], best))
            if self.request.baseline and metric in SCORES:
                versus = f"{name} vs {self.naming.baseline(self.request.baseline)}"
                block.append(_column((*heading, versus), [self.versus(entry, measure) for entry in entries]))
        return block

    def blocks(self) -> list[list[Column]]:
        """A narrow page cuts the table between its outermost headings, where those are over few columns."""
        blocks: list[list[Column]] = []
        for _, keys in groupby(self.pivot.columns, key=lambda key: key[:1]):
            parts = list(map(self.block, keys))
            blocks += [[*chain(*parts)]] if sum(map(len, parts)) <= KEPT_TOGETHER else parts
        return blocks

    def keys(self) -> tuple[list[Column], frozenset[int]]:
        """The settings to the left of the method are written once for each block of rows. Also where blocks start."""
        flags, rows = self.pivot.row_flags, self.pivot.rows
        outer = flags.index("model") if "model" in flags else min(1, len(flags) - 1)
        keys = []
        for depth, flag in enumerate(flags):
            cells = [
                "" if depth < outer and index and row[: depth + 1] == rows[index - 1][: depth + 1] else row[depth].text
                for index, row in enumerate(rows)
            ]
            keys.append(Column(printable(self.naming.header(flag)), list(map(printable, cells))))
        return keys, frozenset(index for index in range(1, len(rows)) if rows[index][:outer] != rows[index - 1][:outer])

    def legend(self) -> str:
        if "seed" in self.pivot.axes:
            parts = ["Each cell is one run"]
        else:
            usual = f"Mean ± standard deviation over {self.usual_n} seeds" if self.usual_n > 1 else "One seed"
            others = ", unless n is given" if self.usual_n > 1 else ", or the mean ± standard deviation over n seeds"
            parts = [usual + others * (len(self.counts) > 1)]
        parts += ["accuracies in percent"] * any(metric in SCORES for metric in self.measures)
        if self.request.baseline:
            parts.append("differences are paired by seed, with their 95% t interval")
        return "; ".join(parts) + "."

    def best_of(self) -> str:
        line = "row" if "model" in self.pivot.column_flags else "column"
        joint = ", apart from joint training" * any(group.joint for group in self.pivot.groups)
        return f"the best of each {line} among comparable runs{joint}" if any(self.best.values()) else ""

    def label(self, group: Group) -> str:
        levels = [self.pivot.level(flag, group, group) for flag in dict.fromkeys(["model", *self.pivot.axes])]
        return ", ".join(level.text for level in levels if level is not LACKING)

    def remarks(self) -> list[str]:
        """What the author should know and a paper need not print."""
        pivot, rows_with, flags_of = self.pivot, defaultdict(list), defaultdict(list)
        for group in pivot.groups:
            told = {*pivot.axes, *BENCHMARK, *pivot.variants[group], *VERSION}
            for flag in (flag for flag in group.changed if flag not in told):
                rows_with[phrase({flag: group.changed[flag]})].append(self.label(group))
        for change, rows in rows_with.items():
            flags_of["" if len(rows) == len(pivot.groups) else f" ({'; '.join(rows)})"].append(change)
        remarks = [f"Changed from the presets{rows}: {' '.join(flags)}." for rows, flags in flags_of.items()]
        if pivot.shared != pivot.comparisons[0].benchmark:
            remarks.insert(0, f"Benchmarks: {'; '.join(comparison.title for comparison in pivot.comparisons)}.")
        if "buffer_size" not in pivot.axes and (sizes := {group.buffer_size for group in pivot.groups} - {None}):
            remarks.append(f"Buffer size: {', '.join(map(shown, sorted(sizes, key=order)))}.")
        if "time" in self.measures and (hardware := {group.hardware for group in pivot.groups} - {""}):
            remarks.append(f"Timed on {'; '.join(sorted(hardware))}.")
        return remarks


def _column(path: Sequence[str], cells: list[str], best: frozenset[int] = frozenset()) -> Column:
    return Column(printable(path[-1]), cells, True, tuple(map(printable, path[:-1])), best)


def build_pivot(pivot: Pivot) -> Table:
    """The table's text."""
    builder = _Builder(pivot)
    keys, breaks = builder.keys()
    only = pivot.comparisons[0]
    title = only.title if pivot.shared == only.benchmark else describe(pivot.shared, pivot.naming.value)
    outdated, own_code = version_notes(pivot.groups)
    notes = definitions(list(builder.measures), pivot.groups) + outdated
    remarks = builder.remarks() + own_code + seed_notes(pivot.groups, builder.label)
    return Table(
        title=printable(title if pivot.shared.dataset else ", ".join(filter(None, ["Results", title]))),
        keys=keys,
        blocks=builder.blocks(),
        notes=list(map(printable, notes)),
        remarks=list(map(printable, remarks)),
        legend=builder.legend(),
        best_of=builder.best_of(),
        breaks=breaks,
        floating=True,
        provisional=pivot.shared.provisional,
    )
