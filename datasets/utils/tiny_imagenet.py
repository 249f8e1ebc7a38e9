"""Tiny ImageNet: the zip, unpacked with a flat or a per-class val/, or Mammoth's .npy files. val is the test set."""

import io
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from datasets.utils import download
from datasets.utils.cache import Listing, cached_source
from datasets.utils.class_names import TINY_IMAGENET_CLASSES
from datasets.utils.files import MEND_DOWNLOAD, entry_path, file_stamps, is_litter, reading, text_lines, walk
from datasets.utils.images import ENDINGS, opened, to_rgb
from datasets.utils.source import Source
from datasets.utils.tiny_imagenet_npy import SIDE, has_npy, list_npy
from utils.errors import Refusal

ARCHIVE = download.Archive("http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de")
FOLDER = "tiny-imagenet-200"
OFFICIAL_PER_CLASS = (500, 50)
MAX_FILE_BYTES = 16 * 2**20
ANNOTATIONS = "val/val_annotations.txt"
UNPACK_AGAIN = "unpack the archive again, or keep only the complete zip"


@dataclass(frozen=True)
class _Tree:
    """The dataset's files, in a folder or in a zip, by their names under `root`."""

    root: Path
    names: set[str]
    stamp: bytes
    open: Callable[[str], IO[bytes]]

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise Refusal(f"{self.root / name} is missing; {UNPACK_AGAIN}")
        with reading(self.root / name, "a file of Tiny ImageNet"), self.open(name) as file:
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return content

    def lines(self, name: str) -> list[str]:
        return text_lines(self.read(name), self.root / name)

    def images(self, split: str) -> list[str]:
        found = (name for name in self.names if name.startswith(f"{split}/"))
        return sorted(name for name in found if name[name.rfind(".") :].lower() in ENDINGS)


def load_tiny_imagenet(base_path: Path, cache_path: Path) -> Source:
    """Tiny ImageNet from under `base_path`, which is written to only if the data has to be downloaded."""
    home = base_path / "TINYIMG"
    with reading(base_path, "a folder"):
        place = _find(home) or _find(base_path)
    place = place or download.fetch(ARCHIVE, home)
    if place.name == ARCHIVE.name and not place.is_dir():
        with reading(place, "a zip archive"):
            archive = zipfile.ZipFile(place)
        with archive:
            source = cached_source(_list_tree(_zip_tree(archive, place), place), cache_path)
    else:
        listing = list_npy(place) if has_npy(place) else _list_tree(_folder_tree(place), place)
        source = cached_source(listing, cache_path)
    counts = [np.bincount(split.labels).tolist() for split in (source.train, source.test)]
    return replace(source, official=counts == [[n] * len(TINY_IMAGENET_CLASSES) for n in OFFICIAL_PER_CLASS])


def _find(folder: Path) -> Path | None:
    """The unpacked data in `folder`, or else the .npy files, or else the zip."""
    for place in (folder / FOLDER / FOLDER, folder / FOLDER):
        if os.path.lexists(place):
            return place
    if (folder / "wnids.txt").exists() and (folder / "train").exists():
        return folder
    if places := [place for place in (folder / "processed", folder) if has_npy(place)]:
        return places[0]
    return folder / ARCHIVE.name if os.path.lexists(folder / ARCHIVE.name) else None


def _folder_tree(root: Path) -> _Tree:
    with reading(root, "a folder"):
        paths = [root / name for name in ("wnids.txt", "words.txt") if (root / name).exists()]
        paths += [path for split in ("train", "val") if (root / split).exists() for path in walk(root / split)]
    names = {"/".join(path.parts[len(root.parts) :]) for path in paths}
    return _Tree(root, names, file_stamps(paths), lambda name: (root / name).open("rb"))


def _zip_tree(archive: zipfile.ZipFile, path: Path) -> _Tree:
    entries = {}
    for entry in archive.infolist():
        name = entry_path(path, entry.filename)
        if not entry.is_dir() and not any(map(is_litter, name.parts)):
            entries[str(name)] = entry
    lists = [name for name in entries if name.rpartition("/")[2] == "wnids.txt"]
    if len(lists) != 1:
        raise Refusal(f"{path} is not Tiny ImageNet: it holds {len(lists)} files named wnids.txt; {MEND_DOWNLOAD}")
    top = lists[0].removesuffix("wnids.txt")
    names = {name.removeprefix(top) for name in entries if name.startswith(top)}
    return _Tree(path / top, names, file_stamps([path]), lambda name: archive.open(entries[top + name]))


