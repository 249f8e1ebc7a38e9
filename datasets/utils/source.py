"""A dataset as read from disk, before it is split into tasks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Split:
    """Images (N, H, W, 3 or 1) of uint8, possibly memory-mapped, with their int64 labels, in canonical order."""

    images: np.ndarray
    labels: np.ndarray
    domains: np.ndarray | None = None  # in Domain-IL, each image's index into the source's `domain_names`


@dataclass(frozen=True)
class Source:
    """Training and test images. Labels index `class_names`; `official` says that this is the complete published set."""

    train: Split
    test: Split
    class_names: list[str]
    fingerprint: str
    official: bool
    domain_names: Sequence[str] = ()
    bits: int = 16  # how many bits of its 16-bit image files are in use
    copies: int = 0  # of image files: duplicates, or if the files came split, test images that equal a training image


def groups_of(split: Split, n_classes: int) -> np.ndarray:
    """A number for each image that tells its class and, if there are domains, its domain."""
    return split.labels if split.domains is None else split.domains * n_classes + split.labels


def sample_key(image: np.ndarray, label: int) -> bytes:
    """What samples are sorted by: the label, and then a digest of the pixels."""
    return int(label).to_bytes(4, "big") + hashlib.sha256(np.ascontiguousarray(image).data).digest()


def order_keys(keys: Sequence[bytes]) -> tuple[np.ndarray, bytes]:
    """The order that sorts the sample keys, and a digest of them in that order."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return np.array(order, dtype=np.int64), hashlib.sha256(b"".join(keys[i] for i in order)).digest()


def canonical_order(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bytes]:
    """The order by label and then by content, and a digest of the data in that order.

    Copies of a dataset differ in the order of their files. In this order they all give the same run.
    """
    return order_keys([sample_key(image, label) for image, label in zip(images, labels, strict=True)])


def fingerprint(digests: Sequence[bytes]) -> str:
    """One short name for the digests of the training and the test split."""
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def make_source(
    train: Split,
    test: Split,
    class_names: list[str],
    official_fingerprint: str | None = None,
    domain_names: Sequence[str] = (),
) -> Source:
    """A source from arrays in any order. With no `official_fingerprint` there is no published set to differ from."""
    splits, digests = [], []
    for split in (train, test):
        images = split.images[..., None] if split.images.ndim == 3 else split.images
        order, digest = canonical_order(images, groups_of(split, len(class_names)))
        domains = None if split.domains is None else split.domains[order]
        splits.append(Split(np.ascontiguousarray(images[order]), split.labels[order].astype(np.int64), domains))
        digests.append(digest)
    name = fingerprint(digests)
    return Source(splits[0], splits[1], class_names, name, official_fingerprint in (None, name), domain_names)
