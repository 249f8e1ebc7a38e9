"""The flags that decide a benchmark's tasks: how many classes each has, and the order of the classes and the tasks."""

import re
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datasets.utils.files import reading, some, text_lines
from utils.args import feature
from utils.errors import Refusal, suggestion

SIZE_FLAGS = ("task_sizes", "init_cls", "increment")
ORDER_FLAGS = ("class_order", "class_order_seed")
MAX_FILE_BYTES = 2**20
SEPARATORS = re.compile(r"[,;\t]")
WRAPPING = " \xa0\"'“”‘’[]()"


def given(args: Namespace, flags: Sequence[str]) -> list[str]:
    """Those of the flags that are set."""
    return [flag for flag in flags if feature(args, flag) is not None]


def even_sizes(n_classes: int, n_tasks: int) -> list[int]:
    """Classes per task. If they do not divide, the first tasks have one more."""
    return [len(group) for group in np.array_split(range(n_classes), n_tasks)]


def task_sizes(args: Namespace, n_classes: int) -> list[int]:
    """The classes per task that --task_sizes, or --init_cls and --increment, ask for."""
    if sizes := feature(args, "task_sizes"):
        if given(args, ("init_cls", "increment")):
            raise Refusal("give either --task_sizes or --init_cls with --increment, not both")
        if sum(sizes) != n_classes:
            raise Refusal(
                f"--task_sizes add up to {sum(sizes)}, but {args.dataset} has {n_classes} classes; "
                "list sizes for them all, and use --stop_after to train on fewer"
            )
        return list(sizes)
    if not feature(args, "increment"):
        raise Refusal("--init_cls needs --increment, the number of classes in each later task")
    flag = "init_cls" if feature(args, "init_cls") else "increment"
    if (first := getattr(args, flag)) > n_classes:
        raise Refusal(f"--{flag} {first} is more than the {n_classes} classes of {args.dataset}")
    return np.diff([0, *range(first, n_classes, args.increment), n_classes]).tolist()


def class_order(args: Namespace, names: Sequence[str]) -> list[int]:
    """The original labels, in the order in which the classes are learned."""
    if feature(args, "class_order"):
        return read_order("class", args.class_order, names)
    if feature(args, "class_order_seed") is not None:  # as in PyCIL, class permutation[i] gets the label i
        return np.random.RandomState(args.class_order_seed).permutation(len(names)).tolist()
    if args.permute_classes:  # as in Mammoth, class c gets the label permutation[c]
        return np.random.RandomState(args.seed).permutation(len(names)).argsort().tolist()
    return list(range(len(names)))


def settle(
    args: Namespace, typed: Collection[str], class_names: Callable[[], Sequence[str]], even_by_default: bool
) -> Iterator[str]:
    """Check the flags for classes and give them one spelling, so that equal scenarios get one id. Yields notices."""
    if len(given(args, ORDER_FLAGS)) > 1:
        raise Refusal("give either --class_order or --class_order_seed, not both")
    if args.permute_classes and (orders := given(args, (*ORDER_FLAGS, "task_order"))):
        args.permute_classes = False
        yield f"--permute_classes is ignored, as --{orders[0]} is given"
    names = class_names() if given(args, (*SIZE_FLAGS, "class_order")) else []
    if given(args, ["class_order"]):
        args.class_order = settled_order("class", args.class_order, names)
    if flags := given(args, SIZE_FLAGS):
        if "task_sizes" in getattr(args, "own_flags", ()):
            raise Refusal(f"--{flags[0]} cannot be used, as the method or the dataset has a --task_sizes of its own")
        sizes = task_sizes(args, len(names))
        if "n_tasks" in typed and args.n_tasks != len(sizes):
            raise Refusal(
                f"--{flags[0]} makes {len(sizes)} tasks, but --n_tasks is {args.n_tasks}: leave --n_tasks out"
            )
        vars(args).update(dict.fromkeys(flags), n_tasks=len(sizes))
        args.task_sizes = None if even_by_default and sizes == even_sizes(len(names), len(sizes)) else sizes


def settled_order(kind: str, words: Sequence[Any], names: Sequence[str]) -> list[Any] | None:
    """An order as a run's settings keep it: None for the natural one, else numbers, or names if those are numerals."""
    order = read_order(kind, words, names)
    if order == sorted(order):
        return None
    return [names[number] for number in order] if set(names) == set(map(str, order)) else order


