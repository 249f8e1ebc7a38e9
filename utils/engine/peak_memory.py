"""The most memory that a run has held at once: PyTorch's tensors on a GPU, and elsewhere the whole process."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import torch

_is_first_run = True


def begin_run(device: torch.device) -> None:
    """Forget the peak of earlier runs in this process, as in a notebook. For a CPU, only Linux can."""
    global _is_first_run
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif not _is_first_run:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_bytes(b"5")
    _is_first_run = False


def peak_bytes(device: torch.device) -> int | None:
    """None where the system does not tell."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    status = Path("/proc/self/status")  # on Linux, `getrusage` would give the peak of the sweep that started the run
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes())):
        return 1024 * int(found[1])
    try:
        import resource
    except ImportError:  # Windows
        return None
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
