"""A dataset's own train/test split: two lists of image files, or the index files of CUB-200-2011."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

import yaml

from datasets.utils.files import reading, some, text_lines
from datasets.utils.images import ENDINGS
from utils.errors import Refusal

MAX_LIST_BYTES = 2**28
CUB_FILES = ("images.txt", "train_test_split.txt")
_ENDING = "|".join(map(re.escape, sorted(ENDINGS)))
LINE = re.compile(rf"\"?(?P<path>.+?(?:{_ENDING}))\"?(?:[\s,;]+\"?(?P<label>[^,;\t\"]*)\"?[\s,;]*)?", re.IGNORECASE)

Entry = tuple[Path, str]  # an image and its label, which is empty if the list gives none
Classes = dict[str, list[Path]]


def read_lists(data_dir: Path, lists: list[Path]) -> list[Classes]:
    """The training and the test images by class. With numbers for labels, the classes are in their order."""
    splits = [_located(data_dir, _entries(path), path) for path in lists]
    if both := sorted({path for path, _ in splits[0]} & {path for path, _ in splits[1]}):
        raise Refusal(f"{both[0]} is in both {lists[0]} and {lists[1]}; remove it from one")
    labels = {label for split in splits for _, label in split}
    if "" in labels and len(labels) > 1:
        raise Refusal(f"only some images in {lists[0]} and {lists[1]} have a label; give all of them one, or none")
    if (words := sorted(label for label in labels if not label.isdecimal())) and 2 * len(words) < len(labels):
        raise Refusal(f"the labels in {lists[0]} and {lists[1]} are numbers from 0, except for {some(words)}")
    return _by_class(splits)


def is_cub(data_dir: Path) -> bool:
    return all((data_dir / name).is_file() for name in CUB_FILES)


def read_cub(data_dir: Path) -> list[Classes]:
    """images.txt gives each image's number and path under images/; train_test_split.txt has 1 for training."""
    tables = []
    for path in (data_dir / name for name in CUB_FILES):
        with reading(path, "a table of image numbers and values"):
            tables.append(dict(line.split(maxsplit=1) for line in _lines(path)))
    paths, sides = tables
    if unplaced := [number for number in paths if sides.get(number) not in ("0", "1")]:
        raise Refusal(f"{data_dir / CUB_FILES[1]} has neither 0 nor 1 for image {unplaced[0]}")
    return _by_class([[(data_dir / "images" / paths[n], "") for n in paths if sides[n] == side] for side in "10"])


def _lines(path: Path) -> list[str]:
    with reading(path, "a list of images"):
        if not path.is_file() or path.stat().st_size > MAX_LIST_BYTES:
            raise Refusal(f"{path} must be a file of at most {MAX_LIST_BYTES >> 20} MiB that lists images")
        return text_lines(path.read_bytes(), path)


def _entries(path: Path) -> list[tuple[str, str]]:
    """`path` or `path label` on each line, after any title or header; or YAML with the lists `data` and `targets`."""
    lines = _lines(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        with reading(path, "YAML with the lists `data` and `targets`", "check the file"):
            content = yaml.load("\n".join(lines), yaml.CBaseLoader)
            return [
                (name.strip(), label.strip()) for name, label in zip(content["data"], content["targets"], strict=True)
            ]
    entries = []
    for line in (line for line in lines if line.strip(",; \t") and not line.startswith("#")):
        if match := LINE.fullmatch(line):
            entries.append((match["path"], (match["label"] or "").strip()))
        elif entries or re.search(_ENDING, line, re.IGNORECASE):
            raise Refusal(f"{path}: the line {line[:100]!r} is not an image's path, with or without a label after it")
    return entries


def _located(data_dir: Path, entries: list[tuple[str, str]], origin: Path) -> list[Entry]:
    """Published lists often start each path with their authors' folders. The first image shows how many to drop."""
    if not entries:
        raise Refusal(f"{origin} lists no images")
    parts = [PurePosixPath(name.replace("\\", "/")).parts for name, _ in entries]
    with reading(origin, "a list of images"):
        dropped = next((n for n in range(len(parts[0])) if data_dir.joinpath(*parts[0][n:]).is_file()), 0)
        found = [
            (data_dir.joinpath(*own[dropped:]), _plain(label)) for own, (_, label) in zip(parts, entries, strict=True)
        ]
        if missing := next((path for path, _ in found if not path.is_file()), None):
            raise Refusal(f"{origin} lists {missing}, which does not exist; check --data_dir")
    return found


def _plain(label: str) -> str:
    """One spelling for a whole number: spreadsheets write 3 as 3.0 or 3E+00."""
    with suppress(ValueError):
        if float(label).is_integer():
            return str(int(float(label)))
    return label


def _by_class(splits: list[list[Entry]]) -> list[Classes]:
    """A class is named after its images' folder if there is one folder per label, and otherwise after its label."""
    pairs = {(label or path.parent.name, path.parent.name) for split in splits for path, label in split}
    names = dict(pairs)
    if not len(pairs) == len(names) == len(set(names.values())):
        names = {label: label for label in names}
    numbered = all(label.isdecimal() for split in splits for _, label in split)
    results = []
    for split in splits:
        classes: Classes = {label: [] for label in sorted(names, key=int if numbered else str)}
        for path, label in split:
            classes[label or path.parent.name].append(path)
        results.append({names[label]: paths for label, paths in classes.items() if paths})
    return results
