"""Which settings tell the rows of a table apart, and which row each one is measured against."""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from utils.results.groups import BENCHMARK_FLAGS, SPLIT_FLAGS, Group
from utils.results.runs import VERSION, Settings

# Flags that mean the same for every method. Two methods' `alpha` have only the name in common.
SHARED = ("buffer_size", "backbone", "num_filters", "n_epochs", "batch_size", "lr")
IN_TITLE = frozenset({*BENCHMARK_FLAGS, "model"})
MAX_COLUMNS = 3
ABSENT = "unset"

T = TypeVar("T")
Values = tuple[Hashable, ...]


def shown(value: Hashable) -> str:
    """A setting as a table shows it; one value repeated for each stage stands once."""
    if isinstance(value, tuple):
        return ",".join(map(shown, value[:1] if len(value) > 2 and len(set(value)) == 1 else value)) or "none"
    if isinstance(value, int | float):
        return str(value + 0).removesuffix(".0")
    return "none" if value is None else str(value)


def has_value(value: Hashable, text: str) -> bool:
    """Whether a user's word means this value, as `1e-3` means 0.001 and `er-ace` means er_ace."""
    word = {"true": "1", "false": "0"}.get(text.lower(), text)
    with suppress(ValueError):
        if float(word) == float(shown(value)):
            return True
    return word.lower().replace("-", "_") == shown(value).lower().replace("-", "_")


def phrase(settings: Settings) -> str:
    return " ".join(f"{flag}={shown(value)}" for flag, value in settings.items())


def varying(groups: Sequence[Group]) -> list[str]:
    """The flags on which these rows do not all agree, counting a flag that only some have."""
    first = groups[0].settings.items()
    return sorted({flag for group in groups for flag, _ in group.settings.items() ^ first} - IN_TITLE)


def _differs(flag: str, groups: Iterable[Group]) -> bool:
    return len({group.settings[flag] for group in groups if flag in group.settings}) > 1


class Contrasts:
    """The settings that a table shows.

    `keys` get a column each and `folded` share one; together with the method's name they identify a row.
    `context` differ between methods. `changed` is what else departs from a row's presets, and `common` what does
    so alike in every row that has the flag.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        families = defaultdict(list)
        for group in groups:  # presets follow the buffer size, which is a column of its own
            families[group.title, None if group.source else group.buffer_size].append(group)
        self.own: dict[Group, Settings] = {}
        departures: dict[Group, Settings] = {}
        for family in families.values():
            flags = [flag for flag in varying(family) if flag not in ("buffer_size", *VERSION)]
            usual = next((group.defaults for group in family if group.defaults), {})
            for group in family:
                held = [flag for flag in flags if flag in group.settings or "backbone" not in group.changed]
                self.own[group] = own = {flag: group.settings.get(flag, ABSENT) for flag in held}
                departures[group] = {flag: value for flag, value in own.items() if usual.get(flag, ABSENT) != value}
        within = sorted({flag for own in self.own.values() for flag in own})
        self.folded = departures if len(within) > MAX_COLUMNS else {}
        self.buffers = _differs("buffer_size", groups)
        self.keys = ["buffer_size"] * self.buffers + ([] if self.folded else within)
        self.context = [flag for flag in SHARED if flag not in self.keys and _differs(flag, groups)]

        told = {*IN_TITLE, *SPLIT_FLAGS, *VERSION, *self.keys, *self.context}
        flags = sorted({flag for group in groups for flag in group.changed} - told)
        alike = [flag for flag in flags if not _differs(flag, groups)]
        self.common = {flag: group.changed[flag] for flag in alike for group in groups if flag in group.changed}
        told.update(alike)
        self.changed = {
            group: {f: v for f, v in group.changed.items() if f not in told and f not in self.folded.get(group, ())}
            for group in groups
        }

    def label(self, group: Group) -> str:
        """A name for the row that no other row of the table has."""
        buffer = f"buffer {shown(group.buffer_size)}" if self.buffers and "buffer_size" in group.settings else ""
        return ", ".join(filter(None, [group.title, buffer, phrase((self.folded or self.own)[group])]))


def _least(things: list[T], score: Callable[[T], int]) -> list[T]:
    scores = list(map(score, things))
    lowest = min(scores, default=0)
    return [thing for thing, own in zip(things, scores, strict=True) if own == lowest]


class Baselines:
    """Finds, among the rows of the baseline method, the one that a row is compared with."""

    def __init__(self, model: str, groups: Sequence[Group]) -> None:
        self.model = model
        self.rows = [group for group in groups if group.model == model and group.runs]
        self.rows = _least(self.rows, lambda row: row.outdated and not row.source)
        self.flags = varying(self.rows) if self.rows else []
        self.candidates = cache(self._candidates)

    def _candidates(self, source: str, size: Hashable, flags: tuple[str, ...]) -> dict[Values, list[Group]]:
        """The rows to choose from, by their values of `flags`; of those that agree, the nearest to their presets."""
        agreeing = defaultdict(list)
        for row in self.rows:  # seeds pair only within one codebase
            if row.source == source and (size is None or row.buffer_size in (size, None)):
                agreeing[tuple(map(row.settings.get, flags))].append(row)
        return {values: _least(rows, lambda row: len(row.changed)) for values, rows in agreeing.items()}

    def fitting(self, group: Group) -> list[Group]:
        """Those with the row's buffer that agree most with it, and then with their own presets."""
        flags = () if group.model == self.model else tuple(flag for flag in self.flags if flag in group.settings)
        candidates, own = self.candidates(group.source, group.buffer_size, flags), tuple(map(group.settings.get, flags))
        if own in candidates:
            return candidates[own]
        closest = _least(list(candidates), lambda values: sum(map(operator.ne, values, own)))
        return _least([row for values in closest for row in candidates[values]], lambda row: len(row.changed))

    def nearest(self, group: Group) -> Group | None:
        """The row's baseline, unless none fits or several fit equally."""
        rows = self.fitting(group)
        return rows[0] if len(rows) == 1 else None
