"""The time and the peak memory of a whole command of main.py, which gets all flags that are not named here.

    python benchmarks/whole_run.py --n_epochs 2 --warmup_epochs 0 --debug_mode
    python benchmarks/whole_run.py --dataset seq-tinyimg --n_epochs 2 --warmup_epochs 0 --debug_mode --stop_after 2

The default is SARL on Seq-CIFAR100. Without --base_path the data is synthetic, and as large as the real set.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.synthetic import write_cifar100, write_tiny_imagenet
from utils.flag_types import positive_int
from utils.results.runs import name_hardware

MAIN = Path(__file__).resolve().parents[1] / "main.py"
WRITERS = {"seq-cifar100": write_cifar100, "gcil-cifar100": write_cifar100, "seq-tinyimg": write_tiny_imagenet}


def print_figures(result: dict, seconds: float, peak_bytes: int) -> None:
    environment, epochs = result["environment"], result["epochs"]
    steps, stepping = (sum(epoch[key] for epoch in epochs) for key in ("steps", "seconds"))
    print(f"{name_hardware(environment)}, torch {environment['torch']}")
    print(f"step path: {environment['step_path']}; fallbacks: {'; '.join(environment['fallbacks']) or 'none'}")
    print(f"whole command: {seconds:.1f} s; peak of main memory: {peak_bytes / 1e9:.2f} GB")
    last = 1000 * epochs[-1]["seconds"] / epochs[-1]["steps"]
    print(f"{len(result['class_il'])} task(s), {steps:,} steps: {stepping:.1f} s; the last epoch's: {last:.2f} ms each")


def main(argv: Sequence[str] | None = None) -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter, allow_abbrev=False)
    parser.add_argument("--dataset", default="seq-cifar100", help=f"all but {', '.join(WRITERS)} need --base_path")
    parser.add_argument("--base_path", help="where the real data is")
    parser.add_argument("--per_class", type=positive_int, default=500, help="synthetic training images (default: 500)")
    args, flags = parser.parse_known_args(argv)
    if not (args.base_path or args.dataset in WRITERS):
        parser.error(f"there is no synthetic {args.dataset}: give --base_path")
    with tempfile.TemporaryDirectory() as folder:
        if not args.base_path:
            WRITERS[args.dataset](Path(folder), args.per_class)
        places = ["--dataset", args.dataset, "--base_path", args.base_path or folder, "--results_path", folder]
        start = time.perf_counter()
        run = subprocess.Popen([sys.executable, MAIN, "--model", "sarl", *flags, *places], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(run.pid, 0)
        seconds, run.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        results = list(Path(folder).rglob("result.json"))
        if run.returncode or not results:
            raise SystemExit(f"main.py ended with status {run.returncode} and no finished run")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print_figures(json.loads(results[0].read_text()), seconds, peak)


if __name__ == "__main__":
    main()
