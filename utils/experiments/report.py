"""`main.py report`: tables and figures from result files. docs/reports.md is its manual."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.atomic import write_text
from utils.compat.mammoth_reader import LOG_FILE
from utils.errors import Refusal, notice, suggestion
from utils.experiments.collect import collect_planned, results
from utils.parser import Parser
from utils.results.formats import as_latex, as_markdown, as_text
from utils.results.groups import Comparison, compare
from utils.results.spreadsheet import as_csv
from utils.results.store import RESULT_FILE
from utils.results.tables import METRICS, Request, build_table, printable

if TYPE_CHECKING:
    from utils.results.figures import Drawing

ENDINGS = {".txt": "text", ".md": "md", ".tex": "latex", ".csv": "csv", ".html": "html", ".htm": "html"}
LAYOUTS = {"text": as_text, "md": as_markdown, "latex": as_latex}
SUMMARY_METRICS = ("class_il", "task_il", "aaa", "forgetting", "time")
MAX_DRAWN = 8


def build_parser() -> Parser:
    parser = Parser(prog="main.py report", description="Compare finished runs: mean ± std over seeds, and figures.")
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help=f"searched for {RESULT_FILE} and Mammoth's {LOG_FILE}")
    add("--base_path", type=Path, help="with no FOLDER, as in training (default: ./data/)")
    add("--results_path", type=Path, help="with no FOLDER, as in training (default: results/, under --base_path)")
    add("--format", choices=list(dict.fromkeys(ENDINGS.values())), help="default: by --output's ending, or else text")
    add("--output", type=Path, metavar="FILE", help="write the report there and not to the terminal")
    add("--baseline", metavar="MODEL", help="add each row's difference from this method, paired by seed")
    add("--metrics", nargs="+", choices=[*METRICS, "all"], metavar="NAME", help=f"all, or of: {' '.join(METRICS)}")
    add("--figures", type=Path, metavar="DIR", help="save the figures there, as PDF and PNG")
    return parser


def _folders(args: argparse.Namespace) -> list[Path]:
    if args.folders and (args.base_path or args.results_path):
        raise Refusal("name the results either as folders or with --base_path and --results_path, not both ways")
    default = (args.base_path or Path("data")).expanduser() / (args.results_path or Path("results")).expanduser()
    return [folder.expanduser() for folder in args.folders] or [default]


def _format(args: argparse.Namespace) -> str:
    if args.output is None:
        return args.format or "text"
    if args.output.name in (RESULT_FILE, LOG_FILE) or args.output.is_dir():
        raise Refusal(f"--output {args.output} is a folder or a file of results; name a file such as report.md")
    if kind := args.format or ENDINGS.get(args.output.suffix.lower()):
        return kind
    raise Refusal(f"--output {args.output} does not tell the format: end it in {' '.join(ENDINGS)}, or give --format")


def _request(args: argparse.Namespace, comparisons: Sequence[Comparison]) -> Request:
    baseline = args.baseline
    models = {group.model for comparison in comparisons for group in comparison.groups}
    if baseline is not None and baseline not in models and (baseline := baseline.replace("-", "_")) not in models:
        raise Refusal(f"--baseline {args.baseline} has no run here: {printable(suggestion(baseline, models))}")
    metrics = args.metrics and list(METRICS if "all" in args.metrics else dict.fromkeys(args.metrics))
    return Request(metrics, baseline)


def _draw(comparisons: Sequence[Comparison], folder: Path | None) -> "list[list[Drawing]]":
    """The figures of the first tables, saved in `folder` if there is one."""
    from utils.results.figures import draw
    from utils.results.plotting import file_name, save_figure

    drawings = [list(draw(comparison)) for comparison in comparisons[:MAX_DRAWN]]
    if len(drawings) < len(comparisons):
        notice(
            f"only the first {MAX_DRAWN} of {len(comparisons)} tables get figures; name fewer folders for the others"
        )
    if folder:
        taken: Counter[str] = Counter()
        for comparison, figures in zip(comparisons, drawings, strict=False):
            stem = file_name(comparison.title)
            taken[stem] += 1
            for name, _, figure in figures:
                save_figure(figure, folder, f"{stem}{f'_{taken[stem]}' * (taken[stem] > 1)}_{file_name(name)}")
        print(f"saved {sum(map(len, drawings))} figures as PDF and PNG in {folder}", file=sys.stderr)
    return drawings


def _show(text: str) -> None:
    """Print in whatever encoding the terminal has."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def print_summary(
    planned: Iterable[tuple[Path, Mapping[str, Any]]],
    metrics: Sequence[str] = SUMMARY_METRICS,
    baseline: str | None = None,
) -> None:
    """Print the tables of these (run folder, resolved config) pairs. A folder with no result counts in "n of m"."""
    request = Request(metrics, baseline)
    _show(as_text([build_table(comparison, request) for comparison in compare(collect_planned(planned))], []))


def run(argv: Sequence[str]) -> int:
    args = build_parser().parse(argv)
    folders, kind = _folders(args), _format(args)
    found = results(*folders, warn=bool(args.output) or kind != "text")
    comparisons, problems = compare(found.runs), found.problems
    request = _request(args, comparisons)
    drawings = _draw(comparisons, args.figures and args.figures.expanduser()) if args.figures or kind == "html" else []
    if kind == "csv":
        document = as_csv(comparisons, request)
    elif kind == "html":
        from utils.results.page import as_html

        document = as_html([build_table(comparison, request) for comparison in comparisons], drawings, problems)
    else:
        document = LAYOUTS[kind]([build_table(comparison, request) for comparison in comparisons], problems)
    if args.output:
        write_text(args.output.expanduser(), document)
        print(f"wrote {args.output}", file=sys.stderr)
    else:
        _show(document)
    return 0
