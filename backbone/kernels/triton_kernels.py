"""The GPU's kernels: k-WTA, alone or fused with BatchNorm and the sum. Convolutions are left to cuDNN."""

from typing import Any

import torch
import triton
from torch import Tensor, nn

from backbone.kernels import triton_programs as programs
from backbone.kernels.eligibility import Eligibility
from backbone.kernels.library import channels_last, refuse_second_order
from backbone.kernels.triton_norm import MAX_SEGMENTS, MAX_VALUES, Normalisation
from backbone.ops import Kernels, Segments, Selection

AS_INTEGERS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}
TILE = 2048  # the values that a program holds at once: 16 for each of its threads


class TritonKernels(Kernels):
    """Takes float32 and bfloat16 whose competing values lie side by side, as in channels-last maps.

    With `fused_norm`, BatchNorm and the sum are part of the activation's kernel.
    """

    name = "triton k-WTA"

    def __init__(self, device: torch.device, fused_norm: bool = True) -> None:
        self.device_type, self.fused_norm = device.type, fused_norm
        self.eligible = Eligibility(device.type)
        self.name += "+fused_norm" * fused_norm

    def normalise(
        self, x: Tensor, norm: nn.BatchNorm2d, segments: Segments, residual: Tensor | None, selection: Selection
    ) -> Tensor | None:
        sizes = [len(x)] if segments is None else list(segments)
        if not (self.fused_norm and self.eligible.can_fuse(x, norm, sizes, residual, selection)):
            return None
        sizes = sizes if norm.training else [len(x)]
        if len(sizes) > MAX_SEGMENTS or x.shape[1] > TILE or x.numel() > MAX_VALUES:
            return None
        options = select_options(x.shape[1], bool(selection.relu), x.dtype)
        residual = None if residual is None else channels_last(residual)
        return Normalisation.apply(
            x, residual, norm.weight, norm.bias, norm, sizes, selection.k, options, torch.is_grad_enabled()
        )

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        if not (self.eligible.is_ordinary(x) and 1 <= k <= x.shape[1] and x.movedim(1, -1).is_contiguous()):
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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        refuse_second_order(gradient)
        gradient = gradient.movedim(1, -1).contiguous().movedim(-1, 1)
        out, size, (won,) = torch.empty_like(gradient), gradient.numel(), ctx.saved_tensors
        with torch.cuda.device_of(gradient):
            programs.pass_winners[(triton.cdiv(size, TILE),)](_bits(gradient), won, _bits(out), size, BLOCK=TILE)
        return out, None, None
