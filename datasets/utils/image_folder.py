"""Users' own images: one folder per class, with or without a train/test split."""

import os
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from datasets.utils.cache import Listing, cached_source
from datasets.utils.files import children, file_stamps, walk
from datasets.utils.images import ENDINGS, opened, read_image
from datasets.utils.source import Source
from utils.errors import Refusal, notice

__all__ = ["list_images", "load_image_folder", "read_image"]

MAX_IMAGE_SIZE = 512
DECODING_THREADS = 4
TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation", "eval")  # in order of preference

Classes = dict[str, list[Path]]


def list_images(folder: Path) -> list[Path]:
    """The image files under `folder`, at any depth, sorted. Files with other endings are named in a notice."""
    unused: list[Path] = []
    images = _images(folder, unused)
    _report(unused, "no image ending")
    return images


def load_image_folder(data_dir: Path, image_size: int, cache_path: Path) -> Source:
    """The classes in `data_dir`, labelled in the order of their names, with images as `read_image` gives them."""
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise Refusal(f"--image_size must be from 1 to {MAX_IMAGE_SIZE}, not {image_size}")
    unused: list[Path] = []
    folders = _split_folders(data_dir, unused)
    splits = [_classes(folder, cache_path, unused) for folder in folders]
    names = sorted(splits[0])
    if len(names) < 2:
        raise Refusal(f"{folders[0]} must hold one folder of images per class, at least two, and holds {len(names)}")
    if len(splits) == 2:
        for has, lacks in ((0, 1), (1, 0)):
            if absent := sorted(splits[has].keys() - splits[lacks].keys()):
                raise Refusal(f"class {absent[0]!r} is in {folders[has]} but not in {folders[lacks]}; it needs both")
    elif single := [files[0] for files in splits[0].values() if len(files) < 2]:
        raise Refusal(f"{single[0]} is the only image of its class; add one, so that there is one to test on")
    _report(unused, "not an image in a class folder")
    paths = [path for split in splits for name in names for path in split[name]]
    labels = np.array([label for split in splits for label, name in enumerate(names) for _ in split[name]], np.int64)
    n_train = sum(map(len, splits[0].values())) if len(splits) == 2 else None
    listing = Listing(data_dir, file_stamps(paths), image_size, names, labels, n_train, _decode(paths, image_size))
    return cached_source(listing, cache_path)


def _split_folders(data_dir: Path, unused: list[Path]) -> list[Path]:
    """The folders that hold class folders: the training and the test folder, or one that is not split yet."""
    folders, files = children(data_dir)
    trains, tests = (
        [f for name in names for f in folders if f.name.lower() == name] for names in (TRAIN_FOLDERS, TEST_FOLDERS)
    )
    if not trains:
        return [data_dir]
    if len(trains) > 1 and tests:
        raise Refusal(f"both {trains[0]} and {trains[1]} could be the training set; keep one")
    if not tests and len(folders) > 1:  # "train" may also be the name of a class
        if len(children(trains[0])[0]) > 1:
            raise Refusal(f"{trains[0]} could be a class or the training set; rename it, or put test/ beside it")
        return [data_dir]
    chosen = [trains[0], *[folder for folder in tests if children(folder)[0]][:1]]
    unused += [*files, *(folder for folder in folders if folder not in chosen)]
    if tests and len(chosen) == 1:
        raise Refusal(f"{tests[0]} has no class folders; sort its images into classes, or set --data_dir {trains[0]}")
    return chosen


def _classes(parent: Path, cache_path: Path, unused: list[Path]) -> Classes:
    folders, files = children(parent)
    unused += files
    classes: Classes = {}
    for folder in folders:
        name = unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))
        if name in classes:
            raise Refusal(f"{parent} has two folders whose names both read {name!r}; merge them")
        if images := _images(folder, unused):
            classes[name] = images
        elif not cache_path.resolve().is_relative_to(folder.resolve()):
            raise Refusal(f"the class folder {folder} holds no images; add some or remove it")
    return classes


def _images(folder: Path, unused: list[Path]) -> list[Path]:
    files = sorted(walk(folder), key=lambda path: unicodedata.normalize("NFC", str(path)))
    unused += [file for file in files if file.suffix.lower() not in ENDINGS]
    return [file for file in files if file.suffix.lower() in ENDINGS]


def _report(unused: list[Path], reason: str, shown: int = 3) -> None:
    if unused:
        more = f" and {len(unused) - shown} more" if len(unused) > shown else ""
        notice(f"not used ({reason}): {', '.join(map(str, unused[:shown]))}{more}")


def _decode(paths: list[Path], size: int, chunk: int = 64) -> Iterator[np.ndarray]:
    for path in paths:  # headers first, so that a bad file is refused before minutes of decoding
        with opened(path, path):
            pass
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        for start in range(0, len(paths), chunk):
            yield from pool.map(partial(read_image, size=size), paths[start : start + chunk])
