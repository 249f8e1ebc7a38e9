"""The look of every figure, and saving it. Importing this module loads matplotlib, so commands do that late."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from utils.atomic import replacing, write_text
from utils.results.figure_options import FigureOptions
from utils.results.looks import COLOURS, DASHES, MARKERS
from utils.results.spreadsheet import csv_text, text_cell
from utils.results.tables import printable

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "sarl",
}
UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


NARROW = 5  # inches; below this a legend goes under the axes
LINE = 0.165  # inches for a line of a legend or title


class Plot(Figure):
    """A figure that keeps the numbers that it shows, one dict for each point."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.numbers: list[dict[str, Any]] = []


@contextmanager
def styled() -> Iterator[None]:
    """Build figures inside this. Names are never read as formulas, and the user's own settings come back after."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def line_style(index: int) -> dict[str, Any]:
    """A colour, marker and dash for the index-th series, which also tell series apart in grey."""
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "marker": MARKERS[index % len(MARKERS)], "linestyle": DASHES[turn % len(DASHES)]}


def bar_style(colour: Any, hatch: str) -> dict[str, Any]:
    return {"facecolor": "white" if hatch else colour, "edgecolor": colour, "hatch": hatch, "linewidth": 0.6}


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """A name of any length as a label of bounded size."""
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder=" ...", break_on_hyphens=False)


def legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """A legend that keeps labels with a leading underscore, which matplotlib would leave out."""
    drawn = figure.legend(handles, ["label"] * len(handles), **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def fitted_legend(
    figure: Figure, handles: Sequence[Artist], labels: Sequence[str], below: bool = False, handle: float = 2.6
) -> None:
    """A legend beside the axes, or under those of a narrow figure. The figure grows if it must to hold it."""
    width, height = figure.get_size_inches()
    below = below or width < NARROW
    labels = [wrapped(label, int(width * (13 if below else 5.5))) for label in labels]
    lines = [label.split("\n") for label in labels]
    options = {"handlelength": handle, "handletextpad": 0.5, "columnspacing": 1}
    if below:
        points = 8 * (0.6 * max(len(line) for label in lines for line in label) + handle + 1.5)
        rows = math.ceil(len(labels) / max(1, int(72 * width / points)))
        figure.set_figheight(height + 0.1 + LINE * sum(sorted(map(len, lines))[-rows:]))
        legend(figure, handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows), **options)
    else:
        figure.set_figheight(max(height, 0.3 + LINE * sum(map(len, lines))))
        legend(figure, handles, labels, loc="outside right center", **options)


def add_title(figure: Figure, usual: Sequence[str], options: FigureOptions) -> None:
    """The last step: the user's title or else the `usual` lines, and the height that the user asked for."""
    lines = usual if options.title is None else [options.title]
    if title := "\n".join(wrapped(line, int(figure.get_figwidth() * 12)) for line in lines):
        figure.suptitle(title)
        figure.set_figheight(figure.get_figheight() + 0.1 + LINE * (1 + title.count("\n")))
    if options.height:
        figure.set_figheight(options.height)


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as a pdf, png or svg file; the same figure gives the same bytes."""
    output = io.BytesIO()
    with styled():
        figure.savefig(output, format=kind, metadata=UNDATED[kind])
    figure.set_layout_engine("none")  # laying out is half of the cost, and once is enough
    return output.getvalue()


def file_name(title: str) -> str:
    """A name for any file system, made of the title's letters and digits."""
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:150] or "figure"


def save_figure(figure: Figure, folder: Path, name: str) -> list[Path]:
    """Write `name`.pdf, `name`.png and, if the figure keeps its numbers, `name`.csv; each whole or not at all."""
    paths = [folder / f"{name}.{kind}" for kind in ("pdf", "png")]
    for path in paths:
        with replacing(path) as file:
            file.write(rendered(figure, path.suffix[1:]))
    if isinstance(figure, Plot) and figure.numbers:
        rows = [[text_cell(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in figure.numbers]
        paths.append(folder / f"{name}.csv")
        write_text(paths[-1], csv_text([figure.numbers[0], *rows]))
    return paths
