"""Augmentation and normalisation of whole batches on the device. Images are (N, C, H, W) floats, or one (C, H, W)."""

from collections.abc import Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from utils.layout import laid_out


class Normalize:
    """(image − mean) / std, per channel."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device | str = "cpu") -> None:
        self.mean, self.std = tuple(mean), tuple(std)
        self._shift, self._scale = (torch.tensor(values, device=device).view(-1, 1, 1) for values in (mean, std))

    def __call__(self, images: Tensor) -> Tensor:
        if not any(self.mean) and set(self.std) == {1} and images.dtype == self._shift.dtype:  # as for MNIST
            return images.clone()
        return (images - self._shift.to(images.device)) / self._scale.to(images.device)


class DeNormalize(Normalize):
    """The inverse of `Normalize`."""

    def __call__(self, images: Tensor) -> Tensor:
        return images * self._scale.to(images.device) + self._shift.to(images.device)


class CropFlip:
    """A random crop of the image padded with black, then a horizontal flip half of the time: one gather."""

    def __init__(self, padding: int, flip: bool) -> None:
        self.padding, self.flip = padding, flip

    def draw(self, count: int, device: torch.device | str, generator: torch.Generator | None = None) -> Tensor:
        """For each image, one number that stands for its two offsets and its flip."""
        return torch.randint(2 * (2 * self.padding + 1) ** 2, (count,), device=device, generator=generator)

    def __call__(self, images: Tensor, draws: Tensor | None = None) -> Tensor:
        if not (self.padding or self.flip):
            return images
        if images.ndim == 3:
            return self(images[None], draws)[0]
        count, channels, height, width = images.shape
        device, offsets = images.device, 2 * self.padding + 1
        draws = (self.draw(count, device) if draws is None else draws)[:, None]
        rows = torch.arange(height, device=device) + draws % offsets
        columns = torch.arange(width, device=device) + draws // offsets % offsets
        if self.flip:
            columns = torch.where(draws >= offsets**2, columns.flip(1), columns)
        padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, *[self.padding] * 4))
        pixels = (rows[:, :, None] * padded.shape[2] + columns[:, None, :]).view(count, height * width, 1)
        crops = padded.flatten(1, 2).gather(1, pixels.expand(-1, -1, channels))
        return laid_out(crops.view(count, height, width, channels).permute(0, 3, 1, 2))


class Distortion(Protocol):
    """A random change of images, such as `CropFlip`, whose draws can be made in advance, with a row for each image."""

    def draw(self, count: int, device: torch.device | str, generator: torch.Generator | None = None) -> Tensor: ...

    def __call__(self, images: Tensor, draws: Tensor | None = None) -> Tensor: ...


class Augment:
    """What the stream and the replay go through: resizing if a `side` is given, crop and flip, then normalisation."""

    def __init__(self, crop_flip: Distortion, normalize: Normalize, side: int | None = None) -> None:
        self.crop_flip, self.normalize, self.side = crop_flip, normalize, side

    def __call__(self, images: Tensor, draws: Tensor | None = None) -> Tensor:
        if images.ndim == 3:
            return self(images[None], draws)[0]
        if self.side and images.shape[2:] != (self.side, self.side):
            images = F.interpolate(images, self.side, mode="bilinear", antialias=True)
        return self.normalize(self.crop_flip(images, draws))
