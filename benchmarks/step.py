"""A step of the main job's last task with every term on: the yardstick, each optimisation in turn, and the floor.

    python benchmarks/step.py [--quick] [--profile] [--bf16] [--device cuda]
    python benchmarks/step.py --flags="--model sarl_online --protocol online" --num_filters 20 --steps 5

The yardstick is SARL at width 64 whatever is asked for, so any other step is timed without it.
"""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import profile

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from backbone import ops
from backbone.kernels import load_kernels
from benchmarks import timing
from benchmarks.timing import Contender, Worker
from benchmarks.workload import KthValue, as_in_a_run, endless_steps, last_task, training, twin
from models.utils.continual_model import ContinualModel
from utils.engine.acceleration import StepPath, has_bf16_instructions
from utils.engine.cost import networks
from utils.engine.cuda_graphs import Recorder

PLAIN, DEFAULT = "+ one shared pass = plain path (--fast 0)", "= default path"
PROFILED_STEPS, PROFILE_ROWS = 3, 14


def channels_first(model: ContinualModel) -> ContinualModel:
    for net in networks(model):
        net.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        net.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    return model


def ladder(model: ContinualModel, args: Namespace) -> dict[str, Contender]:
    """Each entry adds one optimisation to the one before it."""
    device = model.device

    def rung(layout: Callable[[Any], Any] = lambda same: same, graphs: bool = False, **execution: Any) -> Contender:
        steps = args.steps if graphs else min(args.steps, timing.EAGER_STEPS)
        return training(layout(twin(model)), steps, StepPath(graphs), **execution)

    rungs = {}
    if not args.quick:
        apart = {"shared_pass": False}
        rungs["batched data, masks for loops"] = rung(channels_first, False, kernels=KthValue(), **apart)
        selection = "count-first" if device.type == "cpu" else "top-k"
        rungs[f"+ {selection} k-WTA"] = rung(channels_first, False, kernels=None, **apart)
        rungs["+ channels-last"] = rung(kernels=None, shared_pass=False)
    rungs[PLAIN] = rung(kernels=None)
    if device.type == "cpu":
        if not args.quick:
            rungs["+ fused BatchNorm, sum and k-WTA"] = rung(kernels=load_kernels(device, winograd=False))
        rungs[f"+ Winograd {DEFAULT}"] = rung()
    elif device.type == "cuda":
        if not args.quick:
            rungs["+ CUDA graph"] = rung(graphs=True, kernels=None)
            rungs["+ Triton k-WTA"] = rung(graphs=True, kernels=load_kernels(device, fused_norm=False))
        rungs[f"+ fused BatchNorm, sum and k-WTA {DEFAULT}"] = rung(graphs=True)
    if args.bf16 or (torch.cuda.is_bf16_supported(False) if device.type == "cuda" else has_bf16_instructions()):
        rungs["+ bfloat16"] = rung(graphs=True, precision="bf16")
    return rungs


class Convolutions(ops.Kernels):
    """Notes the convolutions of a step, and then runs only those, with the gradients that the step takes."""

    name = "noting"

    def __init__(self, model: ContinualModel) -> None:
        self.device = model.device
        self.calls: list[tuple[Tensor, nn.Conv2d]] = []
        self.gradients: dict[int, Tensor] = {}
        with ops.execution(kernels=self):
            next(endless_steps(twin(model), StepPath(False)))

    def convolve(self, x: Tensor, conv: nn.Conv2d) -> None:
        self.calls.append((x.detach().requires_grad_(x.requires_grad), conv))

    def run(self, **execution: Any) -> None:
        with ops.execution(**execution):
            for number, (x, conv) in enumerate(self.calls):
                if (out := ops.conv_norm(x, conv, nn.Identity())).requires_grad:
                    if number not in self.gradients:
                        self.gradients[number] = torch.randn_like(out)
                    torch.autograd.grad(out, [t for t in (x, conv.weight) if t.requires_grad], self.gradients[number])

    def floors(self, steps: int) -> dict[str, Contender]:
        runs: dict[str, Callable[[], None]] = {"floor: the convolutions alone": self.run}
        if self.device.type == "cpu":
            runs["PyTorch's convolutions alone"] = lambda: self.run(kernels=None)
        elif self.device.type == "cuda":  # from a graph, or this would time their launches
            recorder = Recorder(self.device)
            recorder.aside(self.run)
            runs = dict.fromkeys(runs, recorder.record(self.run)[0])
        return {name: timing.timed(run, steps, self.device) for name, run in runs.items()}


def print_profile(model: ContinualModel) -> None:
    """Where the default path's time is: by operation on a CPU, and by kernel, without a graph, on a GPU."""
    losses, on_gpu = endless_steps(twin(model), StepPath(False)), model.device.type == "cuda"
    next(losses)
    with profile() as profiler:
        seconds = timing.timed(lambda: next(losses), PROFILED_STEPS, model.device)()
    events = [event for event in profiler.key_averages() if (event.device_type.name == "CUDA") == on_gpu]
    spent = {e.key: (e.self_device_time_total if on_gpu else e.self_cpu_time_total) / PROFILED_STEPS for e in events}
    total = sum(spent.values()) if on_gpu else 1e6 * seconds
    rows = sorted(spent.items(), key=lambda row: -row[1])[:PROFILE_ROWS]
    rows.append(("all else" if on_gpu else "all else, and Python", total - sum(time for _, time in rows)))
    table = [[f"{name:.70}", f"{time / 1000:.2f}", f"{time / total:.1%}"] for name, time in rows]
    timing.print_table(table, ["profile of the default path", "ms per step", "share"])


def main(argv: Sequence[str] | None = None) -> None:
    parser = timing.make_parser(__doc__, seconds=40)
    parser.add_argument("--quick", action="store_true", help="only the yardstick, the plain and the default path")
    parser.add_argument("--bf16", action="store_true", help="time bfloat16 even without instructions for it")
    parser.add_argument("--profile", action="store_true", help="also show where the default path's time is")
    parser.add_argument("--flags", type=shlex.split, default=[], help="flags of main.py, for another step")
    args = timing.parse(parser, argv)
    with ExitStack() as stack:
        contenders: dict[str, Contender] = {}
        if args.num_filters == 64 and not args.flags:
            worker = Worker(Path(__file__).with_name("paced_yardstick.py"), args.device, min(args.steps, 10))
            contenders["yardstick"] = stack.enter_context(closing(worker))
        if stack.enter_context(as_in_a_run(args.device)).fallbacks:
            raise SystemExit("the default path is not available here, so it cannot be timed")
        model = last_task(args.device, "--model", "sarl", "--num_filters", args.num_filters, *args.flags)
        contenders |= ladder(model, args)
        if not args.quick:
            contenders |= Convolutions(model).floors(args.steps)
        timing.print_ratios(timing.interleave(contenders, args.seconds))
        if args.profile:
            print_profile(model)


if __name__ == "__main__":
    main()
