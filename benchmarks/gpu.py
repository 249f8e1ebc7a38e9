"""Run all GPU tests and benchmarks, and write what they print to a file. It ends within eight minutes.

    python benchmarks/gpu.py [--out gpu-figures.md]

Each part has a time limit. One that fails or runs past it is marked in the file, and the exit status is then 1.
The tests need `pip install -e ".[dev]"`. The comparison with Avalanche is included if that is on the path (see
versus_avalanche.py).
"""

import argparse
import importlib.util
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
DEADLINE = 460  # seconds for all parts; what one leaves of its share goes to the later ones
PARTS = [  # arguments of Python, and a share of the time
    ("-m pytest -q -n auto --maxprocesses 8 --tb short tests/test_gpu.py", 120),
    ("benchmarks/step.py --device cuda --profile --steps 312 --seconds 0", 130),
    ("benchmarks/whole_run.py --device cuda --n_epochs 3 --warmup_epochs 0 --non_verbose", 70),
    ("benchmarks/kwta.py --device cuda --seconds 5 --train_steps 300", 35),
    ("benchmarks/scale.py --device cuda --seconds 5", 50),
]
AVALANCHE = ("benchmarks/versus_avalanche.py --device cuda --seconds 0", 55)


def run_part(arguments: str, limit: float) -> tuple[str, str]:
    """How it ended, and what it printed."""
    command = [sys.executable, "-u", *shlex.split(arguments)]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            status = subprocess.run(command, cwd=ROOT, stdout=output, stderr=output, timeout=limit).returncode
            ending = f"FAILED with status {status}" if status else "done"
        except subprocess.TimeoutExpired:
            ending = "FAILED to end in time"
        output.seek(0)
        return ending, output.read().strip()


def run_parts(parts: Sequence[tuple[str, float]], out: Path, deadline: float) -> int:
    """Writes each part as it ends, and gives the exit status."""
    end, failed = time.monotonic() + deadline, False
    with out.open("w", encoding="utf-8") as file:
        for number, (arguments, _) in enumerate(parts):
            start = time.monotonic()
            ending, printed = run_part(arguments, end - start - sum(share for _, share in parts[number + 1 :]))
            heading = f"`python {arguments}`: {ending}, {time.monotonic() - start:.0f} s"
            print(f"## {heading}\n\n```\n{printed}\n```\n", file=file, flush=True)
            print(heading, flush=True)
            failed |= ending != "done"
    print(f"Figures: {out}")
    return int(failed)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-figures.md"), help="default: %(default)s")
    args = parser.parse_args(argv)
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device here")
    return run_parts([*PARTS, AVALANCHE] if importlib.util.find_spec("avalanche") else PARTS, args.out, DEADLINE)


if __name__ == "__main__":
    sys.exit(main())
