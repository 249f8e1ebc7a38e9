"""The figures of a report. Lines, points and bars are means over seeds; bands and whiskers are one sample deviation."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from utils.errors import Refusal
from utils.results.contrasts import Contrasts
from utils.results.estimates import Estimate, estimate
from utils.results.figure_options import PLOTS, FigureOptions
from utils.results.groups import Comparison, Group
from utils.results.looks import HATCHES, looks
from utils.results.measures import OVER_IMAGES, SCORES, Measure, accuracy_name
from utils.results.naming import closest
from utils.results.plotting import Plot, add_title, bar_style, fitted_legend, line_style, styled, wrapped

MAX_SERIES = 20
MAX_NUMBERED_TASKS = 10
BALANCE = ("stability", "plasticity", "trade_off")
USUAL_WIDTH = 8
PLAIN = FigureOptions()


class Series(NamedTuple):
    """A row of the table, and the properties of its line."""

    place: int
    label: str
    group: Group
    look: dict[str, Any] | None = None

    @property
    def style(self) -> dict[str, Any]:
        return self.look or line_style(self.place)

    def numbers(self, found: Estimate | None, **where: Any) -> dict[str, Any]:
        """A line of the figure's CSV file."""
        mean, std, n = found or (None, None, 0)
        return {"series": self.label, "model": self.group.model, **where, "mean": mean, "std": std, "n": n}


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


def _arrays(estimates: Sequence[Estimate | None]) -> tuple[np.ndarray, np.ndarray]:
    """Means and deviations, with NaN, which is not drawn, for those that are undefined."""
    means = np.array([found and found.mean for found in estimates], dtype=float)
    return means, np.array([found and found.std for found in estimates], dtype=float)


def _over_seeds(rows: Sequence[Sequence[float | None]]) -> list[Estimate | None]:
    return [estimate(values) for values in zip_longest(*rows)]


def _task_ticks(tasks: int, most: int) -> list[int]:
    if tasks <= most:
        return list(range(1, tasks + 1))
    ticks = MaxNLocator(most, integer=True, steps=[1, 2, 5, 10]).tick_values(0, tasks)
    return [1, *(int(tick) for tick in ticks if 1 < tick <= tasks)]


def _chart(options: FigureOptions) -> tuple[Plot, Axes]:
    width = options.width or USUAL_WIDTH
    figure = Plot(figsize=(width, min(max(0.45 * width, 2.2), 3.6)))
    axes = figure.subplots()
    axes.grid(axis="y")
    return figure, axes


def _labels(series: Sequence[Series]) -> list[str]:
    """The number of seeds is given where the series differ in it."""
    counted = len({len(one.group.runs) for one in series}) > 1
    return [one.label + f" (n={len(one.group.runs)})" * counted for one in series]


def _lines(
    series: Sequence[Series], rows: Callable[[Group], list[list[float | None]]], measure: str, options: FigureOptions
) -> tuple[Plot, Axes] | None:
    drawn = [(one, points) for one in series if any(points := _over_seeds(rows(one.group)))]
    if not drawn:
        return None
    figure, axes = _chart(options)
    tasks = max(len(points) for _, points in drawn)
    for one, points in drawn:
        x, (means, stds) = np.arange(1, len(points) + 1), _arrays(points)
        axes.plot(x, means, linewidth=1.2, markersize=4.5, markevery=math.ceil(tasks / 20), **one.style)
        axes.fill_between(x, means - stds, means + stds, color=one.style["color"], alpha=0.15, linewidth=0)
        figure.numbers += [one.numbers(found, measure=measure, task=t) for t, found in enumerate(points, start=1)]
    axes.set_xticks(_task_ticks(tasks, 10))
    axes.set(xlim=options.xlim, ylim=options.ylim or (0, None))
    fitted_legend(figure, list(axes.lines), _labels([one for one, _ in drawn]))
    return figure, axes


