"""The look of every figure, and saving it. Importing this module loads matplotlib, so commands do that late."""

import io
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

from utils.atomic import replacing
from utils.results.tables import printable

COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#333333", "#7e57c2", "#8c564b", "#9a9a00"),
)
MARKERS = "osD^vPX"
DASHES = ("-", "--", ":", "-.")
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
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "sarl",
}
UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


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


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """A name of any length as a label of bounded size."""
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder=" ...", break_on_hyphens=False)


def legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """A legend that keeps labels with a leading underscore, which matplotlib would leave out."""
    drawn = figure.legend(handles, ["label"] * len(handles), **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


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
    """Write `name`.pdf and `name`.png, each whole or not at all."""
    paths = [folder / f"{name}.{kind}" for kind in ("pdf", "png")]
    for path in paths:
        with replacing(path) as file:
            file.write(rendered(figure, path.suffix[1:]))
    return paths
