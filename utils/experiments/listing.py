"""`main.py list`: the methods, datasets and backbones. An entry is the thing's docstring and its flags."""

import argparse
import inspect
import re
import shutil
import textwrap
from dataclasses import dataclass
from typing import Any

from utils.errors import Refusal, suggestion
from utils.experiments.command_parser import command_parser
from utils.experiments.run_parser import RunParser
from utils.registry import name_key
from utils.results.naming import method_id

KINDS = {"model": "Methods", "dataset": "Datasets", "backbone": "Backbones"}
NEEDS = {
    "general-continual": "Needs tasks with disjoint classes, so it does not run on gcil-cifar100.",
    "domain-il": "Needs new classes in each task, so it does not run on Domain-IL benchmarks.",
}
DESCRIPTION = """\
Name the methods, datasets and backbones, or describe some of them in full.

Examples:
  python main.py list                      one line for each
  python main.py list sarl derpp           these methods: their cost, how they were verified, and their flags
  python main.py list seq-folder resnet18"""
MARKDOWN_HEAD = """# Methods

`python main.py list sarl` prints one entry of this page, and `python main.py list --format md` writes the page from the
methods' files. The values below are the flags' own defaults. Presets in `models/config/` replace them for each
benchmark. A run prints the presets that it uses, and whether they are published. `--dry_run` prints every setting.
"""


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    paragraphs: list[str]  # each on one line; a bullet is a paragraph that starts with "- "
    flags: list[tuple[str, str, str]]  # name, default, help


def run(argv: list[str]) -> int:
    parser = command_parser("list", DESCRIPTION)
    parser.add_argument("models", nargs="*", metavar="NAME", help="describe these methods, datasets or backbones")
    parser.add_argument("--format", choices=["text", "md"], default="text", help="md describes all methods in Markdown")
    parser.add_argument("--models_dir", action="append", metavar="DIR", help="include your own files in this folder")
    args = parser.parse(argv)

    from utils.compat import catalogue

    folders = args.models_dir
    known = {kind: catalogue.names(kind, folders) for kind in KINDS}
    if args.models:
        entries = [_load(*_identify(word, known), folders) for word in args.models]
    elif args.format == "md":
        entries = [_attempt("model", name, folders) for name in known["model"]]
    else:
        for kind, names in known.items():
            print(f"{KINDS[kind]} (--{kind})", *_lines([_attempt(kind, name, folders) for name in names]), "", sep="\n")
        print("`list NAME`, as in `list sarl`, describes one of them and its flags.")
        return 0
    print("\n".join([MARKDOWN_HEAD, *map(_markdown, entries)] if args.format == "md" else map(_text, entries)), end="")
    return 0


def _identify(word: str, known: dict[str, list[str]]) -> tuple[str, str]:
    """The kind and name of what a word means. A method's published name will do."""
    for key in (name_key(word), name_key(method_id(word))):
        for kind, names in known.items():
            for name in (name for name in names if name_key(name) == key):
                return kind, name
    hint = suggestion(word, [name for names in known.values() for name in names])
    raise Refusal(f"{word!r} is no method, dataset or backbone: {hint}")


def _load(kind: str, name: str, folders: Any) -> Entry:
    from utils.compat import catalogue

    found = catalogue.load(kind, name, folders)
    with found.explained():
        return _entry(kind, name, found.entry)


def _attempt(kind: str, name: str, folders: Any) -> Entry:
    try:
        return _load(kind, name, folders)
    except Refusal as refusal:
        return Entry(name, f"cannot be used: {refusal}", [], [])


def _lines(entries: list[Entry]) -> list[str]:
    """Each name with the first sentence of its description, or the whole reason why it cannot be used."""
    indent, lines = max(len(entry.name) for entry in entries) + 4, []
    for entry in entries:
        usable = not entry.title.startswith("cannot be used")
        title = re.split(r"(?<!al\.)(?<=\.) (?=[A-Z])", entry.title)[0] if usable else entry.title
        start = f"  {entry.name}".ljust(indent)
        if usable and "\n" in _filled(title, start, indent):
            title = re.sub(r" \([^()]*\d{4}\)", "", title)  # `list NAME` has the citation
        lines.append(_filled(title, start, indent) or f"  {entry.name}")
    return lines


def _filled(text: str, start: str, indent: int) -> str:
    width = min(max(shutil.get_terminal_size((120, 24)).columns, 60), 120) - 2
    return textwrap.fill(text, width, initial_indent=start, subsequent_indent=" " * indent, break_on_hyphens=False)


def _paragraphs(thing: Any) -> list[str]:
    return [
        " ".join(part.split()) for part in re.split(r"\n\n|\n(?=- |[A-Z]\w+:)", inspect.cleandoc(thing.__doc__ or ""))
    ]


def _entry(kind: str, name: str, thing: Any) -> Entry:
    from backbone import backbone_options

    parser = RunParser()
    shared = set(parser.flags().values())
    if kind == "backbone":
        parser.add_parameters(thing, backbone_options(name))
    else:
        thing.get_parser(parser)
    own = [action for action in dict.fromkeys(parser.flags().values()) if action not in shared]
    title, *paragraphs = _paragraphs(thing)
    if kind == "backbone":  # the rest of its docstring is the help of its flags
        paragraphs = [paragraph for paragraph in paragraphs if not re.match(r"\w+:", paragraph)]
    needs = [need for setting, need in NEEDS.items() if kind == "model" and setting not in thing.COMPATIBILITY]
    return Entry(name, title, needs + paragraphs, [_flag(action) for action in own])


def _flag(action: argparse.Action) -> tuple[str, str, str]:
    values = action.default if isinstance(action.default, list) else [action.default]
    default = " ".join(str(int(value) if isinstance(value, bool) else value) for value in values if value is not None)
    choices = f" ({', '.join(map(str, action.choices))})" if action.choices else ""
    return action.option_strings[0], default, (action.help or "").replace("%%", "%") + choices


def _text(entry: Entry) -> str:
    lines = [_filled(f"{entry.name}: {entry.title}", "", 2)]
    lines += [_filled(paragraph, "    ", 6) for paragraph in entry.paragraphs]
    lines += ["  Flags, with their defaults before presets:"] * bool(entry.flags)
    lines += [_filled(meaning or "-", f"    {f'{name} {default}':<30} ", 35) for name, default, meaning in entry.flags]
    return "\n".join([*lines, ""])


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
