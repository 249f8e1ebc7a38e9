"""The table that papers print: some settings down the side, others across the top, and the best cells marked.

A cell holds one row of the plain report. Rows that would meet in a cell are never averaged: the settings in which they
differ join the method's name, or the dataset's.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from utils.results.contrasts import ABSENT, Baselines, phrase, varying
from utils.results.groups import SPLIT_FLAGS, Benchmark, Comparison, Group, describe, order
from utils.results.measures import LOWER_IS_BETTER, Measure
from utils.results.runs import Settings
from utils.results.tables import Request

EMPTY = "–"
USUAL = ("class_il", "task_il")
BENCHMARK = frozenset(Benchmark._fields)
FOLLOWING = ("scenario", "n_tasks", "weight_dist", "data", *SPLIT_FLAGS)  # these vary with the dataset or protocol
NO_RIVALS = BENCHMARK | {"buffer_size", "seed"}  # cells that differ in one of these do not compete for bold

T = TypeVar("T")


class Level(NamedTuple):
    """One setting's part of a row's or a column's heading. Levels sort by `place`."""

    place: tuple
    text: str


Key = tuple[Level, ...]
LACKING = Level((), EMPTY)


@dataclass(eq=False)
class Entry:
    """What a cell is made from: `group`, or under --per_seed one `part` of it."""

    group: Group
    part: Group
    baseline: Group | None


