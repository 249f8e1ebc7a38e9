"""The figures of `analyze`, drawn from the numbers that it keeps as JSON."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from utils.results.figure_options import FigureOptions
from utils.results.looks import COLOURS, HATCHES, MARKERS, looks
from utils.results.naming import VALUES
from utils.results.plotting import add_title, bar_style, legend, styled, wrapped
from utils.results.tables import UNDEFINED, printable

PLAIN = FigureOptions()
MAX_NAMED = 200
MAX_NUMBERED = 12
NAME_LENGTH = 24
CLUSTERS = ("animals", "vehicles", "others")
SIDES = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)]


class Shown(NamedTuple):
    """A run's numbers for one figure. Its place gives it the same hatching in all, and its method its colour."""

    place: int
    label: str
    numbers: dict[str, Any]
    colour: str = ""

    @property
    def bar(self) -> dict[str, Any]:
        return bar_style(self.colour or COLOURS[self.place], HATCHES[self.place])


def _short(name: str) -> str:
    """A long name loses its middle, as names that begin alike tend to differ at the end."""
    name, half = printable(name), NAME_LENGTH // 2
    return name if len(name) <= NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def _panels(count: int, width: float, height: float, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns + 1, height * rows + 0.5))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _heat_maps(maps: Sequence[tuple[str, list[str], Any]], columns: int | None = None) -> Figure:
    """A panel for each (title, class names, matrix), on one colour scale."""
    side = max(max(3.4, 0.075 * len(names)) if len(names) <= MAX_NAMED else 6 for _, names, _ in maps)
    margin = 0.3 + 0.06 * max(len(_short(name)) for _, names, _ in maps for name in names)
    figure, panels = _panels(len(maps), side + margin, side + margin + 0.3, columns)
    lowest = min(0.99, *(np.min(matrix) for *_, matrix in maps))
    for axes, (title, names, matrix) in zip(panels, maps, strict=True):
        image = axes.imshow(matrix, cmap="viridis", vmin=lowest, vmax=1, interpolation="none")
        axes.set_title(wrapped(title, int(13 * side)))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        if len(names) <= MAX_NAMED:
            ticks, size = list(map(_short, names)), min(8, 62 * side / len(names))
            axes.set_xticks(range(len(names)), ticks, rotation=90, size=size)
            axes.set_yticks(range(len(names)), ticks, size=size)
        for (row, column), value in np.ndenumerate(matrix) if len(names) <= MAX_NUMBERED else ():
            light = np.asarray(image.norm(value)) > 0.55
            style = {"color": "black" if light else "white", "size": 6.5, "in_layout": False}
            axes.text(column, row, f"{value:.2f}", style, ha="center", va="center")
    figure.colorbar(image, ax=panels, label="Cosine similarity", shrink=2.8 / figure.get_figheight(), fraction=0.04)
    return figure


def class_similarity(runs: Sequence[Shown]) -> Figure:
    return _heat_maps([(run.label, run.numbers["classes"], run.numbers["matrix"]) for run in runs])


def stored_prototypes(runs: Sequence[Shown]) -> Figure:
    kinds = {"stored": "Stored in training", "final": "Final model"}
    maps = [
        (f"{title} ({run.label})", run.numbers["classes"], run.numbers[kind])
        for run in runs
        for kind, title in kinds.items()
    ]
    return _heat_maps(maps, columns=2 if len(runs) <= 3 else 4)


def _bars(axes: Axes, groups: Sequence[str], series: Sequence[tuple[dict, Sequence[Any]]], form: str) -> list[Any]:
    """In each group a bar for each (style, values), with its value on top. Gives handles for a legend."""
    width, handles = 0.8 / len(series), []
    turn = 90 if len(groups) * len(series) > 15 else 0
    for offset, (style, values) in enumerate(series):
        x = np.arange(len(groups)) + width * (offset + 0.5) - 0.4
        bars = axes.bar(x, [value or 0 for value in values], width, **style)
        texts = [UNDEFINED if value is None else format(value, form) for value in values]
        axes.bar_label(bars, texts, size=7, padding=2, rotation=turn)
        handles.append(bars[0])
    axes.set_xticks(range(len(groups)), groups)
    axes.margins(y=0.15)
    axes.grid(axis="y")
    return handles


def _with_legend(runs: Sequence[Shown], handles: Sequence[Any], figure: Figure) -> Figure:
    labels = [wrapped(run.label, 100) for run in runs]
    figure.set_figheight(figure.get_figheight() + sum(0.18 + 0.14 * label.count("\n") for label in labels))
    legend(figure, handles, labels, loc="outside lower center")
    return figure


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def clusters(runs: Sequence[Shown]) -> Figure:
    groups = {"within_animals": "Within animals", "within_vehicles": "Within vehicles", "between": "Between the two"}
    figure = Figure(figsize=(7.5, 3.6))
    axes = figure.subplots()
    handles = _bars(axes, list(groups.values()), [(r.bar, [r.numbers[key] for key in groups]) for r in runs], ".3f")
    axes.set_ylabel("Mean cosine similarity")
    return _with_legend(runs, handles, figure)


