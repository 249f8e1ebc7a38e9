"""Which runs are pooled into a row, and which rows share a table."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, product
from typing import Any, NamedTuple

from utils.results import revisions
from utils.results.estimates import Estimate, estimate
from utils.results.runs import VERSION, Run, Settings


class Benchmark(NamedTuple):
    """What was measured, as opposed to how it was learned. All but `data` are settings."""

    dataset: Any
    protocol: Any
    scenario: Any
    n_tasks: Any
    weight_dist: Any
    validation: Any
    stop_after: Any
    debug_mode: Any
    data: str
    task_sizes: Any = None
    class_order: Any = None
    class_order_seed: Any = None
    task_order: Any = None

    @property
    def provisional(self) -> bool:
        """These are not the test scores of whole runs."""
        return bool(self.validation or self.stop_after or self.debug_mode)

    def without(self, names: Container[str]) -> "Benchmark":
        return Benchmark._make(None if name in names else value for name, value in self._asdict().items())


BENCHMARK_FLAGS = Benchmark._fields[: Benchmark._fields.index("data")]
SPLIT_FLAGS = tuple(Benchmark._field_defaults)
SHORT_HASH = 8


@dataclass(eq=False)
class Group:
    """One row: runs that differ in nothing but the seed. Each seed is in `runs` or in `missing`, once.

    `rivals` are the entries of `VERSION` in which other rows of the method differ. `given_name` is from `Naming`.
    """

    settings: Settings
    source: str
    data: str
    runs: list[Run] = field(default_factory=list)
    missing: list[Run] = field(default_factory=list)
    conflicts: list[tuple[Run, Run]] = field(default_factory=list)
    rivals: Container[str] = ()
    given_name: str = ""

    @property
    def model(self) -> str:
        return str(self.settings["model"])

    @property
    def name(self) -> str:
        return self.marked(self.model)

    @property
    def title(self) -> str:
        """What a reader sees."""
        return self.given_name or self.name

    @property
    def revision(self) -> int:
        revision = self.settings.get("revision")
        return revision if isinstance(revision, int) else 1

    @property
    def outdated(self) -> bool:
        """The built-in method has been corrected since. A user's file of the same name has no revision."""
        built_in = self.source != "Mammoth" and ("revision" in self.settings or not self.settings.get("source_hash"))
        return built_in and self.revision < revisions.current(self.model)

    def marked(self, name: str, code: bool = True) -> str:
        """The name, with the row's origin and what tells its code from that of the method's other rows."""
        source_hash = str(self.settings.get("source_hash") or "")[:SHORT_HASH]
        newer = "revision" in self.rivals and self.revision > revisions.current(self.model)
        marks = [
            self.source,
            f"outdated revision {self.revision}" if self.outdated else f"revision {self.revision}" * newer,
            f"code {source_hash}" if code and source_hash and "source_hash" in self.rivals else "",
        ]
        return f"{name} ({', '.join(filter(None, marks))})" if any(marks) else name

    @property
    def joint(self) -> bool:
        return self.model == "joint" or bool(self.settings.get("joint"))

    @property
    def uneven(self) -> bool:
        """Its tasks have different numbers of classes."""
        return any(run.uneven for run in self.runs)

    @property
    def buffer_size(self) -> Hashable:
        return self.settings.get("buffer_size")

    @property
    def official(self) -> bool:
        return any(run.official for run in self.runs + self.missing)

    @property
    def hardware(self) -> str:
        return "; ".join(sorted({run.hardware for run in self.runs if run.hardware}))

    @cached_property
    def benchmark(self) -> Benchmark:
        return _benchmark(self.settings, self.data)

    @cached_property
    def defaults(self) -> Settings | None:
        """The method's presets, where its results record them."""
        return next((run.defaults for run in self.runs + self.missing if run.defaults), None)

    @cached_property
    def changed(self) -> Settings:
        """The settings that differ from the method's presets or come with another backbone, if presets are known."""
        presets = (self.defaults or self.settings).items()
        return {flag: value for flag, value in self.settings.items() if (flag, value) not in presets}

    def seeds(self) -> list["Group"]:
        """A row for each seed, finished or not."""
        return [
            replace(
                self,
                settings=self.settings | {"seed": run.seed},
                runs=[] if run.fault else [run],
                missing=[run] if run.fault else [],
            )
            for run in sorted(self.runs + self.missing, key=lambda run: order(run.seed))
        ]

    def by_seed(self, metric: str) -> dict[Hashable, float]:
        return {run.seed: value for run in self.runs if (value := run.values.get(metric)) is not None}

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(run.values.get(metric) for run in self.runs)


