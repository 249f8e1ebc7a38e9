"""The GPU's kernels: k-WTA as one launch in each direction. Convolutions and BatchNorm are left to cuDNN."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from backbone.kernels import triton_programs as programs
from backbone.ops import Kernels

AS_INTEGERS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}
TILE = 2048  # the values that a program holds at once: 16 for each of its threads


class TritonKernels(Kernels):
    """Takes float32 and bfloat16 whose competing values lie side by side, as in channels-last maps."""

    name = "triton k-WTA"

    def __init__(self, device: torch.device) -> None:
        self.device_type = device.type

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return None
        if type(x) is not Tensor or x.device.type != self.device_type or x.dtype not in AS_INTEGERS:
            return None
        if not (x.numel() and 1 <= k <= x.shape[1] and x.movedim(1, -1).is_contiguous()):
            return None
        return _Winners.apply(x, k, relu)


def select_options(channels: int, relu: bool, dtype: torch.dtype) -> dict[str, Any]:
    """The constants that `programs.select` is compiled for."""
    block = min(triton.next_power_of_2(channels), TILE)
    return {"CHANNELS": channels, "RELU": relu, "BITS": 8 * dtype.itemsize, "ROWS": TILE // block, "BLOCK": block}


def _bits(x: Tensor) -> Tensor:
    """The same memory as integers, with the channels last."""
    return x.detach().movedim(1, -1).view(AS_INTEGERS[x.dtype])


class _Winners(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, k: int, relu: bool) -> Tensor:
        out, won = torch.empty_like(x), x.new_empty(x.numel(), dtype=torch.int8)
        rows, options = x.numel() // x.shape[1], select_options(x.shape[1], bool(relu), x.dtype)
        with torch.cuda.device_of(x):
            programs.select[(triton.cdiv(rows, options["ROWS"]),)](_bits(x), _bits(out), won, rows, k, **options)
        ctx.save_for_backward(won)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = gradient.movedim(1, -1).contiguous().movedim(-1, 1)
        out, size, (won,) = torch.empty_like(gradient), gradient.numel(), ctx.saved_tensors
        with torch.cuda.device_of(gradient):
            programs.pass_winners[(triton.cdiv(size, TILE),)](_bits(gradient), won, _bits(out), size, BLOCK=TILE)
        return out, None, None
