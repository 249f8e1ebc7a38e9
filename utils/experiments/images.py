"""Images as Python programs hold them, as the 8-bit arrays that a dataset holds."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from datasets.utils.images import as_trained, opened, to_rgb
from datasets.utils.tasks import Layout
from utils.errors import Refusal

CHANNELS = (1, 3, 4)


def pixels_of(image: Any, bits: int = 16) -> np.ndarray:
    """(H, W, 1 or 3) of uint8, from a file's path, a PIL image, an array or a tensor."""
    if isinstance(image, str | os.PathLike):
        with opened(Path(image).expanduser(), image) as file:
            return pixels_of(file, bits)
    if isinstance(image, Image.Image):
        return np.array(image)[..., None] if image.mode == "L" else np.array(to_rgb(image.copy(), bits))
    values = _levels(image.detach().cpu().double().numpy() if isinstance(image, Tensor) else np.asarray(image), image)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or not {values.shape[0], values.shape[2]} & set(CHANNELS):
        raise Refusal(f"an image is (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels, not {values.shape}")
    if values.shape[2] not in CHANNELS or (values.shape[0] in CHANNELS and isinstance(image, Tensor)):
        values = values.transpose(1, 2, 0)
    return pixels_of(Image.fromarray(values)) if values.shape[2] == 4 else values


def _levels(values: np.ndarray, original: Any) -> np.ndarray:
    if values.dtype.kind not in "buif" or not values.size:
        raise Refusal(f"an image is an array, a tensor, a PIL image or a path, not a {type(original).__name__}")
    low, high = values.min(), values.max()
    fractions = original.is_floating_point() if isinstance(original, Tensor) else values.dtype.kind in "bf"
    if fractions and low >= 0 and high <= 1:
        return np.rint(values * 255.0).astype(np.uint8)
    if not (low >= 0 and high <= 255 and (values == np.rint(values)).all()):
        raise Refusal(
            f"an image has values from {low:.3g} to {high:.3g}: give whole numbers from 0 to 255, or floats from 0 to "
            "1. Leave normalisation and augmentation out, as a run does both"
        )
    return values.astype(np.uint8)


def each_image(images: Any) -> Iterable[Any]:
    """One image stands for a batch of one, unless it is an array."""
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else images


def fitted(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """An image with the size and the channels that a model was trained on."""
    if pixels.shape == (*layout.size, layout.channels):
        return pixels
    return as_trained(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), layout)