@dataclass
class Comparison:
    """The rows of one table."""

    benchmark: Benchmark
    title: str
    groups: list[Group]


def order(value: Any) -> tuple[int, Any]:
    """A sort key for settings of any type: nothing, then numbers, then lists, then text."""
    if value is None:
        return 0, 0
    if isinstance(value, int | float):
        return 1, value
    return (2, tuple(map(order, value))) if isinstance(value, tuple) else (3, str(value))


def _benchmark(settings: Settings, data: str = "") -> Benchmark:
    split = {flag: settings.get(flag) for flag in SPLIT_FLAGS}
    return Benchmark._make([*(settings.get(flag) or None for flag in BENCHMARK_FLAGS), data, *split.values()])


def _planned(settings: Settings) -> Benchmark:
    """The benchmark as far as it is known before a run has read its data."""
    return _benchmark(settings).without(["scenario"])


def _placed(run: Run, alike: list[Run]) -> Run:
    """A run that ended before it recorded its data joins the runs on its benchmark, and the row that it fits."""
    for other in alike:
        if run.settings.items() <= other.settings.items():
            return replace(run, settings=other.settings, data=other.data)
    return replace(run, data=alike[0].data) if alike else run


def _key(run: Run) -> Hashable:
    return run.source, run.data, frozenset(run.settings.items())


def _group(runs: list[Run]) -> Group:
    group = Group(runs[0].settings, runs[0].source, runs[0].data)
    kept: dict[Hashable, Run] = {}
    for run in sorted(runs, key=lambda run: (order(run.seed), bool(run.fault))):
        first = kept.setdefault(run.seed, run)
        if first is run:
            (group.missing if run.fault else group.runs).append(run)
        elif not run.fault and run.curve != first.curve:
            group.conflicts.append((first, run))
    return group


def with_later_flags(runs: Sequence[Run]) -> list[Run]:
    """Older results get the flags that newer results of their method have, so that equal runs have equal settings."""

    def kind(run: Run) -> Hashable:
        return run.source, *map(run.settings.get, ("model", "dataset", "backbone", *VERSION))

    known: dict[Hashable, Settings] = defaultdict(dict)
    for run in runs:
        known[kind(run)] |= {flag: value for flag, value in run.flag_defaults.items() if flag in run.settings}
    return [run.with_later_flags(known[kind(run)]) for run in runs]


def pool(runs: Iterable[Run]) -> list[Group]:
    """The rows. Of several runs with one seed, the first finished one counts."""
    pooled: dict[Hashable, list[Run]] = defaultdict(list)
    unplaced = []
    for run in with_later_flags(list(runs)):
        if run.fault and not run.data:
            unplaced.append(run)
        else:
            pooled[_key(run)].append(run)
    located = defaultdict(list)
    for first, *_ in pooled.values():
        if not first.source:
            located[_planned(first.settings)].append(first)
    for run in (_placed(run, located[_planned(run.settings)]) for run in unplaced):
        pooled[_key(run)].append(run)
    groups = [_group(members) for members in pooled.values()]
    versions = defaultdict(set)
    for group, entry in product(groups, VERSION):
        versions[group.model, group.source, entry].add(group.settings.get(entry))
    for group in groups:
        group.rivals = [entry for entry in VERSION if len(versions[group.model, group.source, entry]) > 1]
    return groups


