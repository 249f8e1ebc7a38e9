"""The whole report as one CSV table, with one number in each cell and every setting that differs."""

import csv
import io
from collections.abc import Hashable, Iterable, Sequence

from utils.results.contrasts import Baselines, Contrasts, shown, varying
from utils.results.estimates import paired
from utils.results.groups import BENCHMARK_FLAGS, Comparison, Group
from utils.results.paper import published
from utils.results.tables import SCORES, Request, decimals, printable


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


def _measurements(group: Group, metrics: Sequence[str]) -> dict[str, str]:
    row: dict[str, str] = {}
    paper = published(group)
    for metric in metrics:
        mean, std, n = group.estimate(metric) or (None, None, 0)
        row |= {f"{metric}_mean": decimals(mean), f"{metric}_std": decimals(std), f"{metric}_n": str(n)}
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


def as_csv(comparisons: Sequence[Comparison], request: Request) -> str:
    """One line for each row of each table."""
    groups = [group for comparison in comparisons for group in comparison.groups]
    metrics, flags = request.metrics_of(groups), [flag for flag in varying(groups) if flag != "buffer_size"]
    rows = []
    for comparison in comparisons:
        baselines, contrasts = Baselines(request.baseline or "", comparison.groups), Contrasts(comparison.groups)
        for group in comparison.groups:
            row = _identity(group) | _measurements(group, metrics)
            if request.baseline:
                baseline = baselines.nearest(group)
                row["baseline"] = text_cell(contrasts.label(baseline)) if baseline else ""
                row |= _differences(group, baseline, metrics)
            rows.append(row)
    names = list(dict.fromkeys(name for row in rows for name in row))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([*names, *map(text_cell, flags)])
    for group, row in zip(groups, rows, strict=True):
        writer.writerow([*(row.get(name, "") for name in names), *(_setting(group.settings.get(f)) for f in flags)])
    return output.getvalue()
