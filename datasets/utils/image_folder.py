"""Users' own images: one folder per class, with or without a train/test split."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from datasets.utils.cache import Listing, cached_source
from datasets.utils.files import children, file_stamps, walk
from datasets.utils.image_lists import CUB_FILES, Classes, is_cub, read_cub, read_lists
from datasets.utils.images import ENDINGS, bits_in_use, largest_side, read_image
from datasets.utils.source import Source
from utils.errors import Refusal, notice

MAX_IMAGE_SIZE = 512
DECODING_THREADS = 4
NEARLY_BLACK = 32  # of 255, for an image's brightest pixel
TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation", "eval")  # in order of preference


@dataclass(frozen=True)
class ImageFiles:
    """The images of each class, in the order of the labels: a training and a test split, or all of them as one."""

    origin: Path
    splits: list[Classes]
    unused: list[Path]
    variant: str = ""  # tells apart the caches of different readings of one folder

    @property
    def class_names(self) -> list[str]:
        return list(self.splits[0])


def list_images(folder: Path) -> list[Path]:
    """The image files under `folder`, at any depth, sorted. Files with other endings are named in a notice."""
    unused: list[Path] = []
    images = _images(folder, unused)
    _report(unused, "no image ending")
    return images


def load_image_folder(data_dir: Path, image_size: int, cache_path: Path) -> Source:
    """The classes in `data_dir`, labelled in the order of their names, with images as `read_image` gives them."""
    return load_images(find_images(data_dir, cache_path), image_size, cache_path)


def find_images(data_dir: Path, cache_path: Path, lists: Sequence[Path] = ()) -> ImageFiles:
    """The images that the training and the test list name; without lists, those in the class folders."""
    unused: list[Path] = []
    if lists:
        places, splits = list(lists), read_lists(data_dir, list(lists))
    elif is_cub(data_dir):
        places, splits = [data_dir / name for name in CUB_FILES], read_cub(data_dir)
    else:
        places = split_folders(data_dir, unused)
        splits = [classes_in(folder, cache_path, unused) for folder in places]
    check_classes(splits, places)
    return ImageFiles(data_dir, splits, unused, "".join(f"\n{path.resolve()}" for path in lists))


def check_classes(splits: list[Classes], places: list[Path]) -> None:
    """Each class needs an image to train on and one to test on. `places` are where the splits come from."""
    if len(splits[0]) < 2:
        raise Refusal(f"{places[0]} must hold at least two classes, each in its own folder, and holds {len(splits[0])}")
    if len(splits) == 2:
        for has, lacks in ((0, 1), (1, 0)):
            if absent := sorted(splits[has].keys() - splits[lacks].keys()):
                raise Refusal(f"class {absent[0]!r} is in {places[has]} but not in {places[lacks]}; it needs both")
    elif single := [files[0] for files in splits[0].values() if len(files) < 2]:
        raise Refusal(f"{single[0]} is the only image of its class; add one, so that there is one to test on")


def load_images(
    files: ImageFiles, size: int, cache_path: Path, bits: int | None = None, enlarge: bool = True
) -> Source:
    """The files, decoded through the cache. Without `enlarge`, `size` shrinks to that of the largest image.

    16-bit images are all scaled alike: by `bits` if that is given, and otherwise by the bits that they use.
    """
    if not 1 <= size <= MAX_IMAGE_SIZE:
        raise Refusal(f"--image_size must be from 1 to {MAX_IMAGE_SIZE}, not {size}")
    _report(files.unused, "not an image in a class folder")
    names, splits = files.class_names, files.splits
    paths = [path for split in splits for name in names for path in split[name]]
    labels = np.array([label for split in splits for label, name in enumerate(names) for _ in split[name]], np.int64)
    n_train = sum(map(len, splits[0].values())) if len(splits) == 2 else None
    stamp, size = file_stamps(paths), size if enlarge else largest_side(paths, size)

    def decoded(depth: Callable[[], int], variant: str) -> Source:
        images = _decode(paths, size, depth)
        return cached_source(
            Listing(files.origin, stamp, size, names, labels, n_train, images, depth, variant), cache_path
        )

    source = decoded(cache(partial(bits_in_use, paths)), files.variant)
    if bits and bits != source.bits:
        source = decoded(lambda: bits, f"{files.variant}\n{bits} bits")
    _report_pixels(source, files)
    return source


def _report_pixels(source: Source, files: ImageFiles) -> None:
    if source.copies and len(files.splits) == 2:
        notice(
            f"{source.copies:,} test image(s) of {files.origin} equal a training image; "
            "the split is used as it is, so the accuracy may be too high"
        )
    elif source.copies:
        notice(f"{files.origin} has {source.copies:,} duplicate image(s); equal images stay on one side of the split")
    if source.bits != 16:
        notice(f"the 16-bit images of {files.origin} are scaled so that {2**source.bits - 1:,} is white")
    sample = source.train.images[:: -(-len(source.train.labels) // 16)]
    if np.median(sample.max((1, 2, 3))) < NEARLY_BLACK:
        notice(f"most images of {files.origin} are nearly black; rescale them to use the range of their file format")


def split_folders(data_dir: Path, unused: list[Path]) -> list[Path]:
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


def folder_name(folder: Path) -> str:
    """The same on every operating system."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def classes_in(parent: Path, cache_path: Path, unused: list[Path]) -> Classes:
    """The images of each class folder, in the order of their names."""
    folders, files = children(parent)
    unused += files
    classes: Classes = {}
    for folder in folders:
        name = folder_name(folder)
        if name in classes:
            raise Refusal(f"{parent} has two folders whose names both read {name!r}; merge them")
        if images := _images(folder, unused):
            classes[name] = images
        elif not cache_path.resolve().is_relative_to(folder.resolve()):
            raise Refusal(f"the class folder {folder} holds no images; add some or remove it")
    return dict(sorted(classes.items()))


def _images(folder: Path, unused: list[Path]) -> list[Path]:
    files = sorted(walk(folder), key=lambda path: unicodedata.normalize("NFC", str(path)))
    unused += [file for file in files if file.suffix.lower() not in ENDINGS]
    return [file for file in files if file.suffix.lower() in ENDINGS]


def _report(unused: list[Path], reason: str, shown: int = 3) -> None:
    if unused:
        more = f" and {len(unused) - shown} more" if len(unused) > shown else ""
        notice(f"not used ({reason}): {', '.join(map(str, unused[:shown]))}{more}")


def _decode(paths: list[Path], size: int, depth: Callable[[], int], chunk: int = 64) -> Iterator[np.ndarray]:
    read = partial(read_image, size=size, bits=depth())
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        for start in range(0, len(paths), chunk):
            yield from pool.map(read, paths[start : start + chunk])
