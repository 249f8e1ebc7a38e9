"""The report as one HTML file that needs nothing else: no script, no font, no request."""

import base64
from collections.abc import Sequence
from html import escape

from utils.results.figures import Drawing
from utils.results.plotting import rendered
from utils.results.tables import UNREAD, Column, Table, headings, printable, shared_legend

MAX_TABLES = 50
MAX_ROWS = 200
MAX_NOTES = 100
PANEL_WIDTH = 170

HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Continual-learning results</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1500px; margin: 0 auto;
  padding: 1rem 1.5rem 3rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; }
h2 { font-size: 1.15rem; margin-top: 2.5rem; }
.scroll { overflow-x: auto; margin-bottom: 1rem; }
table { border-collapse: collapse; font-size: 0.85rem; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: 0.3rem 0.6rem; text-align: left; background: #fff; }
table { border-top: 2px solid; border-bottom: 2px solid; }
tbody { border-top: 1px solid; }
.heading { text-align: center; background: linear-gradient(#1c1c1c, #1c1c1c) bottom / calc(100% - 1rem) 1px no-repeat; }
tbody tr:nth-child(even) > * { background: #f3f5f7; }
tr > :first-child { position: sticky; left: 0; }
.number { text-align: right; }
.notes, figcaption { color: #555; font-size: 0.85rem; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 560px), 1fr)); gap: 1.5rem; }
figure { margin: 0; }
img { max-width: 100%; }
</style>
</head>
<body>
<h1>Continual-learning results</h1>"""


def _left_out(things: Sequence[object], most: int, kind: str) -> list[str]:
    extra = len(things) - most
    return [f"{extra:,} more {kind} are left out of this page; the other formats have all."] if extra > 0 else []


def _list(lines: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in [*lines[:MAX_NOTES], *_left_out(lines, MAX_NOTES, "notes")])
    return f'<ul class="notes">{items}</ul>' if items else ""


def _cell(tag: str, column: Column, text: str, bold: bool = False) -> str:
    content = f"<strong>{escape(text)}</strong>" if bold else escape(text)
    return f'<{tag} class="number">{content}</{tag}>' if column.numeric else f"<{tag}>{content}</{tag}>"


def _heading(text: str, span: int) -> str:
    return f'<th class="heading" colspan="{span}">{escape(text)}</th>' if text else f'<td colspan="{span}"></td>'


def _figure(drawing: Drawing) -> str:
    image = base64.b64encode(rendered(drawing.figure, "svg")).decode()
    return (
        f'<figure><img alt="{escape(drawing.name)}" src="data:image/svg+xml;base64,{image}">'
        f"<figcaption>{escape(drawing.caption)}</figcaption></figure>"
    )


def _panel(columns: Sequence[Column], breaks: frozenset[int]) -> str:
    lines = ["".join(_heading(*span) for span in spans) for spans in headings(columns)]
    lines.append("".join(_cell("th", column, column.header) for column in columns))
    header = "".join(f"<tr>{line}</tr>" for line in lines)
    body = "\n".join(
        "</tbody><tbody>" * (row in breaks)
        + f"<tr>{''.join(_cell('td', column, column.cells[row], row in column.best) for column in columns)}</tr>"
        for row in range(min(len(columns[0].cells), MAX_ROWS))
    )
    return f'<div class="scroll" tabindex="0"><table><thead>{header}</thead><tbody>\n{body}</tbody></table></div>'


def _section(number: int, table: Table, drawings: Sequence[Drawing]) -> str:
    return "\n".join(
        [
            f'<section id="table-{number}"><h2>{escape(table.caption or table.title)}</h2>',
            *(_panel(panel, table.breaks) for panel in table.panels(PANEL_WIDTH)),
            _list([*_left_out(table.keys[0].cells, MAX_ROWS, "rows"), *table.small_print()]),
            f'<div class="figures">{"".join(map(_figure, drawings))}</div></section>',
        ]
    )


def as_html(tables: Sequence[Table], drawings: Sequence[Sequence[Drawing]], problems: Sequence[str]) -> str:
    """The page. `drawings` are the figures of the first tables, as many as were drawn."""
    remarks = [shared_legend(tables), *_left_out(tables, MAX_TABLES, "tables")]
    if len(drawings) < len(tables):
        remarks.append(f"Only the first {len(drawings)} tables have figures; name fewer folders to see the others'.")
    parts = [HEAD, f"<p>{escape(' '.join(remarks))}</p>"]
    numbered = list(enumerate(tables[:MAX_TABLES], start=1))
    if len(numbered) > 1:
        links = "".join(f'<li><a href="#table-{number}">{escape(table.title)}</a></li>' for number, table in numbered)
        parts.append(f"<nav><ol>{links}</ol></nav>")
    parts += [_section(n, table, drawings[n - 1] if n <= len(drawings) else ()) for n, table in numbered]
    if problems:
        parts.append(f"<section><h2>{UNREAD}</h2>{_list([printable(problem) for problem in problems])}</section>")
    return "\n".join([*parts, "</body>", "</html>", ""])
