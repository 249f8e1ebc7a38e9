"""The GPU's fused BatchNorm, residual sum and activation as an autograd function."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from triton import cdiv

from backbone.kernels import triton_norm_programs as programs
from backbone.kernels.library import channels_last, refuse_second_order

MAX_SEGMENTS = 3
MAX_VALUES = 2**30  # places are 32-bit
PARTS = 128  # the most that a segment's sums are split into
ROWS, CHANNELS = 64, 32  # what a program holds at once, unless it needs whole rows
TOTAL_CHANNELS = 8  # for which a program adds up the parts


class _Launches:
    """The grids and the shared arguments of the programs, for these maps and segments."""

    def __init__(self, x: Tensor, sizes: Sequence[int]) -> None:
        self.segments, self.channels, pixels = len(sizes), x.shape[1], x.shape[2] * x.shape[3]
        ends = [pixels * end for end in accumulate(sizes)]
        self.ends, self.longest = ends + ends[-1:] * (MAX_SEGMENTS - len(ends)), pixels * max(sizes)
        self.tiles_grid = cdiv(self.longest, ROWS), cdiv(self.channels, CHANNELS), self.segments
        self.tiles = {"channels": self.channels, "ROWS": ROWS, "BLOCK": CHANNELS}
        self.parts = min(PARTS, self.tiles_grid[0])
        self.totals_grid = (cdiv(self.channels, TOTAL_CHANNELS),)
        self.totals = {"channels": self.channels, "SEGMENTS": self.segments, "PARTS": PARTS, "BLOCK": TOTAL_CHANNELS}

    def sums(self, x: Tensor, dy: Tensor | None = None, won: Tensor | None = None, mean: Any = None) -> Tensor:
        sums = x.new_empty(self.segments, self.parts, 2, self.channels, dtype=torch.float32)
        programs.sum_parts[(self.parts, *self.tiles_grid[1:])](x, dy, won, mean, sums, *self.ends, **self.tiles)
        return sums


class Normalisation(torch.autograd.Function):
    """`norm` on each segment of channels-last maps, plus `residual`, then the activation, as in `select_options`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        sizes: Sequence[int],
        k: int | None,
        options: dict[str, Any],
        grad_enabled: bool,  # in the caller: `needs_input_grad` does not tell
    ) -> Tensor:
        launch, out, learns = _Launches(x, sizes), torch.empty_like(x), grad_enabled and any(ctx.needs_input_grad)
        won = torch.empty_like(x, dtype=torch.int8) if learns and (k or options["RELU"]) else None
        running: Any = norm.running_mean, norm.running_var
        with torch.cuda.device_of(x):
            if norm.training:
                moments = [weight.new_empty(len(sizes), len(weight)) for _ in running]
                state = *running, norm.num_batches_tracked, float(norm.momentum or 0)
                programs.statistics[launch.totals_grid](
                    x, launch.sums(x), *moments, *state, launch.parts, *launch.ends, **launch.totals
                )
            else:  # a later pass may change them before the backward one
                moments = [values.clone() for values in running] if learns else running
            programs.normalise[cdiv(launch.longest, options["ROWS"]), len(sizes)](
                x, residual, out, won, *moments, weight, bias, float(norm.eps), k, *launch.ends, **options
            )
        ctx.save_for_backward(x, weight, won, *moments)
        ctx.launch, ctx.training, ctx.eps = launch, norm.training, float(norm.eps)
        return out

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order(dy)
        (x, weight, won, mean, variance), launch = ctx.saved_tensors, ctx.launch
        x, dy = channels_last(x), channels_last(dy)
        dx, dresidual = torch.empty_like(x), torch.empty_like(x) if ctx.needs_input_grad[1] else None
        dweight, dbias = torch.empty_like(weight), torch.empty_like(weight)
        totals = weight.new_empty(launch.segments, 2, len(weight))
        with torch.cuda.device_of(x):
            programs.parameter_gradients[launch.totals_grid](
                launch.sums(x, dy, won, mean), variance, totals, dweight, dbias, ctx.eps, launch.parts, **launch.totals
            )
            per_channel = mean, variance, weight, totals if ctx.training else None
            programs.input_gradients[launch.tiles_grid](
                x, dy, won, dx, dresidual, *per_channel, ctx.eps, *launch.ends, **launch.tiles
            )
        return dx, dresidual, dweight, dbias, None, None, None, None, None
