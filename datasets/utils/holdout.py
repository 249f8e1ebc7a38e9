"""Holding out images for testing or validation. The choice depends on the pixels alone: on no seed and no file name."""

from collections.abc import Callable, Sequence

import numpy as np


def first_of_each(groups: np.ndarray, count: Callable[[int], int]) -> np.ndarray:
    """A mask of the first `count(n)` of each group's n images. In canonical order these are a random sample."""
    mask = np.zeros(len(groups), bool)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        mask[rows[: count(len(rows))]] = True
    return mask


def keep_copies_together(held: np.ndarray, groups: np.ndarray, digests: Sequence[bytes]) -> np.ndarray:
    """`held`, unless it separates images with equal digests. Then each group takes all copies of an image or none.

    An image that occurs in two groups is then never held out, and each group keeps at least one image for training.
    """
    content = np.unique(np.array(digests), return_inverse=True)[1]
    if not np.isin(content[held], content[~held]).any():
        return held
    copies, chosen = np.bincount(content), []
    for group in np.unique(groups):
        own = content[groups == group]
        wanted, left = held[groups == group].sum(), len(own)
        for image in dict.fromkeys(own.tolist()):
            if wanted > 0 and (own == image).sum() == copies[image] < left:
                chosen.append(image)
                wanted, left = wanted - copies[image], left - copies[image]
    return np.isin(content, chosen)
