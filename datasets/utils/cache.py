"""Decoded images, cached once in canonical order and memory-mapped by every run.

A cache is one file, put in place whole: the pixels of the training and then of the test images, their int64 labels,
a footer with the fingerprint and the stamp of what they were decoded from, and a CRC-32 of all that.
"""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from datasets.utils.files import some
from datasets.utils.holdout import first_of_each, keep_copies_together
from datasets.utils.source import Source, Split, fingerprint, order_keys, sample_key
from utils.atomic import replacing
from utils.errors import Refusal, notice

FORMAT = 2  # raise it when the file's layout or the decoded pixels change
HELD_OUT = 5
_FOOTER = np.dtype([("n_train", "<i8"), ("fingerprint", "S16"), ("stamp", "S64"), ("bits", "<i8"), ("copies", "<i8")])


@dataclass(frozen=True)
class Listing:
    """A dataset whose images have been found and labelled, but not yet decoded.

    `images` is lazy and in the order of `labels`, the first `n_train` for training and the rest for testing. With
    `n_train` None, one in `HELD_OUT` of each class is held out for testing. `stamp` changes when a file does.
    """

    origin: Path
    stamp: bytes
    size: int
    class_names: list[str]
    labels: np.ndarray
    n_train: int | None
    images: Iterable[np.ndarray]
    bits: Callable[[], int] = lambda: 16  # the source's; asked for only when the images are decoded
    variant: str = ""  # the same origin has one cache for each

    @property
    def n_bytes(self) -> int:
        """The size of all decoded images."""
        return len(self.labels) * self.size * self.size * 3


def cached_source(listing: Listing, cache_path: Path) -> Source:
    """The listed dataset from its cache under `cache_path`, which is built first if it is absent, stale or damaged."""
    origin = hashlib.sha256(os.fsencode(f"{listing.origin.resolve()}{listing.variant}")).hexdigest()[:16]
    path = cache_path / f"images-{origin}-{listing.size}.u8"
    described = f"{FORMAT} {listing.n_train} ".encode() + listing.stamp + listing.labels.tobytes()
    stamp = hashlib.sha256(described).hexdigest().encode()
    try:
        if source := _open(path, listing, stamp):
            return source
        cache_path.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if source := _open(path, listing, stamp):
                return source
            _build(path, listing, stamp)
            if source := _open(path, listing, stamp):
                return source
    except OSError as error:
        cause = error.strerror or error
        raise Refusal(f"cannot use the image cache {path}: {cause}; choose another --cache_path") from error
    raise Refusal(f"the image cache {path} does not read back as it was written; check the disk")


def _open(path: Path, listing: Listing, stamp: bytes) -> Source | None:
    """The source in a cache file, or None unless the file is whole and was made from the listed files."""
    count = len(listing.labels)
    footer_at = listing.n_bytes + 8 * count
    if not path.is_file():
        return None
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size != footer_at + _FOOTER.itemsize + 4:
            return None
        file.seek(listing.n_bytes)
        labels = np.frombuffer(file.read(8 * count), "<i8").astype(np.int64)
        footer = np.frombuffer(file.read(_FOOTER.itemsize), _FOOTER)[0]
        checksum = int.from_bytes(file.read(), "little")
        if footer["stamp"] != stamp or checksum != _checksum(file, footer_at + _FOOTER.itemsize):
            return None
        images = np.memmap(file, np.uint8, "r", shape=(count, listing.size, listing.size, 3))
    n, name = int(footer["n_train"]), footer["fingerprint"].decode()
    train, test = Split(images[:n], labels[:n]), Split(images[n:], labels[n:])
    return Source(
        train, test, listing.class_names, name, official=True, bits=int(footer["bits"]), copies=int(footer["copies"])
    )


def _checksum(file: BinaryIO, length: int, chunk: int = 2**22) -> int:
    file.seek(0)
    checksum = 0
    for start in range(0, length, chunk):
        checksum = zlib.crc32(file.read(min(chunk, length - start)), checksum)
    return checksum


def _build(path: Path, listing: Listing, stamp: bytes) -> None:
    """Decode into a nameless scratch file and copy from there in canonical order, one image in memory at a time."""
    if path.exists():
        notice(f"{listing.origin} has changed or its cache is damaged; rebuilding {path}")
    for useless in (path, *path.parent.glob(f".{path.name}.*.tmp")):  # the latter are left by killed runs
        useless.unlink(missing_ok=True)
    needed, free = 2 * listing.n_bytes, shutil.disk_usage(path.parent).free
    if free < needed:
        raise Refusal(
            f"building {path} needs {needed >> 20} MiB of disk, and {free >> 20} MiB is free; make room, "
            "choose another --cache_path, or lower --image_size"
        )
    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        keys = []
        images = tqdm(listing.images, "decoding images", len(listing.labels), leave=False, disable=None, delay=1)
        for image, label in zip(images, listing.labels, strict=True):
            keys.append(sample_key(image, label))
            scratch.write(image.tobytes())
        with replacing(path) as file:
            checksum = 0
            for piece in _content(listing, stamp, keys, scratch):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            file.write(checksum.to_bytes(4, "little"))


def _content(listing: Listing, stamp: bytes, keys: list[bytes], scratch: BinaryIO) -> Iterator[bytes]:
    is_test, copies = _sides(keys, listing)
    orders, digests = [], []
    for members in (np.flatnonzero(~is_test), np.flatnonzero(is_test)):
        order, digest = order_keys([keys[i] for i in members])
        orders.append(members[order])
        digests.append(digest)
    order = np.concatenate(orders)
    image_bytes = listing.n_bytes // len(keys)
    for index in order.tolist():
        scratch.seek(index * image_bytes)
        yield scratch.read(image_bytes)
    yield listing.labels[order].astype("<i8").tobytes()
    yield np.array((len(orders[0]), fingerprint(digests), stamp, listing.bits(), copies), _FOOTER).tobytes()


def _sides(keys: list[bytes], listing: Listing) -> tuple[np.ndarray, int]:
    """Which images are for testing, and the source's `copies`."""
    digests = [key[4:] for key in keys]
    if (n_train := listing.n_train) is not None:
        trained_on = set(digests[:n_train])
        return np.arange(len(keys)) >= n_train, sum(digest in trained_on for digest in digests[n_train:])
    order, _ = order_keys(keys)
    labels = listing.labels[order]
    held = first_of_each(labels, lambda count: max(1, count // HELD_OUT))
    held = keep_copies_together(held, labels, [digests[i] for i in order])
    if untested := [listing.class_names[label] for label in np.setdiff1d(labels, labels[held])]:
        raise Refusal(
            f"no image of class {some(untested)} in {listing.origin} can be held out for testing without leaving a "
            "copy of it in the training set; add different images"
        )
    return held[order.argsort()], len(digests) - len(set(digests))