def read_order(kind: str, words: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Every class, or every task, once: by name, by number from 0, in ranges such as 5-9, or in a file of these."""
    where, lines = f"--{kind}_order", [str(word) for word in words]
    number_of = _Numbers(names)
    path = Path(" ".join(lines)).expanduser()
    if not any(map(number_of.find, number_of.cells(lines))) and (path.suffix or len(lines) == 1):
        where, lines = f"{where} {path}", _lines_of(path, where, kind)
        while len(lines) > 1 and not any(map(number_of.find, number_of.cells(lines[:1]))):  # a title or a header
            del lines[0]
        lines = list(map(number_of.without_label, lines))
    cells = list(number_of.cells(lines))
    by_number = all(map(number_of.number, cells)) and not all(map(number_of.name, cells))  # names may be numerals
    order = []
    for cell in cells:
        if not (found := number_of.number(cell) if by_number else number_of.find(cell)):
            hint = suggestion(cell, names)
            hint = hint if hint.startswith("did you") else f"use names, or numbers from 0 to {len(names) - 1}"
            raise Refusal(f"{where}: there is no {kind} {cell[:80]!r}; {hint}")
        order += found
    counts = Counter(order)
    if repeated := [names[number] for number, count in counts.items() if count > 1]:
        raise Refusal(f"{where} has {kind} {repeated[0]!r} more than once; list each {kind} once")
    if absent := [name for number, name in enumerate(names) if number not in counts]:
        raise Refusal(f"{where} lacks {some(absent)}; list every {kind}, and use --stop_after to train on fewer")
    return order


def _lines_of(path: Path, where: str, kind: str) -> list[str]:
    """Without comments, YAML's dashes and a leading `order:` or `order =` before a list."""
    with reading(path, "a list", "save it as UTF-8 text"):
        if not path.is_file():
            raise Refusal(f"{where} {path} is neither a file nor a list of every {kind}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"{where} {path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        lines = text_lines(path.read_bytes(), path)
    return [re.sub(r"(^|\s)#.*|^- |^\w+ ?[:=] ?(?=\[)", "", line) for line in lines]


class _Numbers:
    """What a word of an order stands for: a list of numbers, which is empty if the word is unknown."""

    def __init__(self, names: Sequence[str]) -> None:
        self.count, spellings = len(names), Counter(map(self._loose, names))
        self.exact = {name: [number] for number, name in enumerate(names)}
        self.loose = {self._loose(name): one for name, one in self.exact.items() if spellings[self._loose(name)] == 1}

    @staticmethod
    def _loose(name: str) -> str:
        return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold())

    def name(self, cell: str) -> list[int]:
        return self.exact.get(cell) or self.loose.get(self._loose(cell), [])

    def number(self, cell: str) -> list[int]:
        """`7` or `7.0`; the range `5-9`; or Mammoth's list `3-0-2-1`."""
        if not re.fullmatch(r"\d{1,9}(\.0*|(-\d{1,9})*)", cell):
            return []
        numbers = [int(part) for part in cell.partition(".")[0].split("-")]
        if max(numbers) >= self.count:
            return []
        step = 1 if numbers[0] <= numbers[-1] else -1
        return list(range(numbers[0], numbers[1] + step, step)) if len(numbers) == 2 else numbers

    def find(self, cell: str) -> list[int]:
        return self.name(cell) or self.number(cell)

    def without_label(self, line: str) -> str:
        """Of a table's row that gives both a label and its name, the name."""
        match list(self.cells([line])):
            case [first, second] if first != second and self.find(first) == self.find(second) != []:
                return first if self.name(first) else second
        return line

    def cells(self, lines: Sequence[str]) -> Iterator[str]:
        """Lines are cut at commas, semicolons and tabs, and then at spaces, but a name stays whole."""
        for line in lines:
            for part in [line] if self.name(line) else SEPARATORS.split(line):
                whole = next(filter(self.name, (part.strip(), part.strip(WRAPPING))), None)
                yield from [whole] if whole else filter(None, (word.strip(WRAPPING) for word in part.split()))
