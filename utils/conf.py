"""The device, its memory, and the random generators of a run."""

import errno
import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from utils.devices import why_no_cuda, why_not_built_for, why_not_mps
from utils.errors import Failure, Refusal, notice

OUT_OF_MEMORY = re.compile(r"DefaultCPUAllocator|out of memory|bad_alloc|_ALLOC_FAILED|Cannot allocate memory")
MEMORY_REMEDY = "free some and run the same command again, or lower --num_filters, --batch_size or --buffer_size"


def get_device(name: str = "auto") -> torch.device:
    """The device that `--device` names. One that is absent or unusable is refused."""
    try:
        device = torch.device(_best_device() if name == "auto" else f"cuda:{name}" if name.isdigit() else name)
    except RuntimeError:
        raise Refusal(f"--device {name} is not one device: use cpu, cuda, cuda:1, mps or auto") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type == "cuda":
        _refuse_for(why_no_cuda())
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count():
        raise Refusal(f"--device {name} is not present on this machine: use --device cpu, or leave the flag out")
    device = torch.device(device.type, device.index or 0)
    if device.type == "cuda":
        _refuse_for(why_not_built_for(device))
    if device.type == "mps" and (reason := why_not_mps()):
        _refuse_for(f"mps fails its check against the CPU ({reason}): update torch and macOS")
    return device


def _best_device() -> str:
    if reason := why_no_cuda():
        if torch.version.cuda:
            _refuse_for(reason)
        notice(f"using the CPU: {reason}")  # whoever installs a build without CUDA may well want the CPU
    elif torch.cuda.is_available():
        return "cuda"
    elif torch.backends.mps.is_available():
        if not (reason := why_not_mps()):
            return "mps"
        notice(f"using the CPU, as mps fails its check against it: {reason}")
    return "cpu"


def _refuse_for(reason: str | None) -> None:
    if reason:
        raise Refusal(f"{reason}; or pass --device cpu")


def memory_of(device: torch.device) -> int:
    """The device's memory in bytes. On Windows, which refuses an allocation that it cannot serve, there is no limit."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else sys.maxsize


def is_out_of_memory(error: BaseException) -> bool:
    """On any device. The allocators of the CPU and of mps raise a plain RuntimeError."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    told = isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error))
    return bool(told) or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Running out of memory inside is one line that says what to do."""
    try:
        yield
    except Failure:
        raise
    except Exception as error:
        if not (is_out_of_memory(error) or (error.__cause__ and is_out_of_memory(error.__cause__))):
            raise
        raise Failure(f"out of memory: {MEMORY_REMEDY}") from error


def set_random_seed(seed: int) -> None:
    """Seed the global generators, from which methods draw. The stream has generators of its own."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def derived_seed(*keys: int) -> int:
    """A seed for a generator that is independent of those with other keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])


def random_state(device: torch.device) -> dict[str, Any]:
    """The state of the global generators, as tensors and plain values."""
    legacy: Any = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (legacy[0], legacy[1].tolist(), *legacy[2:]),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    """The inverse of `random_state`."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def forked_randomness(device: torch.device) -> Iterator[None]:
    """Whatever is drawn inside leaves the global generators as they were."""
    state = random_state(device)
    try:
        yield
    finally:
        set_random_state(state, device)
