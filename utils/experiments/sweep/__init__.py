"""`main.py sweep`: many runs, and their table. docs/sweeps.md is its manual."""

from argparse import Namespace
from collections.abc import Sequence

from utils.experiments.sweep import slurm_task
from utils.experiments.sweep.grid import Grid, parse_flags, parse_grid
from utils.experiments.sweep.options import build_parser, parse_options
from utils.experiments.sweep.sweep_file import read_sweep


def read_request(argv: Sequence[str]) -> tuple[Grid, Namespace]:
    """The runs that a command line asks for, and the sweep's own options."""
    options, training_flags = parse_options(argv)
    return read_sweep(options.file, parse_grid(options.grid, parse_flags(training_flags))), options


def run(argv: Sequence[str]) -> int:
    if not argv or {"-h", "--help"} & set(argv):
        build_parser().print_help()
        return 0 if argv else 2
    if argv[0] == slurm_task.FLAG:
        return slurm_task.run(argv[1:])
    grid, options = read_request(argv)

    from utils.experiments.sweep.launch import launch  # brings in torch, which all of the above does without

    return launch(grid, options)
