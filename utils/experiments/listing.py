"""`main.py list`: the methods, datasets and backbones. A method's entry is its docstring and its flags."""

import argparse
import inspect
import re
import textwrap
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from utils.errors import Refusal
from utils.experiments.run_parser import RunParser
from utils.parser import Parser

MARKDOWN_HEAD = """# Methods

`python main.py list` prints this page, and `python main.py list --format md` writes it from the methods' files.
The values below are the flags' own defaults. Presets in `models/config/` replace them for each benchmark; a run prints
which it uses and whether they are published or our choice, and `--dry_run` stops there.
"""


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    paragraphs: list[str]  # each on one line; a bullet is a paragraph that starts with "- "
    flags: list[tuple[str, str, str]]  # name, default, help


def run(argv: list[str]) -> int:
    parser = Parser(prog="main.py list", description="Describe the methods, datasets and backbones.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help="only these methods")
    parser.add_argument("--format", choices=["text", "md"], default="text", help="md gives docs/methods.md")
    parser.add_argument("--models_dir", metavar="DIR", help="also describe the files in this folder")
    args = parser.parse(argv)

    from utils.engine.foreign import catalogue

    entries = []
    for name in args.models or catalogue.names("model", args.models_dir):
        try:
            found = catalogue.load("model", name, args.models_dir)
            with found.explained():
                entries.append(_entry(found.entry))
        except Refusal as refusal:
            if args.models:
                raise
            entries.append(Entry(name, f"cannot be used: {refusal}", [], []))
    if args.format == "md":
        print("\n".join([MARKDOWN_HEAD, *map(_markdown, entries)]), end="")
        return 0
    print("Methods (--model)\n", *map(_text, entries), sep="\n")
    for kind in () if args.models else ("dataset", "backbone"):
        rows = []
        for name in catalogue.names(kind, args.models_dir):
            try:
                rows.append((name, _paragraphs(catalogue.load(kind, name, args.models_dir).entry)[0]))
            except Refusal as refusal:
                rows.append((name, f"cannot be used: {refusal}"))
        print(f"{kind.title()}s (--{kind})", textwrap.indent(tabulate(rows, tablefmt="plain"), "    "), "", sep="\n")
    return 0


def _paragraphs(thing: Any) -> list[str]:
    return [
        " ".join(part.split()) for part in re.split(r"\n\n|\n(?=- |[A-Z]\w+:)", inspect.cleandoc(thing.__doc__ or ""))
    ]


def _entry(model: Any) -> Entry:
    parser = RunParser()
    shared = set(parser.flags().values())
    model.get_parser(parser)
    own = [action for action in dict.fromkeys(parser.flags().values()) if action not in shared]
    title, *paragraphs = _paragraphs(model)
    if "general-continual" not in model.COMPATIBILITY:
        paragraphs.insert(0, "Needs disjoint tasks, so it is refused on gcil-cifar100.")
    return Entry(model.NAME, title, paragraphs, [_flag(action) for action in own])


def _flag(action: argparse.Action) -> tuple[str, str, str]:
    values = action.default if isinstance(action.default, list) else [action.default]
    default = " ".join(str(int(value) if isinstance(value, bool) else value) for value in values if value is not None)
    choices = f" ({', '.join(map(str, action.choices))})" if action.choices else ""
    return action.option_strings[0], default, (action.help or "").replace("%%", "%") + choices


def _text(entry: Entry) -> str:
    flags = [f"{f'{name} {default}':<30} {meaning}" for name, default, meaning in entry.flags]
    lines = [
        textwrap.fill(line, 118, initial_indent="    ", subsequent_indent="      ") for line in entry.paragraphs + flags
    ]
    return "\n".join([f"{entry.name}: {entry.title}", *lines, ""])


def _markdown(entry: Entry) -> str:
    parts = [f"## {entry.name}\n\n{entry.title}"]
    for paragraph in entry.paragraphs:
        text = re.sub(r"`([^`]*)`|(?<!\w)(--\w+)", r"`\1\2`", paragraph)  # flags become code, unless they are in code
        text = re.sub(r"^([A-Z]\w+):", r"**\1.**", text)
        bullet = text.startswith("- ")
        gap = "" if bullet and parts[-1].lstrip().startswith("- ") else "\n"
        parts.append(gap + textwrap.fill(text, 120, subsequent_indent="  " * bullet, break_on_hyphens=False))
    if entry.flags:
        parts.append("\n| Flag | Default | Meaning |\n|---|---|---|")
        parts += [f"| `{name}` | {default} | {meaning.replace('|', '/')} |" for name, default, meaning in entry.flags]
    return "\n".join(parts) + "\n"
