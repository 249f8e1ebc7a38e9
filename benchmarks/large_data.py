"""Peak memory of a whole run on a folder of 224-pixel images, and on ten times as many, under a memory cap.

    python benchmarks/large_data.py [--images 2500] [--cap_mb 1600] [--folder DIR]

Each run decodes its images into the cache, trains ER for one epoch on one task that holds them all, and is scored. The
net is a small MLP, so that the data and not the net decides the memory. The cap is Linux's limit on a process's own
memory (`ulimit -d`). The files and the cache need 0.45 MB of disk for each image.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

MAIN = Path(__file__).resolve().parents[1] / "main.py"
SIDE, CLASSES = 224, 10
RUN = "--model er --dataset seq-folder --n_tasks 1 --n_epochs 1 --backbone mnistmlp --mlp_hidden_size 8 --lr 1e-4"


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % CLASSES) / f"{number}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(path)


def measure(count: int, cap: int, parent: Path | None) -> tuple[int, float]:
    """The run's peak resident bytes, with the pages of the mapped cache, and its CPU seconds."""
    with tempfile.TemporaryDirectory(dir=parent) as base:
        write_images(Path(base, "images"), count)
        flags = f"{RUN} --image_size {SIDE} --augment 0 --device cpu --threads 1 --non_verbose".split()
        run = subprocess.Popen(
            [sys.executable, MAIN, *flags, "--base_path", base, "--data_dir", Path(base, "images")],
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )
        _, run.returncode, usage = os.wait4(run.pid, 0)
    if run.returncode:
        sys.exit(f"the run on {count:,} images failed under a cap of {cap / 1e6:,.0f} MB")
    return usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=2500, help="in the smaller run (default: 2500)")
    parser.add_argument("--cap_mb", type=int, default=1600, help="the cap on memory, in MB (default: 1600)")
    parser.add_argument("--folder", type=Path, help="where the images go meanwhile (default: the temporary folder)")
    args = parser.parse_args(argv)
    runs = {count: measure(count, args.cap_mb * 10**6, args.folder) for count in (args.images, 10 * args.images)}
    rows = [
        (count, count * 3 * SIDE**2 / 1e6, args.cap_mb, peak / 1e6, peak / runs[args.images][0], seconds)
        for count, (peak, seconds) in runs.items()
    ]
    headers = "images", "data MB", "cap MB", "peak MB", "peak ratio", "CPU seconds"
    print(tabulate(rows, headers, "github", floatfmt=("", ".0f", "", ".0f", ".2f", ".0f")))


if __name__ == "__main__":
    main()
