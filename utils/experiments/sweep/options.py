"""The sweep's own flags, set apart from those that it passes on to training."""

import argparse
import math
import re
from collections.abc import Callable, Sequence

from utils import flag_types as kind
from utils.errors import Refusal, suggestion
from utils.experiments.command_parser import command_parser
from utils.experiments.report_options import add_layout_args
from utils.experiments.sweep.summary import layout_of
from utils.experiments.sweep.sweep_file import shipped_names
from utils.parser import Parser, underscored

SLURM_FLAGS = ("partition", "time", "mem", "gpus", "runs_per_job", "sbatch", "detach")
DEFAULT_MINUTES = 240
DESCRIPTION = """\
Train many runs and print their table. The same command skips finished runs and resumes the others.

Examples:
  python main.py sweep --model sarl derpp er_ace --dataset seq-cifar100 --seed 1 3 5
  python main.py sweep --model er --dataset seq-digits --grid lr=0.01,0.03,0.1 --validation
  python main.py sweep paper/table1 --slurm --gpus 1 --output table1.tex

--model, --dataset, --buffer_size and --seed take several values. Every other training flag (main.py --help) goes to
the methods that have it. --dry_run lists the runs, and --overwrite repeats them. --validation picks each method's
best settings in the grid on held-out training data, and then scores those on the test set."""


def _minutes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,7})|(?:(\d{1,3})-)?(\d{1,4}):(\d\d):(\d\d)", text)):
        raise argparse.ArgumentTypeError(f"expected minutes or [DAYS-]HH:MM:SS, not {text!r}")
    alone, days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return kind.positive_int(str(alone + (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)))


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
        return text

    return check


def build_parser() -> Parser:
    parser = command_parser("sweep", DESCRIPTION)
    add, count = parser.add_argument, kind.whole(1, 1024)
    add("file", nargs="?", metavar="FILE", help=f"a YAML file of runs, or one of ours: {', '.join(shipped_names())}")
    add("--grid", nargs="+", action="extend", default=[], metavar="NAME=A,B", help="try these values of a flag")
    add("--jobs", type=count, metavar="N", help="runs at once (default: one per GPU, or 1); on Slurm, jobs at once")
    add("--tune_metric", choices=["class_il", "task_il", "aaa"], help="what --validation maximises (default: class_il)")
    add_layout_args(parser.add_argument_group("the table, as in `report`").add_argument)

    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="submit one job array, and wait for it")
    add("--partition", type=_matching(".+", "a name"), metavar="NAME", help="default: the cluster's")
    add("--time", type=_minutes, help=f"minutes or [DAYS-]HH:MM:SS until a job requeues (default: {DEFAULT_MINUTES})")
    add("--mem", type=_matching(r"(?i)\d+[KMGT]B?", "a size with its unit, such as 16G"), help="per job, as in 16G")
    gpus = _matching(r"([\w.-]+:)?\d{1,2}", "a number, or TYPE:NUMBER")
    add("--gpus", type=gpus, metavar="[TYPE:]N", help="per job (default: 1 with --device cuda, or else none)")
    add("--runs_per_job", type=count, metavar="N", help="runs side by side in a job, sharing its GPUs (default: 1)")
    setting = _matching(r"[a-z][a-z_-]*(=.+)?", "NAME or NAME=VALUE, such as account=lab")
    add("--sbatch", type=setting, nargs="+", action="extend", metavar="NAME=VALUE", help="other options of sbatch")
    add("--detach", action="store_true", default=None, help="submit and return; the same command collects the results")
    return parser


def parse_options(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, list[str]]]:
    """The sweep's own options, and the words after each other flag."""
    parser = build_parser()
    flags = parser.flags()
    own: list[str] = []
    training: dict[str, list[str]] = {}
    words = own
    for word in underscored(argv):
        flag, equals, value = word.partition("=")
        if word.startswith("--") and flag not in flags:
            earlier = training.get(flag[2:], []) if flag == "--models_dir" else []  # the one flag that adds up
            words = training[flag[2:]] = [*earlier, *([value] if equals else [])]
        else:
            words = own if word.startswith("--") else words
            words.append(word)
    shipped = shipped_names()
    for name, values in training.items():
        if files := [word for word in values[1:] if word in shipped or word.endswith((".yaml", ".yml"))]:
            raise Refusal(f"{files[0]} would be a value of --{name}: name the sweep file before the flags")
    options = parser.parse(own)
    if not options.slurm and (given := [name for name in SLURM_FLAGS if getattr(options, name) is not None]):
        raise Refusal(f"--{given[0]} is for a cluster: add --slurm, or leave it out")
    layout_of(options)  # a bad layout is refused before anything trains
    return options, training


def refuse_unknown(name: str, training_flags: set[str], where: str) -> None:
    """Refuse a flag that none of the sweep's runs has."""
    own = {flag[2:] for flag in build_parser().flags()}
    if name in own:
        raise Refusal(f"{where}{name} is no training flag: give --{name} on the command line, with one value")
    hint = suggestion(f"--{name}", (f"--{flag}" for flag in training_flags | own))
    hint = hint if hint.startswith("did you mean") else "`main.py --model M --help` lists a method's flags"
    raise Refusal(f"{where}no method in this sweep has the flag --{name}: {hint}")
