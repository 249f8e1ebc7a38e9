"""An online step of sarl_plus beside one of sarl_online, and what Muon and strong augmentation cost.

    python benchmarks/switches.py [--num_filters 20] [--device cuda]

It is the last task of Seq-CIFAR100. On a CPU it takes one thread and reports CPU time, not wall-clock time.
"""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import timing
from benchmarks.timing import Contender
from benchmarks.workload import as_in_a_run, endless_steps, last_task, training
from utils.engine.acceleration import StepPath
from utils.engine.cost import memory
from utils.engine.flops import FlopCount

STEPS = ("sarl_online --warmup_iters 0", "sarl_plus", "sarl_plus --optimizer sgd", "sarl_plus --augment strong")


def in_cpu_time(turn: Contender, steps: int) -> Contender:
    def timed_turn() -> float:
        start = time.process_time()
        turn()
        return (time.process_time() - start) / steps

    return timed_turn


def main(argv: Sequence[str] | None = None) -> None:
    torch.set_num_threads(1)
    args = timing.parse(timing.make_parser(__doc__, seconds=40, num_filters=20), argv)
    with as_in_a_run(args.device):
        contenders, flops, kept = {}, {}, {}
        for name in STEPS:
            flags = f"--protocol online --num_filters {args.num_filters} --model {name}".split()
            model = last_task(args.device, *flags)
            with FlopCount() as count:
                next(endless_steps(model, StepPath(False)))
            flops[name], kept[name] = f"{count.total / 1e9:.1f}", f"{memory(model)['total_bytes'] / 2**20:.1f}"
            turn = training(model, args.steps, StepPath(True))
            contenders[name] = in_cpu_time(turn, args.steps) if args.device.type == "cpu" else turn
        timing.print_ratios(timing.interleave(contenders, args.seconds), GFLOP=flops, MiB_kept=kept)


if __name__ == "__main__":
    main()
