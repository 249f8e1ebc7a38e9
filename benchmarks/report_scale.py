"""How long `report` takes over many results, beside the time that it takes just to parse the same files.

    python benchmarks/report_scale.py [--results 10000] [--formats text csv html]

The results are random numbers in the shape of real ones: a grid over 20 methods, 5 seeds, 5 tasks of 50 epochs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MAIN = Path(__file__).resolve().parents[1] / "main.py"
SEEDS, METHODS, DATASETS, TASKS, EPOCHS = 5, 20, 2, 5, 50
METRICS = ("class_il", "task_il", "aaa", "forgetting", "stability", "plasticity", "trade_off")


def made_up(index: int, rng: random.Random) -> dict[str, Any]:
    index, seed = divmod(index, SEEDS)
    index, method = divmod(index, METHODS)
    step, dataset = divmod(index, DATASETS)
    defaults = {"model": f"method{method}", "dataset": f"dataset{dataset}", "n_tasks": TASKS, "lr": 0.001}
    defaults |= {f"flag{number}": number for number in range(40)}
    matrix = [[rng.uniform(0, 100) for _ in range(task + 1)] for task in range(TASKS)]
    return {
        "format": 1,
        "status": "finished",
        "seconds": rng.uniform(100, 200),
        "config": defaults | {"seed": seed, "lr": (step + 1) / 1000},
        "default_settings": defaults,
        "tasks": [{str(task): 5000} for task in range(TASKS)],
        "class_il": matrix,
        "task_il": matrix,
        "task_probability": [rng.random() / TASKS for _ in range(TASKS)],
        "metrics": {metric: rng.uniform(0, 100) for metric in METRICS},
        "epochs": [{"task": 0, "epoch": 0, "steps": 312, "seconds": 1.2345, "loss": 0.12345}] * (TASKS * EPOCHS),
        "environment": {"data_fingerprint": "made-up"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=int, default=10_000)
    parser.add_argument("--formats", nargs="+", default=["text", "csv", "html"])
    args, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index), "result.json") for index in range(args.results)]
        for index, path in enumerate(paths):
            path.parent.mkdir()
            path.write_text(json.dumps(made_up(index, rng)))
        start = time.perf_counter()
        for path in paths:
            json.loads(path.read_bytes())
        parsing = time.perf_counter() - start
        print(f"parsing {args.results:,} files: {parsing:.1f} s")
        for kind in args.formats:
            command = [sys.executable, str(MAIN), "report", folder, "--format", kind, "--baseline", "method0"]
            start = time.perf_counter()
            size = len(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            seconds = time.perf_counter() - start
            print(f"{kind}: {seconds:.1f} s, {seconds / parsing:.1f} times the parsing, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
