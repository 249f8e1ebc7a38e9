"""The figures of a report. Lines and bars are means over seeds; bands and whiskers are one sample deviation."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from utils.results.contrasts import Contrasts
from utils.results.estimates import Estimate, estimate
from utils.results.groups import Comparison, Group
from utils.results.plotting import COLOURS, legend, line_style, styled, wrapped
from utils.results.tables import SCORES

MAX_SERIES = 20
MAX_NUMBERED_TASKS = 10
BALANCE = ("stability", "plasticity", "trade_off")


class Series(NamedTuple):
    """A row of the table. Its place gives it the same look in every figure."""

    place: int
    label: str
    group: Group


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


def _arrays(estimates: Sequence[Estimate | None]) -> tuple[np.ndarray, np.ndarray]:
    """Means and deviations, with NaN, which is not drawn, for those that are undefined."""
    means = np.array([found and found.mean for found in estimates], dtype=float)
    return means, np.array([found and found.std for found in estimates], dtype=float)


def _over_seeds(rows: Sequence[Sequence[float | None]]) -> tuple[np.ndarray, np.ndarray]:
    return _arrays([estimate(values) for values in zip_longest(*rows)])


def _task_ticks(tasks: int, most: int) -> list[int]:
    if tasks <= most:
        return list(range(1, tasks + 1))
    ticks = MaxNLocator(most, integer=True, steps=[1, 2, 5, 10]).tick_values(0, tasks)
    return [1, *(int(tick) for tick in ticks if 1 < tick <= tasks)]


def _lines(
    series: Sequence[Series], rows: Callable[[Group], list[list[float | None]]], scale: int = 1
) -> tuple[Figure, Axes] | None:
    drawn = [(one, *_over_seeds(rows(one.group))) for one in series]
    drawn = [(one, means * scale, stds * scale) for one, means, stds in drawn if np.isfinite(means).any()]
    if not drawn:
        return None
    labels = [wrapped(f"{one.label} (n={len(one.group.runs)})", 44) for one, _, _ in drawn]
    legend_height = sum(0.18 + 0.14 * label.count("\n") for label in labels)
    figure = Figure(figsize=(8, max(3.8, legend_height + 0.9)))
    axes, tasks = figure.subplots(), max(len(means) for _, means, _ in drawn)
    for one, means, stds in drawn:
        x, style = np.arange(1, len(means) + 1), line_style(one.place)
        axes.plot(x, means, linewidth=1.3, markersize=4 if tasks <= 20 else 2.5, **style)
        axes.fill_between(x, means - stds, means + stds, color=style["color"], alpha=0.15, linewidth=0)
    axes.set_xticks(_task_ticks(tasks, 10))
    axes.set_ylim(bottom=0)
    axes.grid(axis="y")
    legend(figure, list(axes.lines), labels, loc="outside right center", handlelength=3)
    return figure, axes


def accuracy_over_tasks(series: Sequence[Series]) -> Figure | None:
    if not (drawn := _lines(series, lambda group: [run.curve for run in group.runs])):
        return None
    figure, axes = drawn
    axes.set(xlabel="Tasks learned", ylabel="Accuracy on the tasks so far (%)", ylim=(0, 102))
    return figure


def recency_bias(series: Sequence[Series]) -> Figure | None:
    if not (drawn := _lines(series, lambda group: [run.task_probability for run in group.runs], scale=100)):
        return None
    figure, axes = drawn
    axes.set(xlabel="Task", ylabel="Probability given to the task's classes (%)")
    return figure


def _mean_matrix(group: Group) -> np.ndarray:
    tasks = max(len(run.matrix) for run in group.runs)
    matrix = np.full((tasks, tasks), np.nan)
    for task in range(tasks):
        matrix[task, : task + 1] = _over_seeds([run.matrix[task] for run in group.runs if task < len(run.matrix)])[0]
    return matrix


def task_matrices(series: Sequence[Series]) -> Figure | None:
    series = [one for one in series if any(run.matrix for run in one.group.runs)]
    if not series:
        return None
    columns = len(series) if len(series) <= 3 else min(4, math.ceil(math.sqrt(len(series))))
    rows = math.ceil(len(series) / columns)
    height = 2.45 + 0.2 * max(wrapped(one.label, 30).count("\n") for one in series)
    figure = Figure(figsize=(max(2.3 * columns + 1.1, 4.6), height * rows + 0.8))
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(series))]
    for axes, one in zip(panels, series, strict=True):
        matrix = _mean_matrix(one.group)
        tasks = len(matrix)
        edges = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
        image = axes.imshow(matrix, cmap="viridis", vmin=0, vmax=100, extent=edges, interpolation="nearest")
        ticks = _task_ticks(tasks, MAX_NUMBERED_TASKS if tasks <= MAX_NUMBERED_TASKS else 5)
        axes.set(xticks=ticks, yticks=ticks)
        axes.set_title(wrapped(one.label, 30), y=1)
        axes.tick_params(length=0, labelsize=7)
        axes.spines[:].set_visible(False)
        for row, column in np.argwhere(np.isfinite(matrix)) if tasks <= MAX_NUMBERED_TASKS else ():
            value = matrix[row, column]
            style = {"color": "black" if value > 55 else "white", "size": 8 if tasks <= 6 else 5.5, "in_layout": False}
            axes.text(column + 1, row + 1, f"{value:.0f}", style, ha="center", va="center")
    figure.supxlabel("Task tested", size=9)
    figure.supylabel("After learning task", size=9)
    figure.colorbar(image, ax=panels, label="Accuracy (%)", shrink=0.9 / rows, aspect=18)
    return figure


def stability_and_plasticity(series: Sequence[Series]) -> Figure | None:
    series = [one for one in series if one.group.estimate("stability") or one.group.estimate("plasticity")]
    if not series:
        return None
    figure = Figure(figsize=(8, 1.5 + 0.45 * len(series)))
    axes, places, bars = figure.subplots(), np.arange(len(series)), []
    for offset, (metric, colour) in enumerate(zip(BALANCE, COLOURS, strict=False), start=-1):
        means, stds = _arrays([one.group.estimate(metric) for one in series])
        heights = places + 0.27 * offset
        bars.append(axes.barh(heights, means, 0.27, xerr=stds, color=colour, error_kw={"linewidth": 0.8})[0])
        for height in heights[np.isnan(means)]:
            axes.text(0.5, height, "n/a", color=colour, size=7, va="center")
    axes.set_yticks(places, [wrapped(one.label, 44) for one in series])
    axes.set(xlabel="Accuracy (%)", xlim=(0, 100), ylim=(len(series) - 0.4, -0.6))
    axes.grid(axis="x")
    legend(figure, bars, [SCORES[metric] for metric in BALANCE], loc="outside lower center", ncols=len(BALANCE))
    return figure


FIGURES = (
    ("Accuracy over tasks", accuracy_over_tasks, "Bands are one standard deviation over seeds."),
    ("Recency bias", recency_bias, "The final model's softmax mass on each task; an unbiased model is level."),
    ("Task by task", task_matrices, "Each row is the accuracy on every task so far, as a mean over seeds."),
    (
        "Stability and plasticity",
        stability_and_plasticity,
        "The final accuracy on earlier tasks, the accuracy on each task when just learned, and their harmonic mean.",
    ),
)


def _accuracy(group: Group) -> float:
    found = group.estimate("class_il")
    return found.mean if found else -math.inf


def draw(comparison: Comparison) -> Iterator[Drawing]:
    """Each figure for which the comparison has data, with its most accurate rows if there are too many."""
    finished = [group for group in comparison.groups if group.runs]
    best = set(sorted(finished, key=_accuracy, reverse=True)[:MAX_SERIES])
    contrasts = Contrasts(comparison.groups)
    series = [Series(index, contrasts.label(g), g) for index, g in enumerate(g for g in finished if g in best)]
    scope = f" (the {len(best)} most accurate of {len(finished):,} rows)" if len(best) < len(finished) else ""
    for name, make, explanation in FIGURES:
        with styled():
            if figure := make(series):
                width = int(figure.get_figwidth() * 11)
                figure.suptitle(f"{wrapped(name + scope, width)}\n{wrapped(comparison.title, width)}")
        if figure:
            yield Drawing(name, f"{name}{scope}. {explanation}", figure)