def _name_points(axes: Axes, points: np.ndarray, names: Sequence[str], size: float, side: float) -> None:
    """Put each name where it covers least, near its point. Lengths are in units of the axes, `side` inches wide."""
    em = size / 72 / side
    centres, halves = points, np.full_like(points, 0.4 * em)
    for point, name in zip(points, map(_short, names), strict=True):
        half = np.array([0.3 * len(name), 0.6]) * em
        offsets = np.concatenate([SIDES * (half + gap * em) for gap in (0.5, 1.5, 2.5, 4)])
        places = point + offsets
        covered = (half + halves - abs(places[:, None] - centres)).clip(0, 2 * half).prod(2).sum(1)
        best = (covered + (abs(places - 0.5) + half - 0.5).clip(min=0).sum(1)).argmin()
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": "grey", "shrinkA": 0} if best >= len(SIDES) else None
        text: dict[str, Any] = {"size": size, "ha": "center", "va": "center", "in_layout": False}
        axes.annotate(name, tuple(point), tuple(places[best]), arrowprops=line, **text)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])


def tsne(runs: Sequence[Shown]) -> Figure:
    side = max(3.8, 0.75 * math.sqrt(min(MAX_NAMED, max(len(run.numbers["classes"]) for run in runs))))
    figure, panels = _panels(len(runs), side + 0.1, side + 0.7)
    for axes, (_, label, numbers, _) in zip(panels, runs, strict=True):
        names, points = numbers["classes"], np.array(numbers["points"])
        points = 0.5 + 0.8 * (points - (points.min(0) + points.max(0)) / 2) / (np.ptp(points, axis=0).max() or 1)
        kinds = np.array(numbers["clusters"] or [CLUSTERS[0]] * len(names))
        for cluster, colour, marker in zip(CLUSTERS, COLOURS, MARKERS, strict=False):
            x, y = points[kinds == cluster].T
            axes.scatter(x, y, s=16, color=colour, marker=marker)
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1, title=wrapped(label, int(13 * side)))
        axes.spines[:].set(visible=True, color="#bbbbbb")
        if len(names) <= MAX_NAMED:
            _name_points(axes, points, names, 8 if len(names) <= 30 else 6.5, side)
    if drawn := [c for c in CLUSTERS if any(c in (run.numbers["clusters"] or ()) for run in runs)]:
        looks = {c: Line2D([], [], color=COLOURS[i], marker=MARKERS[i], linestyle="") for i, c in enumerate(CLUSTERS)}
        legend(figure, [looks[cluster] for cluster in drawn], drawn, loc="outside lower center", ncols=len(drawn))
    return figure


def superclasses(runs: Sequence[Shown]) -> Figure:
    width = max(6.5, 0.5 * max(len(run.numbers["tasks"]) for run in runs))
    figure, panels = _panels(len(runs), width, 3, columns=1)
    for axes, (_, label, numbers, _) in zip(panels, runs, strict=True):
        tasks = numbers["tasks"] | {"all": numbers}
        groups = [f"{task}\n({counts['pairs']:,})" for task, counts in tasks.items()]
        found, chance = ([100 * counts[key] for counts in tasks.values()] for key in ("shared", "chance"))
        handles = _bars(
            axes, groups, [(bar_style("#555555", ""), found), (bar_style("#555555", HATCHES[1]), chance)], ".1f"
        )
        axes.set(title=wrapped(label, 90), xlabel="Task (pairs found similar)", ylabel="Pairs in one superclass (%)")
        axes.set_ylim(bottom=0)
    legend(figure, handles, ["Found by the method", "Expected by chance"], loc="outside lower center", ncols=2)
    return figure


def sparsity(runs: Sequence[Shown]) -> Figure:
    stages = list(dict.fromkeys(stage for run in runs for stage in run.numbers))
    figure = Figure(figsize=(max(7.5, len(stages) * max(0.7, 0.16 * len(runs))), 5.2))
    measures = {"zeros": "Activations that are zero (%)", "removed": "Positive ones removed (%)"}
    for axes, (key, title) in zip(figure.subplots(2), measures.items(), strict=True):
        series = [(run.bar, [_percent(run.numbers.get(stage, {}).get(key)) for stage in stages]) for run in runs]
        handles = _bars(axes, stages, series, ".1f" if key == "zeros" else ".2f")
        axes.set(ylabel=title, ylim=(0, max(1, axes.get_ylim()[1])))
    return _with_legend(runs, handles, figure)


FIGURES: dict[Callable[[Sequence[Shown]], Figure], str] = {
    class_similarity: "Similarity of the class prototypes",
    stored_prototypes: "Stored prototypes beside the final model's",
    clusters: "Similarity within and between animals and vehicles",
    tsne: "t-SNE of the class prototypes",
    superclasses: "Similar classes that share a CIFAR-100 superclass",
    sparsity: "Sparsity per stage, and what k-WTA removes beyond ReLU",
}


def _resize(figure: Figure, width: float) -> None:
    """These figures are laid out for their number of classes, so another width scales them whole, text included."""
    scale = width / figure.get_figwidth()
    figure.set_size_inches(width, scale * figure.get_figheight())
    for text in figure.findobj(Text):
        text.set_fontsize(scale * text.get_fontproperties().get_size_in_points())


def draw(runs: Sequence[dict[str, Any]], options: FigureOptions = PLAIN) -> Iterator[tuple[str, Figure]]:
    """Each figure for which a run has numbers, under the name that those have."""
    colours = [look["color"] for look in looks([run["settings"]["model"] for run in runs])]
    for make, title in FIGURES.items():
        having = [(place, run) for place, run in enumerate(runs) if make.__name__ in run]
        if having:
            datasets = dict.fromkeys(run["settings"]["dataset"] for _, run in having)
            with styled():
                figure = make([Shown(place, run["label"], run[make.__name__], colours[place]) for place, run in having])
                if options.width:
                    _resize(figure, options.width)
                add_title(figure, [f"{title}: {', '.join(VALUES.get(name, name) for name in datasets)}"], options)
            yield make.__name__, figure
