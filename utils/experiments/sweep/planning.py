"""From a grid to checked runs, each with a command line of its own. No data is read."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from datasets import DATASETS
from utils.errors import Refusal
from utils.experiments.configuration import Layers, resolve
from utils.experiments.run_parser import RunParser
from utils.experiments.sweep.grid import Entry, Grid, Value, combinations
from utils.experiments.sweep.options import refuse_unknown
from utils.experiments.sweep.progress import Warnings
from utils.experiments.sweep.runs import Run, Setting
from utils.parser import Parser, Repeatable

PARSER_FLAGS = ("model", "dataset", "backbone", "protocol", "config", "models_dir")  # they decide which flags a run has


def phrase(values: Mapping[str, Value]) -> str:
    """Flags as a run's name shows them."""
    texts = {name: value if isinstance(value, str) else " ".join(value or ()) for name, value in values.items()}
    return " ".join(f"{name}={','.join(text.split()) or 'none'}" for name, text in texts.items())


def dataset_flags(args: Namespace) -> dict[str, Any]:
    """The values of the flags that the run's dataset declares."""
    parser = Parser(add_help=False)
    DATASETS.get(args.dataset).get_parser(parser)
    return {action.dest: getattr(args, action.dest) for action in parser.flags().values()}


def plan_settings(grid: Grid, warnings: Warnings) -> list[Setting]:
    """Every setting of the sweep, each with only the flags that its method has."""
    parsers = _Parsers()
    _refuse_unknown_flags(grid, parsers, warnings)
    differing = {
        name
        for name in {name for entry in grid.entries for name in entry} - {"model", "dataset"}
        if len({value for entry in grid.entries for value in entry.get(name, [None])}) > 1
    }
    settings: dict[tuple[int, tuple[str, ...]], Setting] = {}
    for number, entry in enumerate(grid.entries):
        for values in combinations(entry | {"seed": [None]}):
            parser = parsers.of(values)
            flags = parser.flags()
            values = {name: value for name, value in values.items() if f"--{name}" in flags}
            words = [word for name, value in values.items() for word in _words(parser, name, value)]
            if (key := (number, tuple(words))) not in settings:
                label = phrase({name: value for name, value in values.items() if name in differing})
                runs = list(_runs(parser, words, entry.get("seed", [None]), label))
                varied = {name: value for name, value in values.items() if len(entry[name]) > 1}
                settings[key] = Setting(number, varied, runs)
                warnings.show(runs[0].plan.notices)
    return list(settings.values())


def _words(parser: RunParser, name: str, value: Value) -> list[str]:
    if not isinstance(value, tuple):
        return parser.words({name: value})
    if isinstance(parser.flags()[f"--{name}"], Repeatable):
        return parser.words({name: list(value)})
    if value and parser.flags()[f"--{name}"].nargs in (None, "?", 0):
        raise Refusal(f"--{name} takes one value; to try several, use --grid {name}={','.join(value)} or `grid:`")
    return [f"--{name}", *value]


def _runs(parser: RunParser, words: list[str], seeds: Iterable[Value], label: str) -> Iterator[Run]:
    """The seeds of a setting are resolved once, as nothing else depends on them."""
    try:
        plan = resolve(words)
    except Refusal as refusal:
        raise Refusal(f"{refusal} (in {' '.join(filter(None, [*words[:2], label]))})") from None
    for seed in seeds:
        own = [] if seed is None else _words(parser, "seed", seed)
        args = Namespace(**vars(plan.args) | parser.given(own)[0])
        name = " ".join(filter(None, [args.model, args.dataset, label, f"seed={args.seed}"]))
        yield Run(name, words + own, dataclasses.replace(plan, args=args))


class _Parsers:
    """The parser for each method, dataset and backbone."""

    def __init__(self) -> None:
        self._common = RunParser()
        self._known: dict[tuple[str, ...], RunParser] = {}

    def of(self, values: Mapping[str, Value]) -> RunParser:
        names = [name for name in PARSER_FLAGS if name in values]
        words = tuple(word for name in names for word in _words(self._common, name, values[name]))
        if words not in self._known:
            self._known[words] = Layers(words).parser
        return self._known[words]

    def flags(self, entries: Iterable[Entry]) -> set[str]:
        """The flags that any run of these entries has."""
        selectors = ({name: entry[name] for name in PARSER_FLAGS if name in entry} for entry in entries)
        return {flag[2:] for entry in selectors for values in combinations(entry) for flag in self.of(values).flags()}


def _refuse_unknown_flags(grid: Grid, parsers: _Parsers, warnings: Warnings) -> None:
    known = parsers.flags(grid.entries)
    for name in grid.typed:
        if name == "buffer_size" and name not in known:
            warnings.show(["--buffer_size is ignored: no method in this sweep has a buffer"])
        elif name not in known:
            refuse_unknown(name, known, "")
    if written := {name for entry in grid.entries for name in entry} - known - {"buffer_size"}:
        known |= parsers.flags(grid.typed | entry for entry in grid.written)  # the methods that were narrowed away
        for name in sorted(written - known):
            refuse_unknown(name, known, f"{grid.source}: ")
