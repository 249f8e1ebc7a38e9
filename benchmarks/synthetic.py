"""Images that a net can learn, noise on one coarse pattern for each class, and files of them in the benchmarks' forms.

Files are written in parts, as the memory peak of a child process is never below its parent's.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

CLASSES, TINY_CLASSES = 100, 200
PARTS = 20  # as in Mammoth's Tiny ImageNet


def make_images(per_class: Sequence[int], seed: int = 0, side: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images (N, side, side, 3) and their labels, in order."""
    patterns = np.random.default_rng(0).integers(0, 160, (len(per_class), 4, 4, 3), np.uint8)
    labels = np.repeat(np.arange(len(per_class)), per_class)
    images = np.random.default_rng(seed + 1).integers(0, 96, (len(labels), side, side, 3), np.uint8)
    images += patterns.repeat(side // 4, 1).repeat(side // 4, 2)[labels]
    return images, labels


def _part(part: int, classes: int, per_class: int, seed: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    share = classes // PARTS
    return make_images([per_class * (label // share == part) for label in range(classes)], seed + part, side)


def write_cifar100(base_path: Path, per_class: int) -> None:
    """As the binary version, with a fifth as many test images."""
    (folder := base_path / "cifar-100-binary").mkdir()
    (folder / "fine_label_names.txt").write_text("".join(f"class_{label}\n" for label in range(CLASSES)))
    for name, count, seed in (("train", per_class, 0), ("test", -(-per_class // 5), PARTS)):
        with (folder / f"{name}.bin").open("wb") as file:
            for part in range(PARTS):
                images, labels = _part(part, CLASSES, count, seed, 32)
                pixels = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
                np.column_stack([np.uint8(labels // 5), np.uint8(labels), pixels]).tofile(file)


def write_tiny_imagenet(base_path: Path, per_class: int) -> None:
    """As .npy files, with a tenth as many test images."""
    (folder := base_path / "TINYIMG" / "processed").mkdir(parents=True)
    for name, count, seed in (("train", per_class, 0), ("val", -(-per_class // 10), PARTS)):
        for part in range(PARTS):
            for kind, values in zip("xy", _part(part, TINY_CLASSES, count, seed, 64), strict=True):
                np.save(folder / f"{kind}_{name}_{part + 1:02d}.npy", values)
