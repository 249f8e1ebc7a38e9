"""The fused BatchNorm, residual sum and activation, and k-WTA alone, as autograd functions."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from backbone.kernels.library import Library, channels_last, empty_like, refuse_second_order
from backbone.ops import Selection


class Normalisation(torch.autograd.Function):
    """`norm` on each segment of channels-last maps, plus `residual`, then `selection`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        segments: Sequence[int],
        selection: Selection,
        library: Library,
    ) -> Tensor:
        out = empty_like(x)
        selects = selection.k is not None or selection.relu
        kept = _bits(x, library) if selects and any(ctx.needs_input_grad) else None
        statistics = weight.new_empty(len(segments), 2, len(weight))
        state = weight, bias, norm.running_mean, norm.running_var, float(norm.momentum or 0), float(norm.eps)
        mode = norm.training, selection.k or 0, selection.relu
        for *maps, own in zip(*_parts(segments, x, residual, out, kept), statistics, strict=True):
            library.call("normalise", *maps, own, *state, *mode, *_layout(maps[0]))
        ctx.save_for_backward(x, weight, statistics, kept)
        ctx.segments, ctx.training, ctx.library = segments, norm.training, library
        return out

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order(dy)
        x, weight, statistics, kept = ctx.saved_tensors
        x, dy = channels_last(x), channels_last(dy)
        dx = empty_like(x)
        dresidual = empty_like(x) if ctx.needs_input_grad[1] else None
        dweight, dbias = torch.zeros_like(weight), torch.zeros_like(weight)
        for *maps, own in zip(*_parts(ctx.segments, x, dy, dx, dresidual, kept), statistics, strict=True):
            ctx.library.call("normalise_backward", *maps, own, weight, dweight, dbias, ctx.training, *_layout(maps[0]))
        return dx, dresidual, dweight, dbias, None, None, None, None


class Winners(torch.autograd.Function):
    """`k_winners` of channels-last maps or of rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, k: int, relu: bool, library: Library) -> Tensor:
        out, kept = empty_like(x), _bits(x, library)
        library.call("k_winners", x, out, kept, k, relu, *_layout(x))
        ctx.save_for_backward(kept)
        ctx.library = library
        return out

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order(dy)
        dy = channels_last(dy)
        dx = empty_like(dy)
        ctx.library.call("k_winners_backward", dy, dx, *ctx.saved_tensors, *_layout(dy))
        return dx, None, None, None


def _bits(x: Tensor, library: Library) -> Tensor:
    """Room to record which values stayed: a word for each vector of each pixel."""
    return x.new_empty(len(x), *x.shape[2:], -(-x.shape[1] // library.lanes), dtype=torch.int16)


def _layout(x: Tensor) -> tuple[int, int, bool]:
    """Rows, channels, and whether they hold bfloat16."""
    return x.numel() // x.shape[1], x.shape[1], x.dtype == torch.bfloat16


def _parts(segments: Sequence[int], *tensors: Tensor | None) -> Iterator[Sequence[Any]]:
    for tensor in tensors:
        yield [tensor] * len(segments) if tensor is None or len(segments) == 1 else tensor.split_with_sizes(segments)
