"""sarl: SARL and its continual-learning baselines.

Examples:
  python main.py --model sarl --dataset seq-digits       a first run, with nothing to download
  python main.py --model derpp --dataset seq-cifar100 --buffer_size 500 --seed 1
  python main.py sweep --model sarl derpp --dataset seq-digits --seed 0 1 2
  python main.py report --output report.html

Commands:
  main.py --model M --dataset D [flags]   train, or resume an interrupted run
  main.py sweep ...                       many runs, and their table
  main.py report [FOLDER ...]             tables and figures from result files
  main.py analyze RUN ...                 figures of what a net has learned
  main.py evaluate CHECKPOINT             score a checkpoint
  main.py predict CHECKPOINT IMAGES       classify image files
  main.py learn RUN --data_dir FOLDER     teach a finished run new classes
  main.py list                            the methods, datasets and backbones

Each takes --help. With --model and --dataset, --help adds their own flags.
"""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from utils.errors import CodeError, Refusal, suggestion

COMMANDS = {
    "sweep": "utils.experiments.sweep",
    "report": "utils.experiments.report",
    "analyze": "utils.experiments.analyze",
    "evaluate": "utils.experiments.evaluate",
    "predict": "utils.experiments.predict",
    "learn": "utils.experiments.learn",
    "list": "utils.experiments.listing",
}


def dispatch(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        return importlib.import_module("sarl.utils.experiments.train").run(argv, __doc__)
    if argv[0] not in COMMANDS:
        raise Refusal(f"unknown command {argv[0]!r}: {suggestion(argv[0], COMMANDS)}")
    return importlib.import_module(f"sarl.{COMMANDS[argv[0]]}").run(argv[1:])


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    try:
        status = dispatch([str(word) for word in (sys.argv[1:] if argv is None else argv)])
        sys.stdout.flush()
        return status
    except Refusal as refusal:
        if isinstance(refusal, CodeError):
            traceback.print_exception(refusal.__cause__)
        print(f"error: {' '.join(str(refusal).splitlines())}", file=sys.stderr)
        return refusal.status
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`; what is still buffered must not fail again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


if __name__ == "__main__":
    sys.exit(main())
