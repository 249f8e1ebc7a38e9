"""The tables with which a sweep ends: the plain one, and then the layout that its file or its flags ask for."""

from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from utils.errors import notice
from utils.experiments import report_options
from utils.experiments.collect import collect_planned
from utils.experiments.report import SUMMARY_METRICS, settings_of, write_report
from utils.experiments.sweep.sweep_file import read_layout
from utils.results.naming import method_id

LAYOUT_FLAGS = ("rows", "columns", "metrics", "baseline", "output")


def layout_of(options: Namespace) -> Namespace:
    """The flags of `report` for a sweep. --rows or --columns on the command line replace both of the file's."""
    layout = read_layout(options.file)
    given = {flag: value for flag in LAYOUT_FLAGS if (value := getattr(options, flag, None))}
    if given.keys() & {"rows", "columns"}:
        layout.rows = layout.columns = None
    vars(layout).update(given)
    report_options.check(layout)
    return layout


def print_tables(planned: Iterable[tuple[Path, Mapping[str, Any]]], options: Namespace) -> None:
    """Report on these (run folder, resolved config) pairs. A layout that does not fit them costs no table."""
    runs, layout = collect_planned(planned), vars(layout_of(options))
    known = settings_of(runs)
    axes = {side: [flag for flag in layout[side] or () if flag in known] for side in ("rows", "columns")}
    if unknown := [flag for side in axes for flag in layout[side] or () if flag not in known]:
        notice(f"the table leaves out {', '.join(unknown)}, which no run of this sweep has")
    baseline = options.baseline or method_id(layout["baseline"] or "")  # flags may have narrowed the file's away
    layout = layout | {"baseline": baseline if any(run.settings["model"] == baseline for run in runs) else None}
    printed = layout | {"output": None, "format": None, "figures": None}
    plain = {"rows": None, "columns": None, "caption": None, "metrics": layout["metrics"] or SUMMARY_METRICS}
    write_report(runs, Namespace(**printed | plain))
    if any(axes.values()):
        print()
        write_report(runs, Namespace(**printed | axes))
    if layout["output"] or layout["figures"]:
        write_report(runs, Namespace(**layout | axes))
