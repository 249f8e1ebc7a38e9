"""A backbone with an input size resizes whatever reaches it, so training, scoring and `predict` cannot differ."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


class Resize:
    """Bilinear resizing to a square."""

    def __init__(self, side: int) -> None:
        self.side = side

    def __call__(self, x: Tensor) -> Tensor:
        size = (self.side, self.side)
        return x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear", antialias=True)


class ResizeAndCrop(Resize):
    """What timm does to a test image: PIL's resizing of 8-bit pixels to `side / crop_pct`, then the central square.

    Input and output are normalised by `mean` and `std`.
    """

    def __init__(self, side: int, crop_pct: float, mode: str, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(side)
        self.full, self.mode, self.mean, self.std = int(side / crop_pct), mode, list(mean), list(std)

    def __call__(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        rows, columns = (self.full * length // min(height, width) for length in (height, width))
        top, left = (round((length - self.side) / 2) for length in (rows, columns))
        if (rows, columns) == (height, width):
            return x[:, :, top : top + self.side, left : left + self.side]
        mean, std = (255 * _per_channel(values, x) for values in (self.mean, self.std))
        pixels = _eight_bits(x * std + mean)
        # PIL resizes the width first, and rounds after each axis.
        pixels = _eight_bits(self._resized(pixels, height, columns)[:, :, :, left : left + self.side])
        pixels = _eight_bits(self._resized(pixels, rows, self.side)[:, :, top : top + self.side])
        return (pixels - mean) / std

    def _resized(self, pixels: Tensor, *size: int) -> Tensor:
        return F.interpolate(pixels, size, mode=self.mode, antialias=True)


def _per_channel(values: Sequence[float], like: Tensor) -> Tensor:
    """Filled in on the device, since a CUDA graph cannot hold a copy from the host."""
    result = like.new_empty(len(values), 1, 1)
    for channel, value in zip(result, values, strict=True):
        channel.fill_(value)
    return result


def _eight_bits(pixels: Tensor) -> Tensor:
    """Not rounded where a gradient must reach the image."""
    return pixels.clamp(0, 255) if pixels.requires_grad else (pixels + 0.5).floor_().clamp_(0, 255)


class _Resizing:
    """One of a net's methods, with its images resized first. Unlike a closure or a hook, it can be copied and saved."""

    def __init__(self, net: nn.Module, method: str, resize: Resize) -> None:
        self.net, self.method, self.resize = net, method, resize

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(type(self.net), self.method)(self.net, self.resize(x), *args, **kwargs)


def resize_inputs(net: nn.Module, side: int) -> None:
    """Make `net` see images of this side only, unless it has a `resize` of its own."""
    if not isinstance(getattr(net, "resize", None), Resize):
        for method in ("forward", "features"):
            if callable(getattr(type(net), method, None)):
                setattr(net, method, _Resizing(net, method, Resize(side)))
