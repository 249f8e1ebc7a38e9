"""What a sweep asks for, as text: entries that give each flag its values, and how typed flags narrow them."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from utils.errors import Refusal
from utils.registry import name_key

AXES = ("model", "dataset", "buffer_size", "seed")  # these take several values without --grid
NARROWING = ("model", "dataset", "buffer_size")
MAX_RUNS = 10_000

Value = str | tuple[str, ...] | None  # one word; none or several, as for --lr_steps; or the flag left out
Entry = dict[str, list[Value]]  # stands for every combination of its flags' values


@dataclass
class Grid:
    """The `entries` to run. They come from a file's (`written`, in `source`) and the `typed` flags."""

    entries: list[Entry]
    typed: Entry
    written: list[Entry]
    source: str


def flag_name(text: str) -> str:
    return text.lstrip("-").replace("-", "_")


def values_of(name: str, words: Sequence[str]) -> list[Value]:
    """The words after a flag: several values of an axis, or one value of any other flag."""
    if name not in AXES:
        return [words[0] if len(words) == 1 else tuple(words)]
    if not (values := " ".join(words).replace(",", " ").split()):
        raise Refusal(f"--{name} needs at least one value")
    return list(dict.fromkeys(values))


def parse_flags(flags: Mapping[str, Sequence[str]]) -> Entry:
    return {name: values_of(name, words) for name, words in flags.items()}


def with_grid(entry: Entry, grid: Iterable[tuple[str, Sequence[Value]]]) -> Entry:
    """The entry with more flags, none of which it may have already."""
    entry = dict(entry)
    for name, values in grid:
        if name in entry:
            raise Refusal(f"{name} is given twice: name all its values in one place")
        entry[name] = list(dict.fromkeys(values))
    return entry


def parse_grid(words: Sequence[str], typed: Entry) -> Entry:
    """The typed flags and those of `--grid`. A word without `=` goes on from the last: `lr_steps=35 45,20 30`."""
    terms: list[list[str]] = []
    for word in words:
        if "=" in word:
            terms.append(word.split("=", 1))
        elif terms:
            terms[-1][1] += f" {word}"
        else:
            raise Refusal(f"--grid takes NAME=A,B,C, as in --grid lr=0.03,0.1, not {word!r}")
    return with_grid(typed, ((flag_name(name), [item.strip() for item in text.split(",")]) for name, text in terms))


def narrowed(written: Sequence[Entry], typed: Entry) -> list[Entry]:
    """Typed flags replace the entries'. But a method, dataset or buffer size that the file has stays in its entries."""

    def keys(entry: Entry, name: str) -> set[str]:
        return {name_key(str(value)) for value in entry.get(name, ())}

    entries = [entry | typed for entry in written]
    _refuse_too_many([typed])
    for name in typed.keys() & NARROWING:
        anywhere = set().union(*(keys(entry, name) for entry in written))
        for entry, original in zip(entries, written, strict=True):
            elsewhere = anywhere - keys(original, name) if name in original else set()
            entry[name] = [value for value in typed[name] if name_key(str(value)) not in elsewhere]
    entries = [entry for entry in entries if _size(entry)]
    _refuse_too_many(entries)
    return entries


def _size(entry: Entry) -> int:
    return math.prod(map(len, entry.values()))


def _refuse_too_many(entries: Sequence[Entry]) -> None:
    if sum(map(_size, entries)) > MAX_RUNS:
        factors = (f"{len(values)} {name}" for name, values in max(entries, key=_size).items() if len(values) > 1)
        largest = textwrap.shorten(" × ".join(factors), 200) or f"{len(entries)} entries"
        raise Refusal(f"a sweep has at most {MAX_RUNS:,} runs, and this has more ({largest}): narrow or split it")


def combinations(entry: Entry) -> Iterator[dict[str, Value]]:
    """One value for each flag, in every way; the axes change most slowly."""
    names = sorted(entry, key=lambda name: AXES.index(name) if name in AXES else len(AXES))
    for values in itertools.product(*(entry[name] for name in names)):
        yield {name: value for name, value in zip(names, values, strict=True) if value is not None}