def _host(benchmark: Benchmark, ours: Iterable[Benchmark]) -> Benchmark:
    """A log names neither protocol nor data, so its rows stand beside ours on the same dataset and tasks."""
    protocols = [benchmark.protocol] if benchmark.protocol else ["mammoth", "paper"]
    hosts = (own for name in protocols for own in ours if own._replace(data="") == benchmark._replace(protocol=name))
    return next(hosts, benchmark)


def describe(benchmark: Benchmark, dataset_name: Callable[[Any], str] = str) -> str:
    """In words, whatever parts the benchmark has."""
    sizes = benchmark.task_sizes if isinstance(benchmark.task_sizes, tuple) else ()
    parts = [
        benchmark.dataset and dataset_name(benchmark.dataset),
        benchmark.weight_dist,
        "Domain-IL" if benchmark.scenario == "domain-il" else benchmark.scenario,
        benchmark.protocol and f"{benchmark.protocol} protocol",
        benchmark.n_tasks and f"{benchmark.n_tasks} task{'' if benchmark.n_tasks == 1 else 's'}",
        sizes and f"{' + '.join(_repeated(size, len(list(same))) for size, same in groupby(sizes))} classes",
        benchmark.class_order and f"class order {_abridged(benchmark.class_order)}",
        benchmark.class_order_seed is not None and f"class order seed {benchmark.class_order_seed}",
        benchmark.task_order and f"task order {_abridged(benchmark.task_order)}",
        benchmark.validation and "validation split" + _percent(benchmark.validation),
        benchmark.stop_after and f"stopped after task {benchmark.stop_after}",
        benchmark.debug_mode and "smoke runs (debug_mode)",
        benchmark.data and f"data {benchmark.data}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _abridged(items: Any) -> str:
    """A long list ends in a checksum, which tells it from another that starts alike."""
    text = " ".join(map(str, items)) if isinstance(items, tuple) else str(items)
    return text if len(text) <= 30 else f"{text[:15].rpartition(' ')[0]} ... ({zlib.crc32(ascii(text).encode()):08x})"


def _repeated(size: Any, times: int) -> str:
    return f"{times} x {size}" if times > 1 else str(size)


def _title(benchmark: Benchmark, name_data: bool, official: bool) -> str:
    if official:
        return describe(benchmark if name_data else benchmark.without(["data"]))
    return describe(benchmark) + " (not the official set)" * bool(benchmark.data)


def _percent(validation: Any) -> str:
    return f" ({validation:g}%)" if type(validation) in (int, float) else ""


def _in_order(groups: list[Group]) -> list[Group]:
    """By buffer size and method; of a method's rows, those nearest to its presets come first."""
    fewest = {group.name: len(group.changed) for group in sorted(groups, key=lambda group: -len(group.changed))}

    def key(group: Group) -> Any:
        rest = [(flag, order(value)) for flag, value in sorted(group.settings.items())]
        return order(group.buffer_size), group.model, group.source, len(group.changed) > fewest[group.name], rest

    return sorted(groups, key=key)


def compare(runs: Iterable[Run]) -> list[Comparison]:
    """The tables: full runs first, then validation, shortened and smoke runs."""
    groups = pool(runs)
    official = {group.benchmark for group in groups if group.official}
    ours = sorted({g.benchmark for g in groups if not g.source}, key=lambda own: (own not in official, order(own)))
    tables: dict[Benchmark, list[Group]] = defaultdict(list)
    for group in groups:
        tables[_host(group.benchmark, ours) if group.source else group.benchmark].append(group)
    versions = defaultdict(set)
    for own in ours:
        versions[own.dataset].add(own.data)
    comparisons = []
    for key in sorted(tables, key=lambda key: order((key.debug_mode, key.stop_after, key.validation, key))):
        title = _title(key, len(versions[key.dataset]) > 1, key in official)
        comparisons.append(Comparison(key, title, _in_order(tables[key])))
    return comparisons
