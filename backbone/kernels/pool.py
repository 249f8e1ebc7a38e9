"""Memory for the kernels' results, reused from step to step.

Fresh pages cost more than the fused kernel's work on them, and malloc's heap, if told to keep large blocks, fragments
and grows without end.
"""

import contextlib
import math
import mmap
import threading
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

SMALLEST = 1 << 18  # bytes; malloc copes with less
SLACK = 1.5  # the pool holds at most this multiple of the most that was ever in use at once


class Pool:
    """Lends blocks of memory to tensors. A block comes back when the last tensor that shares it is gone."""

    def __init__(self) -> None:
        self._idle: list[mmap.mmap] = []  # the most recently used last
        self._lock = threading.Lock()
        self._peak = 0
        self.bytes = 0

    def maps(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Uninitialised `[N, C, H, W]` or `[N, C]`, with dimension 1 innermost in memory."""
        _, channels, *area = shape
        strides = (channels * area[0] * area[1], 1, channels * area[1], channels) if area else (channels, 1)
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST:
            return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        with self._lock:
            block = self._take(size)
        loan = memoryview(block)
        weakref.finalize(loan, self._idle.append, block)
        flat = torch.frombuffer(loan, dtype=dtype)
        # Not a view of `flat`: autograd forbids changing a function's result in place if it is one.
        return flat.set_(flat.untyped_storage(), 0, shape, strides)

    def _take(self, size: int) -> mmap.mmap:
        for position in reversed(range(len(self._idle))):
            if len(self._idle[position]) == size:
                return self._idle.pop(position)
        self.bytes += size
        self._peak = max(self._peak, self.bytes - sum(map(len, self._idle)))
        while self._idle and self.bytes > SLACK * self._peak:
            self.bytes -= len(self._idle.pop(0))
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            block.madvise(mmap.MADV_HUGEPAGE)
        return block