def _by(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for thing in things:
        found[key(thing)].append(thing)
    return list(found.values())


def _axes(request: Request, comparisons: Sequence[Comparison]) -> tuple[list[str], list[str]]:
    """The method and the buffer size join the rows if they vary and the request does not place them."""
    rows, columns = list(request.rows), list(request.columns)
    methods = {group.title for comparison in comparisons for group in comparison.groups}
    if "model" not in rows + columns and (not rows or len(methods) > 1):
        rows.append("model")
    buffers = max(len({group.buffer_size for group in one.groups} - {None}) for one in comparisons)
    if "buffer_size" not in rows + columns and buffers > 1:
        rows.insert(0, "buffer_size")
    if "seed" not in rows + columns and request.per_seed:
        rows.append("seed")
    return rows or ["dataset"], columns


def _variants(groups: Sequence[Group], axes: Sequence[str]) -> dict[Group, Settings]:
    """For each row, the settings that set it apart from the rows of its method that would share its cell."""
    variants: dict[Group, Settings] = {}
    for family in _by(groups, lambda group: group.title):
        cells = _by(family, lambda group: (group.benchmark, *map(group.settings.get, axes)))
        flags = sorted({flag for cell in cells for flag in varying(cell)})
        for cell in cells:
            own = {group: {flag: group.changed[flag] for flag in flags if flag in group.changed} for group in cell}
            if len(set(map(phrase, own.values()))) < len(cell):  # their presets are unknown, or differ
                own = {group: {flag: group.settings.get(flag, ABSENT) for flag in varying(cell)} for group in cell}
            variants |= own
    return variants


class Pivot:
    """One table: `cells` by row and column."""

    def __init__(self, shared: Benchmark, comparisons: Sequence[Comparison], request: Request) -> None:
        self.shared, self.comparisons, self.request, self.naming = shared, comparisons, request, request.naming
        self.host = {group: comparison for comparison in comparisons for group in comparison.groups}
        self.groups = list(self.host)
        self.row_flags, self.column_flags = _axes(request, comparisons)
        self.variants = _variants(self.groups, self.row_flags + self.column_flags)
        if any(self.variants.values()) and "model" not in self.row_flags + self.column_flags:
            self.row_flags.insert(0, "model")
        self.axes = self.row_flags + self.column_flags
        self.methods = self._methods()
        self.cells = self._cells()
        self.rows, self.columns = (sorted({key[side] for key in self.cells}) for side in (0, 1))

    @cached_property
    def qualifiers(self) -> dict[Benchmark, str]:
        """For benchmarks that the axes do not tell apart, what does: their tasks or their data."""
        found: dict[Benchmark, str] = {}
        benchmarks = [comparison.benchmark for comparison in self.comparisons]
        for alike in _by(benchmarks, lambda one: tuple(getattr(one, flag) for flag in self.axes if flag in BENCHMARK)):
            same = [name for name in Benchmark._fields if len({getattr(one, name) for one in alike}) == 1]
            found |= {one: describe(one.without(same)) for one in alike}
        return found

    def _methods(self) -> dict[Group, Level]:
        levels: dict[str, Level] = {}
        found = {}
        for group in sorted(self.groups, key=self.naming.method_place):
            variant = self.variants[group]
            text = group.title + f", {phrase(variant)}" * bool(variant)
            place = self.naming.method_place(group), order(tuple(variant.items()))
            found[group] = levels.setdefault(text, Level(place, text))
        return found

    def level(self, flag: str, part: Group, group: Group) -> Level:
        if flag == "model":
            return self.methods[group]
        benchmark = self.host[group].benchmark
        values = benchmark._asdict() if flag in BENCHMARK else part.settings
        if flag not in values:
            return LACKING
        first = flag == next((name for name in self.axes if name in BENCHMARK), None)
        qualifier = self.qualifiers[benchmark] if first else ""
        text = self.naming.value(values[flag]) + f" ({qualifier})" * bool(qualifier)
        return Level((self.naming.value_place(values[flag]), qualifier), text)

    def _cells(self) -> dict[tuple[Key, Key], Entry]:
        cells = {}
        for comparison in self.comparisons:
            baselines = Baselines(self.request.baseline or "", comparison.groups)
            for group in comparison.groups:
                for part in group.seeds() if "seed" in self.axes else [group]:
                    key = tuple(self.level(flag, part, group) for flag in self.axes)
                    cells[key] = Entry(group, part, baselines.nearest(group))
        if "buffer_size" in self.axes and ("buffer_size" in self.row_flags) != ("model" in self.row_flags):
            self._repeat_unbuffered(cells)
        return {(key[: len(self.row_flags)], key[len(self.row_flags) :]): entry for key, entry in cells.items()}

    def _repeat_unbuffered(self, cells: dict[Key, Entry]) -> None:
        """Where buffer sizes cross the methods, one without a buffer stands under each size of its benchmark."""
        at = self.axes.index("buffer_size")
        sizes: dict[Benchmark, set[Level]] = defaultdict(set)
        for key, entry in cells.items():
            sizes[self.host[entry.group].benchmark] |= {key[at]} - {LACKING}
        for key, entry in list(cells.items()):
            if key[at] is LACKING and (others := sizes[self.host[entry.group].benchmark]):
                del cells[key]
                cells |= {(*key[:at], size, *key[at + 1 :]): entry for size in others}

    def metrics(self, column: Key) -> Sequence[str]:
        """By default Class-IL and, where there is such a thing, Task-IL."""
        groups = self.groups_in(column)
        usual = [metric for metric in USUAL if any(group.estimate(metric) for group in groups)]
        return self.request.metrics or usual or USUAL[:1]

    def groups_in(self, column: Key) -> list[Group]:
        return [entry.group for row in self.rows if (entry := self.cells.get((row, column)))]

    def heading(self, column: Key) -> tuple[str, ...]:
        """A bare number says nothing at the top of a column, so it follows its setting's name."""
        return tuple(
            f"{self.naming.header(flag)} {level.text}" if level is LACKING or level.text[:1].isdigit() else level.text
            for flag, level in zip(self.column_flags, column, strict=True)
        )

    def best(self, measure: Measure) -> set[tuple[Key, Key]]:
        """The cells that beat their rivals, as printed. Joint training is an upper bound, and competes with nothing."""
        side = 1 if "model" in self.column_flags else 0
        flags = (self.row_flags, self.column_flags)[side]
        outer = flags.index("model") if "model" in flags else 0
        fixed = [index for index, flag in enumerate(flags) if index < outer or flag in NO_RIVALS]
        sign = -1 if measure.metric in LOWER_IS_BETTER else 1
        scores = {
            key: sign * float(measure.number(found.mean))
            for key, entry in self.cells.items()
            if (found := entry.part.estimate(measure.metric)) and not entry.group.joint
        }
        best: set[tuple[Key, Key]] = set()
        for rivals in _by(scores, lambda key: (key[1 - side], *(key[side][index] for index in fixed))):
            top = max(scores[key] for key in rivals)
            winners = [key for key in rivals if scores[key] == top]
            best.update(winners if len(winners) < len(rivals) else ())
        return best


def pivots(comparisons: Sequence[Comparison], request: Request) -> list[Pivot]:
    """One table, unless the benchmarks differ in what the axes do not show, as test and validation runs do."""
    varied = [flag for flag in (*request.rows, *request.columns) if flag in BENCHMARK]
    varied += FOLLOWING if varied else ()
    tables = _by(comparisons, lambda comparison: comparison.benchmark.without(varied))
    return [Pivot(together[0].benchmark.without(varied), together, request) for together in tables]
