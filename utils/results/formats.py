"""Tables as terminal text and Markdown. Whatever a name contains, it stays text."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from itertools import islice

from tabulate import tabulate

from utils.results.latex import LATEX_CHARACTERS, LATEX_ROWS, LATEX_START, LATEX_WIDTH, as_latex
from utils.results.tables import LEGEND, UNREAD, Column, Table, headings, printable, shared_legend

__all__ = [
    "LATEX_CHARACTERS",
    "LATEX_ROWS",
    "LATEX_START",
    "LATEX_WIDTH",
    "LEGEND",
    "as_latex",
    "as_markdown",
    "as_text",
]
GAP = "  "


def _grid(columns: Sequence[Column], style: str) -> str:
    return tabulate(
        list(zip(*(column.cells for column in columns), strict=True)),
        [column.header for column in columns],
        tablefmt=style,
        colalign=["right" if column.numeric else "left" for column in columns],
        disable_numparse=True,
    )


def _marked(column: Column, pattern: str) -> Column:
    return column._replace(cells=[pattern.format(c) if row in column.best else c for row, c in enumerate(column.cells)])


def _text_panel(columns: Sequence[Column], breaks: frozenset[int]) -> str:
    """A heading is centred over the columns that it spans, whose headers are padded to make room for it."""
    columns, lines = [_marked(column, "*{}") for column in columns], headings(columns)
    for spans in lines:
        needs = [-(-len(text) // count) for text, count in spans for _ in range(count)]
        columns = [one._replace(header=one.header.rjust(need)) for one, need in zip(columns, needs, strict=True)]
    header, rule, *rows = _grid(columns, "simple").split("\n")
    above = []
    for spans in lines:
        dashes = iter(rule.split())
        widths = [(text, len(GAP.join(islice(dashes, count)))) for text, count in spans]
        above.append(GAP.join(f" {text} ".center(width, "-") if text else " " * width for text, width in widths))
    return "\n".join([*above, header, rule, *(f"\n{row}" if at in breaks else row for at, row in enumerate(rows))])


def as_text(tables: Sequence[Table], problems: Sequence[str]) -> str:
    """Tables cut into panels that fit the terminal, or 120 characters where there is none."""
    width = shutil.get_terminal_size((120, 24)).columns
    wrap = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False).fill
    parts = []
    for table in tables:
        title = table.caption or table.title
        parts.append(f"{wrap(title)}\n{'=' * min(len(title), width)}")
        parts += [_text_panel(panel, table.breaks) for panel in table.panels(width)]
        parts.append("\n".join(map(wrap, table.small_print("A star"))))
    parts += [wrap(shared_legend(tables)), "\n".join(f"{UNREAD}: {printable(problem)}" for problem in problems)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown(text: str) -> str:
    """An underscore inside a word starts no emphasis, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", text)


def _bullet(text: str) -> str:
    """A list item that cannot start a list of its own."""
    return "- " + re.sub(r"^(\d+(?=[.)])|(?=[-+=]))", r"\1\\", _markdown(text.lstrip()))


def _markdown_column(column: Column) -> Column:
    """Markdown has one line of headers, so each also names the headings above it."""
    header = _markdown(", ".join([*column.above, column.header]))
    return _marked(column._replace(header=header, cells=list(map(_markdown, column.cells))), "**{}**")


def as_markdown(tables: Sequence[Table], problems: Sequence[str]) -> str:
    parts = []
    for table in tables:
        parts.append(f"### {_markdown(table.caption or table.title)}")
        parts.append(_grid(list(map(_markdown_column, table.columns)), "pipe"))
        parts.append("\n".join(map(_bullet, table.small_print())))
    parts += [shared_legend(tables), "\n".join(_bullet(f"{UNREAD}: {printable(problem)}") for problem in problems)]
    return "\n\n".join(filter(None, parts)) + "\n"
