"""The yardstick as a worker: its own code and process, with a clock that waits for its turn before each step."""

import itertools
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import yardstick
from benchmarks.timing import Pace


def main(device: str, steps: str) -> None:
    pace = Pace(int(steps), torch.device(device))
    events = itertools.cycle([pace.begin_step, pace.end_step])  # it reads the clock before and after each step

    def perf_counter() -> float:
        next(events)()
        return time.perf_counter()

    argv = [yardstick.__file__, "--device", device, "--steps", str(sys.maxsize)]
    with patch.object(yardstick, "time", SimpleNamespace(perf_counter=perf_counter)), patch.object(sys, "argv", argv):
        yardstick.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
