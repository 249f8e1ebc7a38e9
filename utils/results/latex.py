"""Tables as LaTeX, for pdflatex and booktabs. Whatever a name contains, it stays text."""

import re
import unicodedata
from collections.abc import Sequence

from utils.results.tables import UNREAD, Column, Table, headings, printable, shared_legend

LATEX_WIDTH = 125
LATEX_ROWS = 40
FLOAT_WIDTH = 230  # characters; a float is scaled down to the page, and only beyond this is it cut into panels
COLUMN_WIDTH = 70
FLOAT_ROWS = 48
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi
chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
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
    **{"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "…": r"\dots{}", "−": "$-$", "°": r"$^\circ$"},
    **{"²": "$^2$", "³": "$^3$", "×": r"$\times$", "·": r"$\cdot$", "≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "→": r"$\rightarrow$", "µ": r"$\mu$", "✓": r"$\surd$"},
    **{letter: rf"$\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
}
LATEX_START = r"""% Compile this as it is, or \input it after loading booktabs, graphicx and [T1]{fontenc}.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\reportstart{}\def\reportend{}
\else
  \def\reportstart{\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}%
    \usepackage[margin=2cm]{geometry}\begin{document}}\def\reportend{\end{document}}
\fi
\reportstart"""


def _character(character: str) -> str:
    """pdflatex has ASCII, Latin-1's accented letters and the symbols above; any other is given by its code point."""
    if character in LATEX_CHARACTERS:
        return LATEX_CHARACTERS[character]
    if character.isascii() or ("À" <= character <= "ÿ" and unicodedata.category(character).startswith("L")):
        return character
    return f"(U+{ord(character):04X})"


def _text(text: str) -> str:
    characters = unicodedata.normalize("NFC", text)
    pairs = zip(characters, characters[1:] + " ", strict=False)
    return "".join(_character(one) + "{}" * (one in "-–—," and after in "-–—,") for one, after in pairs)  # no ligatures


def _cell(column: Column, row: int) -> str:
    text = _text(column.cells[row])
    if column.numeric:
        text = re.sub(r"[-+](?=\d)", r"$\g<0>$", text)
    return rf"\textbf{{{text}}}" if row in column.best else text


def _header(columns: Sequence[Column]) -> list[str]:
    lines = []
    for spans in headings(columns):
        cells, rules, first = [], [], 1
        for text, width in spans:
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_text(text)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + width - 1}}}"] * bool(text)
            first += width
        lines += [" & ".join(cells) + r" \\", " ".join(rules)]
    return [*lines, " & ".join(_text(column.header) for column in columns) + r" \\ \midrule"]


def _tabular(table: Table, columns: Sequence[Column], rows: range, align: str = "r") -> str:
    body = []
    for row in rows:
        body += [r"\midrule"] * (row in table.breaks and row != rows[0])
        body.append(" & ".join(_cell(column, row) for column in columns) + r" \\")
    return "\n".join(
        [
            r"\par\smallskip\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\footnotesize%",
            r"\begin{tabular}{" + "".join(align if column.numeric else "l" for column in columns) + "}",
            r"\toprule",
            *_header(columns),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _pages(table: Table, length: int) -> list[range]:
    rows = range(len(table.columns[0].cells))
    return [rows[start : start + length] for start in rows[::length]]


def _small_print(lines: Sequence[str]) -> str:
    paragraphs = "".join(f"\\noindent {_text(line)}\\par\n" for line in lines)
    return f"\\par\\smallskip{{\\footnotesize\\raggedright\n{paragraphs}}}" if lines else ""


def _in_text(table: Table) -> list[str]:
    parts = [rf"\noindent\textbf{{{_text(table.title)}}}\par\nopagebreak"]
    for panel in table.panels(LATEX_WIDTH):
        parts += [_tabular(table, panel, rows) for rows in _pages(table, LATEX_ROWS)]
    return [*parts, _small_print(table.small_print()) + r"\bigskip"]


def _floats(table: Table) -> list[str]:
    """One float, or more if the rows would overrun a page. A wide one spans both columns of a two-column paper."""
    panels = table.panels(FLOAT_WIDTH)
    wide = sum(column.width for column in panels[0]) > COLUMN_WIDTH
    environment, align = "table" + "*" * wide, "c" if table.best_of else "r"
    caption = _text(table.caption or f"{table.title}. {table.explanation()}".strip())
    comments = [table.explanation()] * bool(table.caption and table.legend) + table.remarks
    parts = [f"% {_comment(line)}" for line in comments]
    pages = _pages(table, max(FLOAT_ROWS // len(panels) - 4 * (len(panels) > 1), 1))
    for rows in pages:
        first, last = rows is pages[0], rows is pages[-1]
        parts += [
            rf"\begin{{{environment}}}[tp]",
            r"\centering",
            rf"\caption{{{caption}{'' if first else ' (continued)'}}}",
        ]
        parts += [rf"\label{{{table.label}}}"] * bool(first and table.label)
        parts += [_tabular(table, panel, rows, align) for panel in panels]
        parts += [_small_print(table.notes if last else []), rf"\end{{{environment}}}"]
    return parts


def _comment(line: str) -> str:
    """TeX reads ^^M as the end of a line, even in a comment."""
    return printable(line).replace("^^", "^ ^")


def as_latex(tables: Sequence[Table], problems: Sequence[str]) -> str:
    """A paper's table, or one with a caption or label, is a float. Others stand in the text, cut to fit a page."""
    floating = any(table.caption or table.label or table.floating for table in tables)
    parts = [LATEX_START, *(part for table in tables for part in (_floats if floating else _in_text)(table))]
    closing = [*filter(None, [shared_legend(tables)]), *(f"{UNREAD}: {printable(problem)}" for problem in problems)]
    parts += [f"% {_comment(line)}" for line in closing] if floating else [_small_print(closing)]
    return "\n".join([*filter(None, parts), r"\reportend", ""])
