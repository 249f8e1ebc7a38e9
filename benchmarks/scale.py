"""Step time and memory in the last task, with ten times the buffer and with ten times the tasks.

    python benchmarks/scale.py [--model derpp] [--num_filters 64]

Each size has a process of its own, whose peak is that of the whole process. The default net is narrow, as costs that
grow with the buffer or the tasks show most beside a cheap step.
"""

import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import torch

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import timing
from benchmarks.workload import as_in_a_run, last_task, training
from utils.engine import cost

SIZES = (500, 5), (5000, 5), (500, 50), (5000, 50)  # buffer, tasks


def work(args: Namespace) -> None:
    buffer_size, n_tasks = args.worker
    flags = "--model", args.model, "--num_filters", args.num_filters, "--buffer_size", buffer_size, "--n_tasks", n_tasks
    with as_in_a_run(args.device) as path:
        model = last_task(args.device, *flags)
        turn = training(model, args.steps, path)
        while sys.stdin.readline():
            seconds = turn()
            on_gpu = torch.cuda.max_memory_allocated(args.device) if args.device.type == "cuda" else 0
            timing.answer(seconds, gpu_bytes=on_gpu, **cost.memory(model))


def main(argv: Sequence[str] | None = None) -> None:
    parser = timing.make_parser(__doc__, seconds=30, num_filters=20)
    parser.add_argument("--model", default="sarl", help="a method with a buffer (default: sarl)")
    parser.add_argument("--worker", type=int, nargs=2, help=SUPPRESS)
    args = timing.parse(parser, argv)
    if args.worker:
        work(args)
        return
    options = [f"--{name}={getattr(args, name)}" for name in ("device", "num_filters", "steps", "model")]
    with ExitStack() as stack:
        workers = {
            f"buffer {size:,}, {tasks} tasks": timing.Worker(__file__, *options, "--worker", size, tasks)
            for size, tasks in SIZES
        }
        for worker in workers.values():
            stack.enter_context(closing(worker))
        times = timing.interleave(workers, args.seconds)
    columns = {"buffer_MB": "buffer_bytes", "method_MB": "total_bytes", "process_peak_MB": "peak_bytes"}
    columns |= {"GPU_peak_MB": "gpu_bytes"} if args.device.type == "cuda" else {}
    megabytes = {
        title: {name: f"{worker.report[key] / 1e6:.1f}" for name, worker in workers.items()}
        for title, key in columns.items()
    }
    timing.print_ratios(times, **megabytes)


if __name__ == "__main__":
    main()
