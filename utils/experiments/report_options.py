"""The flags of `report`. A `--config` file and the `report` section of a sweep file hold the same ones."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from utils import flag_types as kind
from utils.compat.mammoth_reader import LOG_FILE
from utils.errors import Refusal
from utils.experiments.command_parser import command_parser
from utils.experiments.yaml_file import read_yaml
from utils.parser import Parser
from utils.results.figure_options import PLOTS, WIDTHS, FigureOptions
from utils.results.measures import METRICS, SCORES
from utils.results.naming import SELECTOR
from utils.results.store import RESULT_FILE

ENDINGS = {".txt": "text", ".md": "md", ".tex": "latex", ".csv": "csv", ".html": "html", ".htm": "html"}
DESCRIPTION = """\
Tables and figures from finished runs, as mean ± standard deviation over seeds.

Examples:
  python main.py report                              everything under ./data/results
  python main.py report --baseline er --output report.html
  python main.py report --rows model --columns dataset buffer_size --caption "Accuracy" --output table.tex
  python main.py report --figures figures/ --figure_size one-column --no_title --ylim 20 100"""


class _Pairs(argparse.Action):
    """Collects words such as `sarl=Ours` as pairs."""

    def __init__(self, example: str, **options: Any) -> None:
        super().__init__(nargs="+", default=[], **options)
        self.example = example

    def __call__(self, parser: Any, namespace: Any, words: Any, option_string: str | None = None) -> None:
        pairs = list(getattr(namespace, self.dest))
        for word in words:
            if not (match := re.fullmatch(f"({SELECTOR.pattern})=(.+)", word, re.DOTALL)):
                raise argparse.ArgumentError(self, f"expected two parts, as in {self.example}, not {word!r}")
            pairs.append((match[1], " ".join(match[2].split())))
        setattr(namespace, self.dest, pairs)


def _label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:_./+-]+", text):
        raise argparse.ArgumentTypeError(f"expected letters, digits and :_./+- as in tab:main, not {text!r}")
    return text


def _size(text: str) -> tuple[float, float | None]:
    if width := WIDTHS.get(text.replace("_", "-")):
        return width, None
    inches = kind.number(float, f"{', '.join(WIDTHS)}, or 2 to 30 inches as in 5.5 or 5.5x2.5", lambda x: 2 <= x <= 30)
    across, _, down = text.partition("x")
    return inches(across), inches(down) if down else None


def add_layout_args(add: Callable[..., Any]) -> None:
    """The flags that `sweep` has too."""
    settings: dict[str, Any] = {"nargs": "+", "type": kind.setting, "metavar": "SETTING"}
    add("--rows", **settings, help="make a paper's table, with these settings down the side")
    add("--columns", **settings, help="the same, with these settings across the top")
    add("--metrics", nargs="+", choices=[*METRICS, "all"], metavar="NAME", help=f"all, or of: {' '.join(METRICS)}")
    add("--baseline", metavar="MODEL", help="add each row's difference from this method, paired by seed")
    add("--output", type=Path, metavar="FILE", help=f"write the report to this file: {' '.join(ENDINGS)}")


def add_names_arg(add: Callable[..., Any]) -> None:
    add("--names", action=_Pairs, example="sarl=Ours", metavar="OLD=NEW", help="rename methods, settings or values")


def add_figure_args(add: Callable[..., Any]) -> None:
    """The flags that `analyze` has too."""
    add("--figure_size", type=_size, metavar="SIZE", help=f"{', '.join(WIDTHS)}, or inches as in 5.5 or 5.5x2.5")
    add("--title", metavar="TEXT", help="the title above each figure (default: what it shows)")
    add("--no_title", action="store_const", dest="title", const="", help="no title, as for a paper's caption")


def build_parser() -> Parser:
    parser = command_parser("report", DESCRIPTION)
    add = parser.add_argument_group("which runs").add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help=f"searched for {RESULT_FILE} and Mammoth's {LOG_FILE}")
    add("--base_path", type=Path, metavar="DIR", help="without a FOLDER: as in training (default: ./data/)")
    add("--results_path", type=Path, metavar="DIR", help="without a FOLDER: as in training (default: results/)")
    add("--where", action=_Pairs, example="buffer_size=200", metavar="SETTING=A,B", help="keep only these runs")

    add = parser.add_argument_group("tables").add_argument
    add_layout_args(add)
    add("--format", choices=list(dict.fromkeys(ENDINGS.values())), help="default: by --output's ending, or else text")
    add("--per_seed", action="store_true", help="show each run, instead of the mean over seeds")
    add("--caption", metavar="TEXT", help="the table's caption, as plain text")
    add("--label", type=_label, help="the table's label in LaTeX, such as tab:main")
    add("--digits", type=kind.whole(0, 6), default=2, metavar="N", help="digits after the decimal point (default: 2)")

    add = parser.add_argument_group("tables and figures").add_argument
    add_names_arg(add)
    add("--order", nargs="+", default=[], metavar="NAME", help="these methods or values come first, in this order")
    add("--config", type=Path, metavar="YAML", help="a file of these flags; the command line overrides it")

    add = parser.add_argument_group("figures").add_argument
    add("--figures", type=Path, metavar="DIR", help="save the figures there as PDF and PNG, and their numbers as CSV")
    add("--plots", nargs="+", choices=PLOTS, default=PLOTS, metavar="NAME", help=f"only some of: {' '.join(PLOTS)}")
    add_figure_args(add)
    limits: dict[str, Any] = {"nargs": 2, "type": kind.finite_float, "metavar": ("LOW", "HIGH")}
    add("--ylim", **limits, help="the range of the axis in percent")
    add("--xlim", **limits, help="the range of the task axis, or of the cost if --plots is just flops or time")
    add("--colors", "--colours", action=_Pairs, example="sarl=teal", metavar="MODEL=COLOR", help="override a colour")
    return parser


def from_mapping(content: Any, where: object) -> argparse.Namespace:
    """The flags in a YAML mapping. `names`, `colors` and `where` are mappings themselves."""
    if not isinstance(content, dict):
        raise Refusal(f"{where} must map the flags of `report` to values, as in `rows: [buffer_size, model]`")
    parser, words = build_parser(), []
    try:
        for name, value in content.items():
            flag = "--" + name.lstrip("-").replace("-", "_")
            if flag not in parser.flags() or flag in ("--config", "--help"):
                parser.refuse_word(flag)
            words += [] if value is None else _words(flag, value, parser.flags()[flag].nargs)
        return parser.parse(words)
    except (Refusal, argparse.ArgumentTypeError) as error:
        raise Refusal(f"{where}: {error}") from None


def _words(flag: str, value: Any, nargs: Any) -> list[str]:
    if nargs == 0:
        return [flag] * kind.boolean(value)
    if isinstance(value, dict):
        texts = {key: ",".join(map(str, one)) if isinstance(one, list) else one for key, one in value.items()}
        value = [f"{key}={text or 'none' * (flag == '--where')}" for key, text in texts.items()]
    if isinstance(value, list):
        return [flag, *map(str, value)]
    return [flag, *value.split()] if nargs and "=" not in value else [f"{flag}={value}"]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The flags of a command line, on top of those of its --config file."""
    parser = build_parser()
    args = parser.parse(argv)
    if args.config:
        parser.set_defaults(**vars(from_mapping(read_yaml(args.config.expanduser()) or {}, args.config)))
        args = parser.parse(argv)
    check(args)
    return args


