"""The Winograd convolutions as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from backbone.kernels.library import Library, channels_last, refuse_second_order

OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT = range(3)
GEOMETRIES = {((3, 3), (1, 1), (1, 1)), ((3, 3), (2, 2), (1, 1)), ((1, 1), (2, 2), (0, 0))}
"""The kernel sizes, strides and paddings that have a scheme."""


class Convolution(torch.autograd.Function):
    """`conv2d` of channels-last float32 maps, in one of `GEOMETRIES`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, library: Library) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.library = stride, library
        images, _, height, width = x.shape
        y = _empty(x, (images, len(weight), -(-height // stride), -(-width // stride)))
        _solve(ctx, OUTPUT, x, channels_last(weight), y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        x, weight = ctx.saved_tensors
        dy, dx, dweight = channels_last(dy), None, None
        if ctx.needs_input_grad[1]:
            dweight = _empty(x, weight.shape)
            _solve(ctx, WEIGHT_GRADIENT, channels_last(x), dweight, dy)
        if ctx.needs_input_grad[0]:
            dx = _empty(x, x.shape)
            _solve(ctx, INPUT_GRADIENT, dx, channels_last(weight), dy)
        return dx, dweight, None, None


def _empty(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def _solve(ctx: Any, unknown: int, x: Tensor, weight: Tensor, y: Tensor) -> None:
    images, inputs, height, width = x.shape
    outputs, _, size, _ = weight.shape
    ctx.library.call("convolution", unknown, x, weight, y, images, height, width, inputs, outputs, size, ctx.stride)