def _list_tree(tree: _Tree, origin: Path) -> Listing:
    wnids = tree.lines("wnids.txt")
    label_of = {wnid: label for label, wnid in enumerate(wnids)}
    if not wnids or len(label_of) < len(wnids):
        raise Refusal(f"{tree.root / 'wnids.txt'} must list each class once; {MEND_DOWNLOAD}")
    train = {name: name.split("/")[1] for name in tree.images("train")}
    for wnid in train.values():
        if wnid not in label_of:
            raise Refusal(f"{tree.root / 'train' / wnid} is not a class of {tree.root / 'wnids.txt'}; {UNPACK_AGAIN}")
    _require_classes(tree, "train", train, wnids)
    val = _validation_classes(tree, label_of)
    labels = np.array([label_of[wnid] for wnid in (*train.values(), *val.values())], dtype=np.int64)
    images = (_decode(tree, name) for name in (*train, *val))
    return Listing(origin, tree.stamp, SIDE, _class_names(tree, wnids), labels, len(train), images)


def _require_classes(tree: _Tree, split: str, wnid_of: dict[str, str], wnids: list[str]) -> None:
    if absent := sorted(set(wnids) - set(wnid_of.values())):
        raise Refusal(f"{tree.root / split} has no image of the class {absent[0]!r} of wnids.txt; {UNPACK_AGAIN}")


def _validation_classes(tree: _Tree, label_of: dict[str, int]) -> dict[str, str]:
    """Each validation image's class, from its folder or from the annotations, which must agree."""
    listed = _annotations(tree, label_of) if ANNOTATIONS in tree.names else {}
    wnid_of, seen = {}, set()
    for name in tree.images("val"):
        parts = name.split("/")
        by_list = listed.get(parts[-1])
        by_folder = parts[1] if len(parts) > 2 and parts[1] != "images" else None
        wnid = by_folder or by_list
        if wnid is None:
            state = "does not list it" if ANNOTATIONS in tree.names else "is missing"
            raise Refusal(f"{tree.root / name} has no label: {tree.root / ANNOTATIONS} {state}; {UNPACK_AGAIN}")
        if wnid not in label_of:
            raise Refusal(f"{tree.root / 'val' / wnid} is not a class of {tree.root / 'wnids.txt'}; remove it")
        if by_list not in (None, wnid):
            raise Refusal(f"{tree.root / name} is of class {by_list} in {tree.root / ANNOTATIONS}; move it there")
        if not (by_list and parts[-1] in seen):  # class folders are often copies, with the flat folder left in place
            wnid_of[name] = wnid
        seen.add(parts[-1])
    if absent := sorted(listed.keys() - seen):
        raise Refusal(f"{tree.root / ANNOTATIONS} lists {absent[0]}, which is missing; {UNPACK_AGAIN}")
    if not listed:
        _require_classes(tree, "val", wnid_of, list(label_of))
    return wnid_of


def _annotations(tree: _Tree, label_of: dict[str, int]) -> dict[str, str]:
    listed: dict[str, str] = {}
    for line in tree.lines(ANNOTATIONS):
        file, wnid, *_ = (*line.split(), "")
        if wnid not in label_of:
            raise Refusal(f"{tree.root / ANNOTATIONS}: the line {line[:80]!r} names no image and class of wnids.txt")
        if listed.setdefault(file, wnid) != wnid:
            raise Refusal(f"{tree.root / ANNOTATIONS} gives {file} two classes; {MEND_DOWNLOAD}")
    return listed


def _class_names(tree: _Tree, wnids: list[str]) -> list[str]:
    """Each class's first name in words.txt, with its id if another class has that name too; failing that, its id."""
    rows = (line.split(maxsplit=1) for line in (tree.lines("words.txt") if "words.txt" in tree.names else []))
    words = {row[0]: row[-1].split(",")[0] for row in rows}
    names = [words.get(wnid, wnid) for wnid in wnids]
    return [name if names.count(name) == 1 else f"{name} ({wnid})" for name, wnid in zip(names, wnids, strict=True)]


def _decode(tree: _Tree, name: str) -> np.ndarray:
    path = tree.root / name
    with opened(io.BytesIO(tree.read(name)), path) as image:
        if image.size != (SIDE, SIDE):
            raise Refusal(f"{path} is {image.width}x{image.height}, not {SIDE}x{SIDE}; {MEND_DOWNLOAD}")
        return np.asarray(to_rgb(image))
