"""`main.py report`: tables and figures from result files. docs/reports.md is its manual."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.atomic import write_text
from utils.errors import Refusal, notice, suggestion
from utils.experiments.collect import collect_planned, results
from utils.experiments.report_options import ENDINGS, build_parser, figure_options, format_of, parse
from utils.flag_types import setting
from utils.results.contrasts import has_value, shown
from utils.results.formats import as_markdown, as_text
from utils.results.groups import Comparison, Group, compare, pool, with_later_flags
from utils.results.latex import as_latex
from utils.results.measures import METRICS
from utils.results.naming import METHODS, VALUES, Naming, method_id, selects
from utils.results.pivot import BENCHMARK, Pivot, pivots
from utils.results.pivot_table import build_pivot
from utils.results.runs import Run
from utils.results.spreadsheet import as_csv, pivots_as_csv
from utils.results.tables import Request, build_table, captioned, printable

if TYPE_CHECKING:
    from utils.results.figures import Drawing

__all__ = ["ENDINGS", "build_parser", "print_summary", "run", "write_report"]

LAYOUTS = {"text": as_text, "md": as_markdown, "latex": as_latex}
SUMMARY_METRICS = ("class_il", "task_il", "aaa", "forgetting", "time")
MAX_DRAWN = 8


def _folders(args: Namespace) -> list[Path]:
    if args.folders and (args.base_path or args.results_path):
        raise Refusal("name the results either as folders or with --base_path and --results_path, not both ways")
    default = (args.base_path or Path("data")).expanduser() / (args.results_path or Path("results")).expanduser()
    return args.folders or [default]


def settings_of(runs: Iterable[Run]) -> set[str]:
    """What --rows, --columns and --where can name."""
    return {"seed", "data", *(flag for run in runs for flag in run.settings)}


def _check_settings(args: Namespace, runs: Sequence[Run]) -> None:
    known = settings_of(runs)
    named = {"rows": args.rows, "columns": args.columns, "where": [setting(flag) for flag, _ in args.where]}
    for option, flags in named.items():
        for flag in (flag for flag in flags or () if flag not in {*known, *BENCHMARK, "buffer_size"}):
            raise Refusal(printable(f"--{option}: no run here has the setting {flag}: {suggestion(flag, known)}"))


def _selected(runs: Sequence[Run], where: Sequence[tuple[str, str]]) -> Sequence[Run]:
    """A run without a buffer passes any buffer size. Any other setting that a run lacks counts as none."""
    runs = with_later_flags(runs) if where else runs
    for name, text in dict(where).items():
        flag, words = setting(name), [text, *text.split(",")]
        words += map(method_id, list(words)) if flag == "model" else ()
        values = [(run.settings | {"seed": run.seed, "data": run.data}).get(flag) for run in runs]
        runs = [
            run
            for run, value in zip(runs, values, strict=True)
            if (flag == "buffer_size" and value is None) or any(has_value(value, word.strip()) for word in words)
        ]
        if not runs:
            raise Refusal(
                printable(f"--where {name}={text} leaves no run: {suggestion(text, set(map(shown, values)))}")
            )
    return runs


def _warn_of_unused(args: Namespace, groups: Sequence[Group]) -> None:
    """Published names pass, so that one file can name and order the methods of all the tables of a paper."""
    words = {word for group in groups for flag, value in group.settings.items() for word in (flag, shown(value))}
    words |= {*METRICS, *METHODS, *VALUES, "seed"}
    for option, selectors in {"names": dict(args.names), "order": args.order, "colors": dict(args.colors)}.items():
        for selector in selectors:
            if not ({selector, method_id(selector)} & words or any(selects(selector, group) for group in groups)):
                hint = suggestion(selector, {group.model for group in groups})
                notice(printable(f"--{option}: no run here matches {selector}: {hint}"))


def _request(args: Namespace, groups: Sequence[Group]) -> Request:
    baseline, models = args.baseline, {group.model for group in groups}
    if baseline is not None and baseline not in models and (baseline := method_id(baseline)) not in models:
        raise Refusal(f"--baseline {args.baseline} has no run here: {printable(suggestion(baseline, models))}")
    metrics = args.metrics and list(METRICS if "all" in args.metrics else dict.fromkeys(args.metrics))
    naming = Naming(dict(args.names), args.order)
    return Request(metrics, baseline, args.rows or (), args.columns or (), args.per_seed, naming, args.digits)


def _draw(comparisons: Sequence[Comparison], args: Namespace) -> "list[list[Drawing]]":
    """The figures of the first benchmarks, saved if --figures names a folder."""
    from utils.results.figures import draw
    from utils.results.plotting import file_name, save_figure

    drawings = [list(draw(comparison, figure_options(args))) for comparison in comparisons[:MAX_DRAWN]]
    if len(drawings) < len(comparisons):
        notice(f"only the first {MAX_DRAWN} of {len(comparisons)} benchmarks get figures; --where selects others")
    if folder := args.figures and args.figures.expanduser():
        taken: Counter[str] = Counter()
        for comparison, figures in zip(comparisons, drawings, strict=False):
            stem = file_name(comparison.title)
            taken[stem] += 1
            for name, _, figure in figures:
                save_figure(figure, folder, f"{stem}{f'_{taken[stem]}' * (taken[stem] > 1)}_{file_name(name)}")
        count = sum(map(len, drawings))
        print(f"saved {count} figure(s) as PDF and PNG, with their numbers as CSV, in {folder}", file=sys.stderr)
    return drawings


def _by_table(
    drawings: "list[list[Drawing]]", comparisons: Sequence[Comparison], tables: Sequence[Pivot]
) -> "list[list[Drawing]]":
    """A paper's table has the figures of all its benchmarks."""
    own = {comparison.benchmark: figures for comparison, figures in zip(comparisons, drawings, strict=False)}
    return [[figure for one in table.comparisons for figure in own.get(one.benchmark, ())] for table in tables]