def accuracy_over_tasks(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    images = options.metric in OVER_IMAGES
    measure = "full_test" if images else "class_il"
    drawn = _lines(series, lambda row: [run.full_curve if images else run.curve for run in row.runs], measure, options)
    if not drawn:
        return None
    figure, axes = drawn
    axes.set(xlabel="Tasks learned", ylabel=_accuracy_label(measure, series), ylim=options.ylim or (0, 102))
    return figure


def _accuracy_label(metric: str, series: Sequence[Series]) -> str:
    name = accuracy_name(one.group for one in series) if metric == "class_il" else SCORES[metric]
    is_kind = metric in ("class_il", "task_il", *OVER_IMAGES) and name != "Accuracy"
    return f"{name}{' accuracy' * is_kind} (%)"


def recency_bias(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    def percent(group: Group) -> list[list[float | None]]:
        return [[share and 100 * share for share in run.task_probability] for run in group.runs]

    if not (drawn := _lines(series, percent, "task_probability", options)):
        return None
    figure, axes = drawn
    axes.set(xlabel="Task", ylabel="Predicted probability (%)")
    return figure


def _mean_matrix(one: Series, figure: Plot) -> np.ndarray:
    runs = one.group.runs
    tasks = max(len(run.matrix) for run in runs)
    matrix = np.full((tasks, tasks), np.nan)
    for task in range(tasks):
        row = _over_seeds([run.matrix[task] for run in runs if task < len(run.matrix)])
        matrix[task, : task + 1] = _arrays(row)[0]
        figure.numbers += [one.numbers(found, after_task=task + 1, task=t) for t, found in enumerate(row, start=1)]
    return matrix


def task_matrices(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    series = [one for one in series if any(run.matrix for run in one.group.runs)]
    if not series:
        return None
    columns = len(series) if len(series) <= 4 else min(4, math.ceil(math.sqrt(len(series))))
    width = options.width or max(2.3 * columns + 1.1, 4.6)
    columns = max(1, min(columns, int((width - 1.1) / 1.05)))
    rows, side = math.ceil(len(series) / columns), min((width - 1.1) / columns, 2.3)
    titles = [wrapped(one.label, int(13 * side)) for one in series]
    figure = Plot(figsize=(width, (side + 0.15 + 0.15 * max(title.count("\n") for title in titles)) * rows + 0.35))
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(series))]
    low, high = options.ylim or (0, 100)
    for axes, one, title in zip(panels, series, titles, strict=True):
        matrix = _mean_matrix(one, figure)
        tasks = len(matrix)
        edges = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
        image = axes.imshow(matrix, cmap="viridis", vmin=low, vmax=high, extent=edges, interpolation="nearest")
        size = min(8, 42 * (side - 0.25) / tasks)  # of the digits that fit a cell, in points
        numbered = tasks <= MAX_NUMBERED_TASKS and size >= 5
        ticks = _task_ticks(tasks, MAX_NUMBERED_TASKS if numbered else 5)
        axes.set(xticks=ticks, yticks=ticks)
        axes.set_title(title, y=1)
        axes.tick_params(length=0, labelsize=7)
        axes.spines[:].set_visible(False)
        for row, column in np.argwhere(np.isfinite(matrix)) if numbered else ():
            value = matrix[row, column]
            style = {
                "color": "black" if value > 0.45 * low + 0.55 * high else "white",
                "size": size,
                "in_layout": False,
            }
            axes.text(column + 1, row + 1, f"{value:.0f}", style, ha="center", va="center")
    alone = len(panels) == 1  # it need not fill the figure, so the figure's labels would stand far from it
    (axes.set_xlabel if alone else figure.supxlabel)("Task tested", size=9)
    (axes.set_ylabel if alone else figure.supylabel)("After learning task", size=9)
    label = _accuracy_label("class_il", series)
    figure.colorbar(image, ax=panels, label=label, shrink=min(0.9, 1.9 / figure.get_figheight()), aspect=18)
    return figure


def stability_and_plasticity(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    series = [one for one in series if one.group.estimate("stability") or one.group.estimate("plasticity")]
    if not series:
        return None
    width = options.width or USUAL_WIDTH
    figure = Plot(figsize=(width, 0.7 + 0.45 * len(series)))
    axes, places = figure.subplots(), np.arange(len(series))
    low, high = options.ylim or (0, 100)
    for offset, (metric, hatch) in enumerate(zip(BALANCE, HATCHES, strict=False), start=-1):
        found = [one.group.estimate(metric) for one in series]
        figure.numbers += [one.numbers(own, measure=metric) for one, own in zip(series, found, strict=True)]
        (means, stds), heights = _arrays(found), places + 0.27 * offset
        whiskers = {"linewidth": 0.8, "ecolor": "#777777"}
        bars = axes.barh(heights, means, 0.25, xerr=stds, error_kw=whiskers)
        for bar, one in zip(bars, series, strict=True):
            bar.set(**bar_style(one.style["color"], hatch))
        for height in heights[np.isnan(means)]:
            axes.text(low + 0.5, height, "n/a", size=7, va="center")
    axes.set_yticks(places, [wrapped(one.label, int(5.5 * width)) for one in series])
    axes.set(xlabel=_accuracy_label("class_il", series), xlim=(low, high), ylim=(len(series) - 0.4, -0.6))
    axes.grid(axis="x")
    handles = [Patch(**bar_style("#555555", hatch)) for hatch in HATCHES[: len(BALANCE)]]
    fitted_legend(figure, handles, [SCORES[metric] for metric in BALANCE], below=True, handle=1.6)
    return figure


def _against_cost(series: Sequence[Series], cost: str, options: FigureOptions) -> Figure | None:
    """The cost has the unit of the table's column. Its axis is logarithmic if the costs span more than a decade."""
    series = [one for one in series if one.group.estimate(cost) and one.group.estimate(options.metric)]
    if not series:
        return None
    measure, (figure, axes) = Measure.of(cost, [one.group for one in series]), _chart(options)
    costs, accuracies = ([one.group.estimate(metric) for one in series] for metric in (cost, options.metric))
    (x, x_stds), (y, y_stds) = np.array(_arrays(costs)) / measure.unit, _arrays(accuracies)
    handles = []
    for at, one in enumerate(series):
        axes.errorbar(x[at], y[at], y_stds[at], x_stds[at], fmt="none", ecolor=one.style["color"], elinewidth=0.8)
        handles += axes.plot(x[at], y[at], markersize=6.5, **one.style)
        handles[-1].set_linestyle("none")
        spent = dict(zip((f"{cost}_mean", f"{cost}_std"), costs[at] or (), strict=False))
        figure.numbers.append(one.numbers(accuracies[at], **spent, measure=options.metric))
    limits = options.xlim if list(options.plots) == [cost] else None
    if 0 < 10 * x.min() < x.max() and not (limits and limits[0] <= 0):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if x.max() < 100 * x.min() else (1,)))
    else:
        limits = limits or (0, 1.1 * np.fmax(x, x + x_stds).max() or 1)
    label = measure.header.replace("Time", "Training time")
    axes.set(xlabel=label, ylabel=_accuracy_label(options.metric, series), xlim=limits, ylim=options.ylim)
    fitted_legend(figure, handles, _labels(series), handle=1)
    return figure