def check(args: argparse.Namespace) -> None:
    """Refuse what is wrong whatever the results are."""
    axes = [*(args.rows or ()), *(args.columns or ())]
    if twice := [flag for flag in axes if axes.count(flag) > 1]:
        raise Refusal(f"{twice[0]} is named twice in --rows and --columns")
    for flag in ("xlim", "ylim"):
        if (limits := getattr(args, flag)) and not -1e30 < limits[0] < limits[1] < 1e30:
            raise Refusal(f"--{flag} takes the lower limit and then a higher one, as in --{flag} 1 5")
    format_of(args)


def format_of(args: argparse.Namespace) -> str:
    if args.output is None:
        return args.format or "text"
    if args.output.name in (RESULT_FILE, LOG_FILE) or args.output.is_dir():
        raise Refusal(f"--output {args.output} is a folder or a file of results; name a file such as report.md")
    if name := args.format or ENDINGS.get(args.output.suffix.lower()):
        return name
    raise Refusal(f"--output {args.output} does not tell the format: end it in {' '.join(ENDINGS)}, or give --format")


def figure_options(args: argparse.Namespace) -> FigureOptions:
    """The figures show the first accuracy of --metrics."""
    width, height = args.figure_size or (None, None)
    metric = next((name for name in args.metrics or () if name in SCORES), "class_il")
    return FigureOptions(args.plots, width, height, args.title, args.xlim, args.ylim, dict(args.colors), metric)
