"""The images behind a loader: rows of a split, from one task or several."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from datasets.utils.mapped import MappedImages, fits
from datasets.utils.source import Split

Part = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray] | None]
"""Rows of a split, and the transform of the task that they belong to."""


def images_of(split: Split, parts: Sequence[Part], device: torch.device) -> Any:
    """The parts' images on the device; if they do not fit there and lie in the cache, a stand-in that reads them."""
    rows = np.concatenate([rows for rows, _ in parts])
    images, plain = split.images, not any(transform for _, transform in parts)
    too_large = not fits(len(rows) * math.prod(images.shape[1:]), device)
    if too_large and plain and isinstance(images, np.memmap) and images.mode == "r":
        return MappedImages(images, rows, device)
    arrays = [transform(images[rows]) if transform else images[rows] for rows, transform in parts]
    return torch.from_numpy(np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])).to(device)


def spread(parts: Sequence[Part], count: int) -> list[Part]:
    """Up to `count` of the parts' rows, at equal steps."""
    ends = np.cumsum([0, *(len(rows) for rows, _ in parts)]).tolist()
    chosen = torch.linspace(0, ends[-1] - 1, min(ends[-1], count)).round().long().numpy()
    shares = np.split(chosen, chosen.searchsorted(ends[1:-1]))
    return [
        (rows[share - start], transform) for (rows, transform), share, start in zip(parts, shares, ends, strict=False)
    ]
