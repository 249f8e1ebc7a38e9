"""What a reader can ask of the figures. Unlike the modules that draw, this one loads no matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

PLOTS = ("accuracy", "recency", "matrix", "balance", "flops", "time")
WIDTHS = {"one-column": 3.25, "two-column": 6.75}  # inches, as in ICML's and most two-column layouts


@dataclass(frozen=True)
class FigureOptions:
    """None leaves a choice to the figure, and an empty `title` means none. Sizes are in inches."""

    plots: Sequence[str] = PLOTS
    width: float | None = None
    height: float | None = None
    title: str | None = None
    xlim: Sequence[float] | None = None
    ylim: Sequence[float] | None = None
    colours: Mapping[str, str] = field(default_factory=dict)  # by selector, as names are
    metric: str = "class_il"  # the accuracy to draw
