"""Runs command lines in forked children and kills them with SIGKILL, so that torch is imported only once.

    python killable.py SEED < {"name": [word, ...], ...}

Each command is killed up to three times: within a step, within a write, and just after one. Then it runs to its end.
Prints each attempt: its exit status, its output, and the epochs that the checkpoint held before it.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import torch._dynamo  # else each child's first optimiser imports it

import main
from models import model_names
from models.utils.continual_model import ContinualModel
from utils.experiments import execution  # noqa: F401
from utils.experiments.configuration import resolve


def dying(function, calls, cut):
    def wrapper(*args, **kwargs):
        nonlocal calls
        calls -= 1
        if calls == 0 and cut:
            os.ftruncate(args[0], os.fstat(args[0]).st_size // 2)
        value = function(*args, **kwargs)
        if calls == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    return wrapper


def attempt(argv, log, place=None, calls=0):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    if place:
        setattr(*place, dying(getattr(*place), calls, cut=place[1] == "fsync"))
    os._exit(main.main(argv))


def survive(argv, generator):
    results = Path(argv[argv.index("--results_path") + 1])
    log, attempts, saved = results.with_suffix(".log"), [], 0
    places = [(ContinualModel, "count_step"), (os, "fsync"), (Path, "replace")]
    for place in [*generator.sample(places, 3), None]:
        status = attempt(argv, log, place, generator.randint(2, 5))
        attempts.append({"status": status, "saved": saved, "output": log.read_text()})
        for path in results.rglob("checkpoint.pt"):
            saved = len(torch.load(path, weights_only=True)["result"]["epochs"])
        if status != -signal.SIGKILL:
            break
    return attempts


if __name__ == "__main__":
    commands = json.load(sys.stdin)
    for name in commands.keys() & model_names():
        resolve(commands[name])  # so that the children inherit its imports and its hashes of the code
    generator = random.Random(sys.argv[1])
    print(json.dumps({name: survive(argv, generator) for name, argv in commands.items()}))
