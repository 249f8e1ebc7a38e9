"""Timing contenders in turn, so that whatever slows the machine slows them all, and printing their ratios."""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import torch
from tabulate import tabulate

from utils.conf import get_device
from utils.engine.environment import describe_device
from utils.errors import Refusal
from utils.flag_types import non_negative_float, positive_int
from utils.results.runs import name_hardware

Contender = Callable[[], float]
"""Takes one turn, and gives the seconds per step."""

MIN_ROUNDS = 3
GPU_STEPS = 312  # an epoch of the main job, so that each turn pays for one capture
EAGER_STEPS = 25  # the most in a turn that has no capture to spread over an epoch
REPORT = "turn "  # starts the lines that a worker means for its parent


def make_parser(description: str | None, seconds: float, num_filters: int = 64) -> argparse.ArgumentParser:
    """With the options that all benchmarks of steps have."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", default="auto", help="cpu, cuda, ... (default: the best one present)")
    add("--num_filters", type=positive_int, default=num_filters, help="the net's width (default: %(default)s)")
    add("--seconds", type=non_negative_float, default=seconds, help="time rounds for this long (default: %(default)s)")
    add("--steps", type=positive_int, help=f"steps in a turn (default: 1 on a CPU, else {GPU_STEPS})")
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, resolved. Prints what the figures that follow are measured on."""
    args = parser.parse_args(argv)
    try:
        args.device = get_device(args.device)
    except Refusal as refusal:
        parser.error(str(refusal))
    args.steps = args.steps or (1 if args.device.type == "cpu" else GPU_STEPS)
    print(f"{name_hardware(describe_device(args.device))}, torch {torch.__version__}\n", flush=True)
    return args


def clock(device: torch.device) -> float:
    """The time at which the device has done its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def timed(step: Callable[[], Any], steps: int, device: torch.device) -> Contender:
    def turn() -> float:
        start = clock(device)
        for _ in range(steps):
            step()
        return (clock(device) - start) / steps

    return turn


def interleave(contenders: Mapping[str, Contender], seconds: float) -> dict[str, list[float]]:
    """Each contender's seconds per step in each round. A first round warms up, and is not counted."""
    for turn in contenders.values():
        turn()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        for name, turn in contenders.items():
            times[name].append(turn())
        rounds += 1
    return times


def print_ratios(times: Mapping[str, Sequence[float]], **columns: Mapping[str, Any]) -> None:
    """A table of medians. Speed is relative to the first contender's in the same round."""
    first, reference = next(iter(times.items()))
    rows = []
    for name, own in times.items():
        speeds = [theirs / ours for theirs, ours in zip(reference, own, strict=True)]
        figures = f"{1000 * median(own):.2f}", f"{median(speeds):.2f}×", f"{min(speeds):.2f} to {max(speeds):.2f}"
        rows.append([name, *figures, *(column.get(name, "") for column in columns.values())])
    headers = ["", "ms per step", "speed", "range", *(name.replace("_", " ") for name in columns)]
    print_table(rows, headers)
    print(f"Medians of {len(reference)} interleaved rounds. Speed is relative to: {first}.\n", flush=True)


def print_table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n")


class Worker:
    """A contender in a process of its own, which keeps to a `Pace`. `report` is what it said after its latest turn."""

    def __init__(self, *arguments: object) -> None:
        command = [sys.executable, *map(str, arguments)]
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.report: dict[str, Any] = {}

    def __call__(self) -> float:
        with suppress(BrokenPipeError):
            print(file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith(REPORT):
                self.report = json.loads(line.removeprefix(REPORT))
                return self.report["seconds"]
        raise SystemExit(f"{self.process.args[1]} ended early, with status {self.process.wait()}")

    def close(self) -> None:
        self.process.communicate()


class Pace:
    """The worker's side: steps are taken when the parent asks, and the process ends when it stops asking."""

    def __init__(self, steps: int, device: torch.device) -> None:
        self.steps, self.device = steps, device
        self.taken, self.seconds, self.started = 0, 0.0, 0.0

    def begin_step(self) -> None:
        if not self.taken and not sys.stdin.readline():
            raise SystemExit
        self.started = clock(self.device)

    def end_step(self) -> None:
        self.taken, self.seconds = self.taken + 1, self.seconds + clock(self.device) - self.started
        if self.taken == self.steps:
            answer(self.seconds / self.steps)
            self.taken, self.seconds = 0, 0.0


def answer(seconds: float, **more: Any) -> None:
    """End a worker's turn."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"\n{REPORT}{json.dumps({'seconds': seconds, 'peak_bytes': peak} | more)}", flush=True)