def accuracy_against_flops(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    return _against_cost(series, "flops", options)


def accuracy_against_time(series: Sequence[Series], options: FigureOptions = PLAIN) -> Figure | None:
    """Times from different hardware do not compare, so each series then names its own."""
    if len({one.group.hardware for one in series} - {""}) > 1:
        series = [one._replace(label=f"{one.label} on {one.group.hardware}") for one in series]
    return _against_cost(series, "time", options)


FIGURES = (  # in the order of PLOTS
    ("Accuracy over tasks", accuracy_over_tasks, "Bands are one standard deviation over seeds."),
    ("Recency bias", recency_bias, "The final model's softmax mass on each task; an unbiased model is level."),
    ("Task by task", task_matrices, "Each row is the accuracy on every task so far, as a mean over seeds."),
    (
        "Stability and plasticity",
        stability_and_plasticity,
        "The final accuracy on earlier tasks, the accuracy on each task when just learned, and their harmonic mean.",
    ),
    ("Accuracy against FLOPs", accuracy_against_flops, "Whiskers are one standard deviation over seeds."),
    ("Accuracy against time", accuracy_against_time, "The duration of a run, with its evaluations and checkpoints."),
)


def _accuracy(group: Group) -> float:
    found = group.estimate("class_il")
    return found.mean if found else -math.inf


def _series(comparison: Comparison, groups: Sequence[Group], options: FigureOptions) -> list[Series]:
    """A method's plain look goes to its row that is nearest to the presets."""
    if unknown := [colour for colour in options.colours.values() if not is_color_like(colour)]:
        raise Refusal(f"--colors: {unknown[0]!r} is not a colour; give a name such as teal, or a code such as #aa3377")
    plain_first = sorted(groups, key=lambda group: (bool(group.source), group.outdated, len(group.changed)))
    styles = dict(zip(plain_first, looks([group.model for group in plain_first]), strict=True))
    for group in groups:
        if selector := closest(options.colours, group):
            styles[group]["color"] = options.colours[selector]
    contrasts = Contrasts(comparison.groups)
    return [Series(place, contrasts.label(group), group, styles[group]) for place, group in enumerate(groups)]


def draw(comparison: Comparison, options: FigureOptions = PLAIN) -> Iterator[Drawing]:
    """Each figure for which the comparison has data, with its most accurate rows if there are too many."""
    finished = [group for group in comparison.groups if group.runs]
    best = set(sorted(finished, key=_accuracy, reverse=True)[:MAX_SERIES])
    series = _series(comparison, [group for group in finished if group in best], options)
    scope = f" (the {len(best)} most accurate of {len(finished):,} rows)" if len(best) < len(finished) else ""
    for plot, (name, make, explanation) in zip(PLOTS, FIGURES, strict=False):
        with styled():
            if figure := plot in options.plots and make(series, options):
                add_title(figure, [name + scope, comparison.title], options)
        if figure:
            yield Drawing(name, f"{name}{scope}. {explanation}", figure)
