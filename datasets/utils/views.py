"""SimCLR's views of whole batches, on the device. Each image has its own draws, and nothing is read back to the host.

Images are (N, 3 or 1, H, W) floats in [0, 1]. The operations are torchvision's, with one set of parameters per image.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from datasets.utils.transforms import CropFlip, Distortion
from utils.layout import memory_format

CROP_RATIOS, CROP_ATTEMPTS = (3 / 4, 4 / 3), 10
JITTER, HUE, BLUR_SIGMAS = 0.4, 0.1, (0.1, 2.0)


@dataclass(frozen=True)
class Recipe:
    """The least share of the area that a crop keeps, and the probabilities of the other steps."""

    min_area: float = 0.2
    jitter: float = 0.8
    grey: float = 0.2
    blur: float = 0.0


class Views:
    """Resized crop, flip, colour jitter, grey, blur and normalisation; under `--augment 0` only the last."""

    def __init__(self, dataset: Any, recipe: Recipe) -> None:
        self.recipe, self.augment, self.flip = recipe, dataset.args.augment, dataset.FLIP
        self.normalize = dataset.get_normalization_transform()

    def __call__(self, images: Tensor) -> Tensor:
        """One view of each raw image."""
        images = distort(images, self.recipe, self.flip) if self.augment else images
        return self.normalize(images).contiguous(memory_format=memory_format())

    def pair(self, images: Tensor) -> Tensor:
        """A view of each image, and then a second view of each."""
        return self(torch.cat([images, images]))


class StrongAugmentation:
    """`--augment strong`: the default `Recipe`. As in `CropFlip`, its draws can be made in advance."""

    DRAWS = 2 * CROP_ATTEMPTS + 13  # for each image

    def __init__(self, flip: bool) -> None:
        self.flip = flip

    def draw(self, count: int, device: torch.device | str, generator: torch.Generator | None = None) -> Tensor:
        """A row of uniform numbers for each image."""
        return torch.rand(count, self.DRAWS, device=device, generator=generator)

    def __call__(self, images: Tensor, draws: Tensor | None = None) -> Tensor:
        unused = (self.draw(len(images), images.device) if draws is None else draws).to(images.dtype)

        def uniform(_: Tensor, low: float, high: float, *shape: int) -> Tensor:
            nonlocal unused
            taken, unused = unused.tensor_split([math.prod(shape)], 1)
            return low + (high - low) * taken.reshape(len(images), *shape)

        return distort(images, Recipe(), self.flip, uniform).contiguous(memory_format=memory_format())


def augmentation(level: bool | str, usual: CropFlip) -> Distortion:
    """What `--augment` asks for, on a benchmark with this usual crop and flip."""
    if level == "strong":
        return StrongAugmentation(usual.flip)
    return usual if level else CropFlip(0, False)


def _uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Draws of that shape for each image."""
    return images.new_empty(len(images), *shape).uniform_(low, high)


def distort(images: Tensor, recipe: Recipe, flip: bool, uniform: Callable[..., Tensor] = _uniform) -> Tensor:
    """One view of each image, from the random numbers that `uniform` gives."""

    def sometimes(probability: float, changed: Tensor) -> Tensor:
        return torch.where(uniform(images, 0, 1, 1, 1, 1) < probability, changed, images)

    images = resized_crop(images, draw_boxes(images, recipe.min_area, uniform))
    if flip:
        images = sometimes(0.5, images.flip(3))
    if recipe.jitter:
        factors, hues = uniform(images, 1 - JITTER, 1 + JITTER, 3), uniform(images, -HUE, HUE)
        images = sometimes(recipe.jitter, jitter(images, factors, hues, uniform(images, 0, 1, 4).argsort(1)))
    images = sometimes(recipe.grey, grey(images))
    if recipe.blur:
        images = sometimes(recipe.blur, blur(images, uniform(images, *BLUR_SIGMAS)))
    return images


def draw_boxes(images: Tensor, min_area: float, uniform: Callable[..., Tensor] = _uniform) -> Tensor:
    """(top, left, height, width) for each image: the first of ten attempts that fits, or else the whole image."""
    rows, columns = images.shape[2:]
    area = rows * columns * uniform(images, min_area, 1, CROP_ATTEMPTS)
    ratio = uniform(images, math.log(CROP_RATIOS[0]), math.log(CROP_RATIOS[1]), CROP_ATTEMPTS).exp()
    heights, widths = (area / ratio).sqrt().round(), (area * ratio).sqrt().round()
    fits = (heights >= 1) & (heights <= rows) & (widths >= 1) & (widths <= columns)
    first = fits & (fits.cumsum(1) == 1)
    height, width = (
        (heights * first).sum(1).where(fits.any(1), rows),
        (widths * first).sum(1).where(fits.any(1), columns),
    )
    top, left = (uniform(images, 0, 1) * (rows - height + 1), uniform(images, 0, 1) * (columns - width + 1))
    return torch.stack([top.floor(), left.floor(), height, width], 1)


def resized_crop(images: Tensor, boxes: Tensor) -> Tensor:
    """Each image's box, stretched bilinearly to the image's size."""

    def interpolation(start: Tensor, length: Tensor, size: int) -> Tensor:
        """(N, 1, new pixel, old pixel) along one axis."""
        pixels = torch.arange(size, device=images.device, dtype=images.dtype)
        source = start + ((pixels + 0.5) * length / size - 0.5).clamp(min=0).minimum(length - 1)
        return (1 - (source[:, None, :, None] - pixels).abs()).clamp(min=0)

    top, left, height, width = boxes.split(1, 1)
    return interpolation(top, height, images.shape[2]) @ images @ interpolation(left, width, images.shape[3]).mT


def grey(images: Tensor) -> Tensor:
    """The luminance, as one channel."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def jitter(images: Tensor, factors: Tensor, hues: Tensor, turns: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation by `factors` (N, 3), and shift the hue.

    `turns` (N, 4) says when each of the four takes place, from 0 to 3. The images' orders are lined up on the hue,
    the costly step, which so runs once.
    """
    after_hue = turns[:, :3] - turns[:, 3:]
    for turn in range(-3, 4):
        if turn == 0:
            images = shift_hue(images, hues)
            continue
        brightness, contrast, saturation = factors.where(after_hue == turn, 1)[:, :, None, None].split(1, 1)
        luminance = grey(images)
        rest = (1 - contrast) * luminance.mean((2, 3), keepdim=True) + (1 - saturation) * luminance
        images = rest.addcmul(images, brightness * contrast * saturation).clamp(0, 1)  # at most one factor is not 1
    return images


def shift_hue(images: Tensor, shifts: Tensor) -> Tensor:
    """Turn each image's hues by that share of the colour circle."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    others = torch.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = torch.where(value == red, green - blue, others) / chroma.where(chroma > 0, 1)
    phase = (sixths + 6 * shifts.view(-1, 1, 1, 1) + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)) % 6
    return value - chroma * phase.minimum(4 - phase).clamp(0, 1)


def blur(images: Tensor, sigmas: Tensor) -> Tensor:
    """A Gaussian blur with reflected edges. The kernel spans about a tenth of the image."""
    count, channels, height, width = images.shape
    radius = min(height, width) // 20
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigmas[:, None]).square()).softmax(1).repeat_interleave(channels, 0)
    planes = F.pad(images, [radius] * 4, mode="reflect").reshape(1, count * channels, height + 2 * radius, -1)
    for kernel in (kernels[:, None, :, None], kernels[:, None, None, :]):
        planes = F.conv2d(planes, kernel, groups=count * channels)
    return planes.reshape(images.shape)
