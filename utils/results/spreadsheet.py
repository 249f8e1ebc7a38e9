"""The whole report as one CSV table, with one number in each cell."""

import csv
import io
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from utils.results.contrasts import Baselines, Contrasts, shown, varying
from utils.results.estimates import paired
from utils.results.groups import BENCHMARK_FLAGS, Benchmark, Comparison, Group
from utils.results.measures import SCORES, UNDEFINED, decimals
from utils.results.paper import published
from utils.results.pivot import LACKING, Entry, Pivot
from utils.results.tables import Request, printable

POOLED = ("n", "n_planned", "seeds", "missing_seeds")


def text_cell(text: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe as text, and not as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _setting(value: Hashable) -> str:
    if value is None:
        return ""
    return shown(value) if isinstance(value, int | float) else text_cell(shown(value))


def _seeds(seeds: Iterable[Hashable]) -> str:
    return text_cell(" ".join(map(shown, seeds)))


def _identity(group: Group) -> dict[str, str]:
    return {
        "model": text_cell(group.model),
        "source": group.source or "sarl",
        **{flag: _setting(group.settings.get(flag)) for flag in (*BENCHMARK_FLAGS, "buffer_size")},
        "data": text_cell(group.data),
        "official_data": str(int(group.official)) if group.data else "",
        "n": str(len(group.runs)),
        "n_planned": str(len(group.runs) + len(group.missing)),
        "seeds": _seeds(run.seed for run in group.runs),
        "missing_seeds": _seeds(run.seed for run in group.missing),
        "hardware": text_cell(group.hardware),
    }


def _estimates(group: Group, metrics: Sequence[str]) -> dict[str, str]:
    row: dict[str, str] = {}
    for metric in metrics:
        mean, std, n = group.estimate(metric) or (None, None, 0)
        row |= {f"{metric}_mean": decimals(mean), f"{metric}_std": decimals(std), f"{metric}_n": str(n)}
    return row


def _measurements(group: Group, metrics: Sequence[str]) -> dict[str, str]:
    row: dict[str, str] = {}
    paper = published(group)
    for metric in metrics:
        row |= _estimates(group, [metric])
        if cell := paper.get(metric):
            printed = {"mean": decimals(cell.mean), "std": decimals(cell.std), "note": cell.note}
            row |= {f"paper_{metric}_{part}": value for part, value in printed.items()}
    return row


def _differences(group: Group, baseline: Group | None, metrics: Sequence[str]) -> dict[str, str]:
    row = {}
    for metric in (metric for metric in metrics if metric in SCORES):
        found = paired(group.by_seed(metric), baseline.by_seed(metric)) if baseline and baseline is not group else None
        low, high = (found and found.interval()) or (None, None)
        row[f"{metric}_diff"] = decimals(found.mean if found else None)
        row |= {f"{metric}_diff_low": decimals(low), f"{metric}_diff_high": decimals(high)}
        row[f"{metric}_diff_n"] = str(found.n if found else 0)
    return row


def _one_seed(part: Group, baseline: Group | None, metrics: Sequence[str]) -> dict[str, str]:
    """Its values are not rounded."""
    (run,) = part.runs + part.missing
    row = {name: text for name, text in _identity(part).items() if name not in POOLED}
    row |= {"seed": _setting(run.seed), "status": text_cell(run.status), "path": text_cell(run.place)}
    row |= {metric: str(part.by_seed(metric).get(run.seed, UNDEFINED)) for metric in metrics}
    for metric in (metric for metric in metrics if baseline and metric in SCORES):
        found = paired(part.by_seed(metric), baseline.by_seed(metric) if baseline else {})
        row[f"{metric}_diff"] = str(found.mean) if found else UNDEFINED
    return row


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(lines)
    return output.getvalue()


def _lines(rows: Sequence[Mapping[str, str]]) -> list[list[str]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [list(map(text_cell, names)), *([row.get(name, "") for name in names] for row in rows)]


def as_csv(comparisons: Sequence[Comparison], request: Request) -> str:
    """One line for each row of each table, or for each run, which ends with every setting that differs."""
    groups = [group for comparison in comparisons for group in comparison.groups]
    metrics, flags = request.metrics_of(groups), [flag for flag in varying(groups) if flag != "buffer_size"]
    rows, settings = [], [list(map(text_cell, flags))]
    for comparison in comparisons:
        unnamed = [replace(group, given_name="") for group in comparison.groups]  # scripts go by the methods' ids
        baselines, contrasts = Baselines(request.baseline or "", unnamed), Contrasts(unnamed)
        for group in unnamed:
            baseline = baselines.nearest(group)
            against = {"baseline": text_cell(contrasts.label(baseline)) if baseline else ""} if request.baseline else {}
            if request.per_seed:
                own = [_one_seed(part, baseline, metrics) | against for part in group.seeds()]
            else:
                differences = _differences(group, baseline, metrics) if request.baseline else {}
                own = [_identity(group) | _measurements(group, metrics) | against | differences]
            rows += own
            settings += [[_setting(group.settings.get(flag)) for flag in flags]] * len(own)
    return csv_text(line + rest for line, rest in zip(_lines(rows), settings, strict=True))


def pivots_as_csv(pivots: Sequence[Pivot]) -> str:
    """A paper's tables, one below the other. Each cell becomes the columns `<heading> <metric>_mean`, `_std`, `_n`."""
    rows = []
    differing = [name for name in Benchmark._fields if len({getattr(pivot.shared, name) for pivot in pivots}) > 1]
    flags = list(dict.fromkeys(flag for pivot in pivots for flag in pivot.row_flags))
    for pivot in pivots:
        metrics = {column: pivot.metrics(column) for column in pivot.columns}
        for key in pivot.rows:
            row = {name: _setting(getattr(pivot.shared, name)) for name in differing} | dict.fromkeys(flags, "")
            for flag, level in zip(pivot.row_flags, key, strict=True):
                row[flag] = "" if level is LACKING else text_cell(level.text)
            for column in pivot.columns:
                entry = pivot.cells.get((key, column))
                numbers = _pivot_cell(entry, metrics[column], bool(pivot.request.baseline))
                row |= {" ".join([*pivot.heading(column), name]): text for name, text in numbers.items()}
            rows.append(row)
    return csv_text(_lines(rows))


def _pivot_cell(entry: Entry | None, metrics: Sequence[str], differences: bool) -> dict[str, str]:
    """An empty cell still names its columns, which keeps those in order."""
    part = entry.part if entry else Group({}, "", "")
    baseline = entry.baseline if entry and entry.baseline is not entry.group else None
    numbers = _estimates(part, metrics) | (_differences(part, baseline, metrics) if differences else {})
    return numbers if entry else dict.fromkeys(numbers, "")
