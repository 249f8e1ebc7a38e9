"""Tiny ImageNet as Mammoth keeps it: {x,y}_{train,val}_{01..20}.npy, with pixels as floats from 0 to 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datasets.utils.cache import Listing
from datasets.utils.class_names import TINY_IMAGENET_CLASSES
from datasets.utils.files import MEND_DOWNLOAD, file_stamps, reading
from utils.errors import Refusal

SIDE = 64
NPY_PARTS = 20


def has_npy(folder: Path) -> bool:
    """Whether any of the files is in `folder`."""
    return any(any(folder.glob(f"[xy]_{split}_[0-9][0-9].npy")) for split in ("train", "val"))


def list_npy(folder: Path) -> Listing:
    """The images and labels in the files of `folder`, all of which must be there."""
    parts = [f"{split}_{part:02d}.npy" for split in ("train", "val") for part in range(1, NPY_PARTS + 1)]
    xs, ys = ([folder / f"{kind}_{part}" for part in parts] for kind in "xy")
    if absent := [path for path in xs + ys if not path.exists()]:
        raise Refusal(f"{absent[0]} is missing; copy all {len(xs + ys)} .npy files, or keep only the zip")
    stamp = file_stamps(xs + ys)
    by_part = [_npy_labels(x, y) for x, y in zip(xs, ys, strict=True)]
    labels, n_train = np.concatenate(by_part), sum(map(len, by_part[:NPY_PARTS]))
    images = (image for x in xs for image in _npy_images(x))
    return Listing(folder, stamp, SIDE, list(TINY_IMAGENET_CLASSES), labels, n_train, images)


def _map_npy(path: Path) -> np.ndarray:
    with reading(path, "an array of numbers"):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))  # reads no pickle


def _npy_labels(x: Path, y: Path) -> np.ndarray:
    images, labels = _map_npy(x), _map_npy(y).reshape(-1)
    if images.shape[1:] != (SIDE, SIDE, 3) or not len(images) or not (images.dtype.kind == "f" or images.dtype == "u1"):
        raise Refusal(f"{x} holds {images.dtype} {images.shape}, not images (N, {SIDE}, {SIDE}, 3); {MEND_DOWNLOAD}")
    known = range(len(TINY_IMAGENET_CLASSES))
    if len(labels) != len(images) or labels.dtype.kind not in "iuf" or not np.isin(labels, known).all():
        raise Refusal(f"{y} must hold a label from 0 to {known[-1]} for each image of {x.name}; {MEND_DOWNLOAD}")
    return labels.astype(np.int64)


def _npy_images(path: Path) -> Iterator[np.ndarray]:
    for image in _map_npy(path):
        if image.dtype.kind == "f" and not (image.min() >= 0 and image.max() <= 1):
            raise Refusal(f"{path} has pixel values outside 0 to 1; {MEND_DOWNLOAD}")
        yield np.rint(image * 255.0).astype(np.uint8) if image.dtype.kind == "f" else image
