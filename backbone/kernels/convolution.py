"""The Winograd convolutions as an autograd function."""

from typing import Any

import torch
from torch import Tensor, nn

from backbone.kernels.library import POOL, Library, channels_last, empty_like, refuse_second_order

OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT = range(3)
GEOMETRIES = {((3, 3), (1, 1), (1, 1)), ((3, 3), (2, 2), (1, 1)), ((1, 1), (2, 2), (0, 0))}
"""The kernel sizes, strides and paddings that have a scheme."""


class Convolution(torch.autograd.Function):
    """`conv2d` of channels-last maps in one of `GEOMETRIES`. Weights and arithmetic are always float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, library: Library) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.library = stride, library
        images, _, height, width = x.shape
        y = POOL.maps((images, len(weight), -(-height // stride), -(-width // stride)), x.dtype)
        _solve(ctx, OUTPUT, x, channels_last(weight), y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order(dy)
        x, weight = ctx.saved_tensors
        dy, dx, dweight = channels_last(dy), None, None
        if ctx.needs_input_grad[1]:
            dweight = empty_like(weight)
            _solve(ctx, WEIGHT_GRADIENT, channels_last(x), dweight, dy)
        if ctx.needs_input_grad[0]:
            dx = empty_like(x)
            _solve(ctx, INPUT_GRADIENT, dx, channels_last(weight), dy)
        return dx, dweight, None, None


def saves_work(x: Tensor, conv: nn.Conv2d) -> bool:
    """Whether a scheme beats PyTorch's direct convolution, which it does unless maps, batch or channels are tiny."""
    images, inputs, height, width = x.shape
    size, stride = conv.kernel_size[0], conv.stride[0]
    if size == 1 or inputs < 8:  # hardly any products to save: the time goes into moving values
        return conv.out_channels >= 64 and (size == 3 or inputs >= 64)
    height, width = -(-height // stride), -(-width // stride)
    tiles, points = images * -(-height // 4) * -(-width // 4), 36 if stride == 1 else 81
    # Transforming the weights costs about as much as 12 tiles, and a direct product about 1.3 of ours.
    return points * (tiles + 12) < 1.3 * 9 * images * height * width


def _solve(ctx: Any, unknown: int, x: Tensor, weight: Tensor, y: Tensor) -> None:
    images, inputs, height, width = x.shape
    outputs, _, size, _ = weight.shape
    shape = images, height, width, inputs, outputs, size, ctx.stride
    ctx.library.call("convolution", unknown, x, weight, y, *shape, x.dtype == torch.bfloat16)
    if torch._C._len_torch_dispatch_stack():  # a FLOP counter is shown the direct convolution's products, without data
        patch = weight.numel() // outputs
        torch.empty(y.numel() // outputs, patch, device="meta").mm(torch.empty(patch, outputs, device="meta"))
