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
    mapped = isinstance(split.images, np.memmap) and split.images.mode == "r" and not any(own for _, own in parts)
    if mapped and not fits(len(rows) * math.prod(split.images.shape[1:]), device):
        return MappedImages(split.images, rows, device)
    arrays = [transform(split.images[rows]) if transform else split.images[rows] for rows, transform in parts]
    return torch.from_numpy(np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])).to(device)


def spread(parts: Sequence[Part], count: int) -> list[Part]:
    """Up to `count` of the parts' rows, at equal steps."""
    ends = np.cumsum([0, *(len(rows) for rows, _ in parts)]).tolist()
    chosen = torch.linspace(0, ends[-1] - 1, min(ends[-1], count)).round().long().numpy()
    shares = np.split(chosen, chosen.searchsorted(ends[1:-1]))
    return [
        (rows[share - start], transform) for (rows, transform), share, start in zip(parts, shares, ends, strict=False)
    ]
