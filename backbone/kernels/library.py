"""Calls the compiled functions with tensors."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor
from torch._C import _functorch

from backbone.kernels.pool import Pool

POOL = Pool()
"""One for the process, so that several sets of kernels do not each keep a step's memory."""


class Library:
    """The functions of the C++ sources. They trust the shapes, layouts and types that they are given."""

    def __init__(self, path: Path) -> None:
        self.path, self._functions = path, ctypes.CDLL(str(path))
        self._functions.keep_freed_memory()
        self.lanes: int = self._functions.vector_lanes()

    def call(self, name: str, *arguments: Tensor | float | None) -> None:
        """Tensors and None go as pointers, floats as doubles and the rest as int64. The thread count is added last."""
        getattr(self._functions, name)(*map(_to_c, arguments), ctypes.c_int64(torch.get_num_threads()))


def _to_c(value: Tensor | float | None) -> ctypes.c_void_p | ctypes.c_double | ctypes.c_int64 | None:
    if isinstance(value, int):
        return ctypes.c_int64(value)
    if isinstance(value, float):
        return ctypes.c_double(value)
    return None if value is None else ctypes.c_void_p(value.data_ptr())


def channels_last(x: Tensor) -> Tensor:
    """Maps `[N, C, H, W]` or rows `[N, C]` with dimension 1 innermost in memory; a copy only if need be."""
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x.contiguous()


def empty_like(x: Tensor) -> Tensor:
    """Uninitialised memory for a result, laid out as by `channels_last`."""
    return POOL.maps(x.shape, x.dtype)


class NotDifferentiable(RuntimeError):
    """A derivative was asked for that only plain PyTorch can take."""


def refuse_second_order(dy: Tensor | None = None) -> None:
    """Call in `backward`. `once_differentiable` would let a second derivative be silently incomplete."""
    batched = dy is not None and (_functorch.is_legacy_batchedtensor(dy) or _functorch.is_batchedtensor(dy))
    if torch.is_grad_enabled() or batched:
        raise NotDifferentiable(
            "the kernels cannot be differentiated twice (create_graph=True) or under vmap. To keep them for other "
            "passes, make this forward pass inside `with backbone.ops.execution(kernels=None):`."
        )
