"""Tables as terminal text, Markdown and LaTeX. Whatever a name contains, it stays text."""

import re
import shutil
import textwrap
import unicodedata
from collections.abc import Callable, Sequence

from tabulate import tabulate

from utils.results.tables import Column, Table, printable

LEGEND = "Mean ± sample standard deviation over n seeds; accuracies in percent; n/a is undefined."
UNREAD = "Not read"

LATEX_WIDTH = 125
LATEX_ROWS = 40
LATEX_CHARACTERS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # these mean something after \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
}
LATEX_START = r"""% Compile this as it is, or \input it after loading booktabs, graphicx and [T1]{fontenc}.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\reportstart{}\def\reportend{}
\else
  \def\reportstart{\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}%
    \usepackage[margin=2cm]{geometry}\begin{document}}\def\reportend{\end{document}}
\fi
\reportstart"""


def _grid(columns: Sequence[Column], style: str, escape: Callable[[str], str] = str) -> str:
    return tabulate(
        list(zip(*(map(escape, column.cells) for column in columns), strict=True)),
        [escape(column.header) for column in columns],
        tablefmt=style,
        colalign=["right" if column.numeric else "left" for column in columns],
        disable_numparse=True,
    )


def as_text(tables: Sequence[Table], problems: Sequence[str]) -> str:
    """Tables cut into panels that fit the terminal, or 120 characters where there is none."""
    width = shutil.get_terminal_size((120, 24)).columns
    wrap = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False).fill
    parts = []
    for table in tables:
        parts.append(f"{wrap(table.title)}\n{'=' * min(len(table.title), width)}")
        parts += [_grid(panel, "simple") for panel in table.panels(width)]
        parts.append("\n".join(map(wrap, table.notes)))
    parts += [wrap(LEGEND), "\n".join(f"{UNREAD}: {printable(problem)}" for problem in problems)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown(text: str) -> str:
    """An underscore inside a word starts no emphasis, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", text)


def _bullet(text: str) -> str:
    """A list item that cannot start a list of its own."""
    return "- " + re.sub(r"^(\d+(?=[.)])|(?=[-+=]))", r"\1\\", _markdown(text.lstrip()))


def as_markdown(tables: Sequence[Table], problems: Sequence[str]) -> str:
    parts = []
    for table in tables:
        parts += [f"### {_markdown(table.title)}", _grid(table.columns, "pipe", _markdown)]
        parts.append("\n".join(map(_bullet, table.notes)))
    parts += [LEGEND, "\n".join(_bullet(f"{UNREAD}: {printable(problem)}") for problem in problems)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex_character(character: str) -> str:
    """pdflatex has ASCII and the accented letters of Latin-1; any other character is given by its code point."""
    if character in LATEX_CHARACTERS:
        return LATEX_CHARACTERS[character]
    if character.isascii() or ("À" <= character <= "ÿ" and unicodedata.category(character).startswith("L")):
        return character
    return f"(U+{ord(character):04X})"


def _latex(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(map(_latex_character, text)))  # no ligatures


def _latex_number(text: str) -> str:
    return re.sub(r"[-+](?=\d)", r"$\g<0>$", _latex(text))


def _tabular(columns: Sequence[Column], rows: slice) -> str:
    cells = [map(_latex_number if column.numeric else _latex, column.cells[rows]) for column in columns]
    return "\n".join(
        [
            r"\par\smallskip\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\footnotesize%",
            r"\begin{tabular}{" + "".join("r" if column.numeric else "l" for column in columns) + "}",
            r"\toprule",
            " & ".join(_latex(column.header) for column in columns) + r" \\ \midrule",
            *(" & ".join(row) + r" \\" for row in zip(*cells, strict=True)),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _small_print(lines: Sequence[str]) -> str:
    paragraphs = "".join(f"\\noindent {_latex(line)}\\par\n" for line in lines)
    return f"\\par\\smallskip{{\\footnotesize\\raggedright\n{paragraphs}}}\\bigskip"


def as_latex(tables: Sequence[Table], problems: Sequence[str]) -> str:
    """booktabs tables, each small enough for a page."""
    parts = [LATEX_START]
    for table in tables:
        parts.append(rf"\noindent\textbf{{{_latex(table.title)}}}\par\nopagebreak")
        for panel in table.panels(LATEX_WIDTH):
            starts = range(0, len(panel[0].cells), LATEX_ROWS)
            parts += [_tabular(panel, slice(start, start + LATEX_ROWS)) for start in starts]
        parts.append(_small_print(table.notes))
    parts.append(_small_print([LEGEND, *(f"{UNREAD}: {printable(problem)}" for problem in problems)]))
    return "\n".join([*parts, r"\reportend", ""])
