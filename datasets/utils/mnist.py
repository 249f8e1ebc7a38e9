"""MNIST (LeCun, Cortes and Burges): its four IDX files, gzipped or not."""

import gzip
import struct
from pathlib import Path

import numpy as np

from datasets.utils import download
from datasets.utils.class_names import DIGITS
from datasets.utils.files import MEND_DOWNLOAD, reading
from datasets.utils.source import Source, Split, make_source
from utils.errors import Refusal

SIDE = 28
MAX_IMAGES = 1_000_000
FINGERPRINT = "641c264b08d71802"
FOLDERS = ("MNIST/MNIST/raw", "MNIST/raw", "MNIST", "mnist", ".")  # Mammoth's, then torchvision's
ARCHIVES = {
    name: download.Archive(f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}.gz", md5)
    for name, md5 in (
        ("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
}


def load_mnist(base_path: Path) -> Source:
    """MNIST from under `base_path`, which is written to only if a file has to be downloaded."""
    paths = [_find(name, base_path) or download.fetch(ARCHIVES[name], base_path / FOLDERS[0]) for name in ARCHIVES]
    return make_source(_split(*paths[:2]), _split(*paths[2:]), list(DIGITS), FINGERPRINT)


def _find(name: str, base_path: Path) -> Path | None:
    """Some unpackers write `train-images.idx3-ubyte`, and some put the file in a folder of its own name."""
    names = [spelling + end for spelling in (name, name.replace("-idx", ".idx")) for end in ("", ".gz")]
    places = (base_path / folder / inner / file for folder in FOLDERS for inner in (".", name) for file in names)
    with reading(base_path, "a folder"):
        return next(filter(Path.is_file, places), None)


def _split(image_file: Path, label_file: Path) -> Split:
    images, labels = _read_idx(image_file, (SIDE, SIDE)), _read_idx(label_file, ())
    if len(images) != len(labels) or labels.max() >= len(DIGITS):
        raise Refusal(f"{label_file} does not give a digit for each image of {image_file}; {MEND_DOWNLOAD}")
    return Split(images, labels)


def _read_idx(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The items of an IDX file of bytes. Browsers unpack a .gz file and keep its name, so the content decides."""
    with reading(path, "an MNIST file"), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        kind, count, *sides = struct.unpack(f">{2 + len(shape)}I", file.read(8 + 4 * len(shape)))
        if kind != 0x801 + len(shape) or tuple(sides) != shape or not 0 < count <= MAX_IMAGES:
            raise ValueError(
                f"its header does not announce 1 to {MAX_IMAGES:,} {'28×28 images' if shape else 'labels'}"
            )
        size = count * SIDE ** len(shape)
        if len(content := file.read(size + 1)) != size:
            raise ValueError(f"it does not hold the {count:,} items that its header announces")
    return np.frombuffer(content, np.uint8).reshape(count, *shape)