def _show(text: str) -> None:
    """Print in whatever encoding the terminal has."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def write_report(runs: Sequence[Run], args: Namespace, problems: Sequence[str] = ()) -> None:
    """Print or save what the flags of `report` ask for."""
    kind, comparisons = format_of(args), compare(_selected(runs, args.where))
    groups = [group for comparison in comparisons for group in comparison.groups]
    request = _request(args, groups)
    for_paper = bool(request.rows or request.columns)
    comparisons = request.naming.applied(comparisons, published_order=for_paper)
    grids = pivots(comparisons, request) if for_paper else []
    drawings = _draw(comparisons, args) if args.figures or kind == "html" else []
    if kind == "csv":
        document = pivots_as_csv(grids) if grids else as_csv(comparisons, request)
    else:
        tables = [*map(build_pivot, grids)] or [build_table(comparison, request) for comparison in comparisons]
        tables = captioned(tables, args.caption, args.label)
        if kind == "html":
            from utils.results.page import as_html

            document = as_html(tables, _by_table(drawings, comparisons, grids) or drawings, problems)
        else:
            document = LAYOUTS[kind](tables, problems)
    if args.output:
        write_text(args.output.expanduser(), document)
        print(f"wrote {args.output}", file=sys.stderr)
    else:
        _show(document)


def print_summary(
    planned: Iterable[tuple[Path, Mapping[str, Any]]],
    metrics: Sequence[str] = SUMMARY_METRICS,
    baseline: str | None = None,
) -> None:
    """Print the tables of these (run folder, resolved config) pairs. A folder with no result counts in "n of m"."""
    write_report(collect_planned(planned), Namespace(**vars(parse([])) | {"metrics": metrics, "baseline": baseline}))


def run(argv: Sequence[str]) -> int:
    args = parse(argv)
    found = results(*_folders(args), warn=format_of(args) != "text" or bool(args.output))
    _check_settings(args, found.runs)
    if args.names or args.order or args.colors:
        _warn_of_unused(args, pool(found.runs))
    write_report(found.runs, args, found.problems)
    return 0
