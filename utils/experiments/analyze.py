"""`main.py analyze RUN [RUN ...]`: figures of what nets have learned. docs/analysis.md is its manual."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from utils.atomic import write_text
from utils.errors import Failure, Refusal, notice
from utils.experiments.command_parser import command_parser
from utils.experiments.report_options import add_figure_args, add_names_arg
from utils.parser import Parser
from utils.results.contrasts import phrase
from utils.results.figure_options import FigureOptions
from utils.results.groups import Group
from utils.results.naming import Naming
from utils.results.runs import pooled_settings
from utils.results.settings import settings
from utils.results.tables import UNDEFINED, printable

NUMBERS_FILE = "analysis.json"
MAX_RUNS = 9
MAX_CLASSES = 1000
PUBLISHED = Naming()
TELLING = ("dataset", "buffer_size", "seed")  # these mean the same for every method

# The title, place in the numbers and format of each printed row.
ROWS = (
    ("mean similarity of two classes", "class_similarity", "mean", ".4f"),
    ("stored to final prototype, mean cosine", "stored_prototypes", "cosine_to_final", ".4f"),
    ("stored to final similarities, correlation", "stored_prototypes", "correlation", ".4f"),
    ("similarity within animals", "clusters", "within_animals", ".4f"),
    ("similarity within vehicles", "clusters", "within_vehicles", ".4f"),
    ("similarity between the two", "clusters", "between", ".4f"),
    ("pairs found similar", "superclasses", "pairs", "d"),
    ("of these, in one superclass", "superclasses", "shared", ".2%"),
    ("expected by chance", "superclasses", "chance", ".2%"),
)
SPARSITY_ROWS = {"zeros": "activations that are zero", "removed": "positive ones removed"}
DESCRIPTION = """\
Draw the features that trained networks have learned, with the runs side by side.

Examples:
  python main.py analyze data/results/seq-cifar10/sarl/*seed0*
  python main.py analyze RUN_A RUN_B --output figures --no_title --names sarl=Ours"""

Run = dict[str, Any]


def build_parser() -> Parser:
    parser = command_parser("analyze", DESCRIPTION)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help=f"a run's folder, or a checkpoint; at most {MAX_RUNS}")
    add("--output", type=Path, default=Path("analysis"), metavar="DIR", help="where the files go (default: analysis)")
    add("--device", default="auto", help="cpu, cuda, cuda:1, mps; auto is the best one present")
    add("--base_path", help="where the datasets are (default: where they were in training)")
    add("--data_dir", help="the images of seq-folder (default: where they were in training)")
    add("--models_dir", action="append", metavar="DIR", help="the folder of your own files, if the runs used any")
    add_names_arg(add)
    add_figure_args(add)
    return parser


def measure(path: Path, args: Namespace) -> Run:
    from utils.experiments.analysis import analyse
    from utils.experiments.trained import open_trained

    with open_trained(path, args.device, args.base_path, args.data_dir, args.models_dir) as trained:
        if (classes := trained.dataset.layout.seen_after(trained.last_task)) > MAX_CLASSES:
            raise Refusal(f"{path} has {classes:,} classes, and analyze draws at most {MAX_CLASSES:,}")
        trained.check_data()
        try:
            numbers = analyse(trained)
        except FloatingPointError as error:
            raise Failure(f"{path}: {error}") from error
    if untested := numbers["without_test_images"]:
        notice(f"{path}: {len(untested)} of {classes} classes have no test images, and are left out")
    return {"path": str(path), "settings": settings(trained.result["config"]), "task": trained.last_task + 1, **numbers}


def label(number: int, run: Run, runs: Sequence[Run], naming: Naming = PUBLISHED) -> str:
    """The run's number, method and backbone, and what else sets it apart from the others."""
    own = run["settings"]
    distinct = {
        flag: tuple(value) if isinstance(value, list) else value
        for flag, value in own.items()
        for other in (other["settings"] for other in runs)
        if other.get(flag, value) != value and flag != "backbone"
        if flag in TELLING or (other["model"], other["dataset"]) == (own["model"], own["dataset"])
    }
    split = "validation split" if own["validation"] else ""
    method = naming.method(Group(pooled_settings(own), "", ""))
    parts = [method, naming.value(own["backbone"]), f"after task {run['task']}", split, phrase(distinct)]
    return f"{number}: {', '.join(filter(None, parts))}"


def table_rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    rows = [(title, [run.get(part, {}).get(key) for run in runs], form) for title, part, key, form in ROWS]
    stages = dict.fromkeys(stage for run in runs for stage in run.get("sparsity", ()))
    for key, title in SPARSITY_ROWS.items():
        for stage in stages:
            values = [run.get("sparsity", {}).get(stage, {}).get(key) for run in runs]
            rows.append((f"{title}, {stage}", values, ".2%"))
    for title, values, form in rows:
        if any(value is not None for value in values):
            yield [title, *(UNDEFINED if value is None else format(value, form) for value in values)]


def print_numbers(runs: Sequence[Run]) -> None:
    for run in runs:
        print(printable(f"{run['label']} ({run['path']})"))
    headers = ["", *(f"run {number}" for number in range(1, len(runs) + 1))]
    if rows := list(table_rows(runs)):
        print(f"\n{tabulate(rows, headers, disable_numparse=True, colalign=['left', *['right'] * len(runs)])}\n")
    for number, run in enumerate(runs, 1):
        for name, reason in run["skipped"].items():
            print(f"skipped {name} for run {number}: {reason}")


def run(argv: list[str]) -> int:
    args = build_parser().parse(argv)
    paths, output = [path.expanduser() for path in args.runs], args.output.expanduser()
    if len(paths) > MAX_RUNS:
        raise Refusal(f"at most {MAX_RUNS} runs fit side by side, not {len(paths)}")
    if missing := [path for path in paths if not path.exists()]:
        raise Refusal(f"{missing[0]} does not exist: name a run's folder or a checkpoint")
    if output.is_file():
        raise Refusal(f"--output {output} is a file: name a folder")

    from utils.results.analysis_figures import draw
    from utils.results.plotting import save_figure

    naming = Naming(dict(args.names))
    width, height = args.figure_size or (None, None)
    measured = [measure(path, args) for path in paths]
    runs = [{"label": label(number, one, measured, naming), **one} for number, one in enumerate(measured, 1)]
    print_numbers(runs)
    write_text(output / NUMBERS_FILE, json.dumps({"runs": runs}, allow_nan=False) + "\n")
    names = []
    for name, figure in draw(runs, FigureOptions(width=width, height=height, title=args.title)):
        save_figure(figure, output, name)
        names.append(name)
    print(f"wrote {NUMBERS_FILE} and, as PDF and PNG, {', '.join(names) or 'no figure'} into {printable(str(output))}")
    return 0
