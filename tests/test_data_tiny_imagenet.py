"""Tiny ImageNet in each form that users keep it in, and in the ways that those forms break."""

import shutil
import zipfile

import numpy as np
import pytest
from data_fixtures import assert_holds, assert_same, make_splits, refused, write_tiny_imagenet
from PIL import Image

from datasets.utils import download, tiny_imagenet
from datasets.utils.tiny_imagenet import load_tiny_imagenet

ANNOTATIONS = "val/val_annotations.txt"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "fetch", lambda *_: pytest.fail("the data was not found"))
    return write_tiny_imagenet(tmp_path, 5, 4, n_classes=5)


@pytest.fixture
def load(tmp_path):
    return lambda: load_tiny_imagenet(tmp_path, tmp_path / "cache")


def annotations(root):
    return [line.split("\t")[:2] for line in (root / ANNOTATIONS).read_text().splitlines()]


def as_zip(root, extra=None):
    path = root.with_suffix(".zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(root.rglob("*"), reverse=True):
            archive.write(file, file.relative_to(root.parent))
        for name, content in (extra or {"__MACOSX/tiny-imagenet-200/wnids.txt": "litter"}).items():
            archive.writestr(name, content)
    shutil.rmtree(root)
    return path


def per_class(root, inner=""):
    for file, wnid in annotations(root):
        (root / "val" / wnid / inner).mkdir(parents=True, exist_ok=True)
        (root / "val/images" / file).rename(root / "val" / wnid / inner / file)


def per_class_alone(root):
    per_class(root, "images")
    (root / ANNOTATIONS).unlink()


def in_base_path(root):
    root.rename(root.parent.parent / root.name)


def from_windows(root):
    for name in ("wnids.txt", "words.txt", ANNOTATIONS):
        (root / name).write_bytes((root / name).read_text().replace("\n", " \r\n\r\n").encode("utf-8-sig"))
    for name in ("train/.DS_Store", "val/images/._val_0.JPEG", "val/images/Thumbs.db"):
        (root / name).write_text("litter")


def as_npy(root, source, dtype=np.float32):
    folder = root.parent / "processed"
    folder.mkdir()
    for name, split in (("train", source.train), ("val", source.test)):
        for i, part in enumerate(np.array_split(np.arange(len(split.labels))[::-1], 20), start=1):
            np.save(folder / f"x_{name}_{i:02d}.npy", (split.images[part] / 255).astype(dtype))
            np.save(folder / f"y_{name}_{i:02d}.npy", split.labels[part])
    shutil.rmtree(root)
    return folder


def test_labels_follow_wnids_and_grey_images_become_rgb(root, load):
    wnids = (root / "wnids.txt").read_text().split()
    assert wnids != sorted(wnids)
    grey = next((root / "train" / wnids[3]).rglob("*.JPEG"))
    Image.new("L", (64, 64), 77).save(grey)
    train = [(file, wnid) for wnid in wnids for file in (root / "train" / wnid).rglob("*.JPEG")]
    val = [(root / "val/images" / file, wnid) for file, wnid in annotations(root)]
    splits = [
        (np.stack([Image.open(file).convert("RGB") for file, _ in rows]), np.array([wnids.index(w) for _, w in rows]))
        for rows in (train, val)
    ]
    source = load()
    assert_holds(source, splits)
    assert source.class_names == [f"thing {i}" for i in range(5)]


@pytest.mark.slow
@pytest.mark.parametrize("change", [as_zip, per_class, per_class_alone, in_base_path, from_windows])
def test_every_layout_gives_the_same_source(root, load, change):
    clean = load()
    change(root)
    source = load()
    assert_same(source, clean)
    assert source.class_names == clean.class_names


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_mammoths_files_give_the_same_source(root, load, dtype):
    clean = load()
    as_npy(root, clean, dtype)
    source = load()
    assert_same(source, clean)
    assert source.class_names[:3] == ["Egyptian cat", "reel", "volleyball"]


def test_only_complete_counts_are_official(root, load, monkeypatch):
    assert not load().official
    monkeypatch.setattr(tiny_imagenet, "OFFICIAL_PER_CLASS", (5, 4))
    assert not load().official
    monkeypatch.setattr(tiny_imagenet, "TINY_IMAGENET_CLASSES", list("abcde"))
    assert load().official
    next((root / "train").rglob("*.JPEG")).unlink()
    assert not load().official


def test_changed_annotations_change_the_cached_labels(root, load):
    load()
    (root / ANNOTATIONS).write_text("".join(f"{file}\tn00000073\n" for file, _ in annotations(root)))
    assert set(load().test.labels) == {1}


@pytest.mark.parametrize("name", ["wnids.txt", ANNOTATIONS, "val/images/val_3.JPEG", "train/n00000073", "train", "val"])
def test_a_half_extracted_folder_is_refused(root, load, name):
    load()
    (root / name).rename(root / "gone")
    with refused(root, name.rpartition("/")[2]):
        load()


@pytest.mark.parametrize(
    ("name", "edit", "word"),
    [
        (ANNOTATIONS, lambda lines: lines[1:], "val_0.JPEG"),
        (ANNOTATIONS, lambda lines: ["val_0.JPEG\tn99999999", *lines[1:]], "n99999999"),
        (ANNOTATIONS, lambda lines: ["val_0.JPEG", *lines[1:]], "val_0.JPEG"),
        (ANNOTATIONS, lambda lines: [*lines, "val_0.JPEG n00000000", "val_0.JPEG n00000073"], "two classes"),
        ("wnids.txt", lambda lines: lines[:1] + lines[2:], "n00000073"),
        ("wnids.txt", lambda lines: lines + lines[:1], "once"),
    ],
)
def test_missing_unknown_and_conflicting_labels_are_refused(root, load, name, edit, word):
    (root / name).write_text("\n".join(edit((root / name).read_text().splitlines())))
    with refused(root / name, word):
        load()


def test_class_folders_must_be_complete_and_agree_with_the_annotations(root, load):
    per_class(root)
    moved = next((root / "val/n00000073").iterdir())
    moved = moved.rename(root / "val/n00000000" / moved.name)
    with refused(moved, "n00000073"):
        load()
    (root / ANNOTATIONS).unlink()
    shutil.rmtree(root / "val/n00000073")
    with refused(root / "val", "n00000073"):
        load()


def test_class_folders_copied_from_the_flat_folder_count_once(root, load):
    clean = load()
    shutil.copytree(root / "val/images", root / "copy")
    per_class(root)
    (root / "copy").replace(root / "val/images")
    assert_same(load(), clean)


def test_a_bad_image_is_named(root, load):
    path = root / "val/images/val_2.JPEG"
    path.write_bytes(path.read_bytes()[:-300])
    with refused(path, "truncated"):
        load()
    Image.fromarray(make_splits(1, 1, 1, 32)[0][0][0]).save(path)
    with refused(path, "32x32"):
        load()


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b"<html>", lambda b: b[:9000] + bytes(99) + b[9099:]])
def test_a_damaged_zip_is_named_and_kept(root, load, damage):
    path = as_zip(root)
    path.write_bytes(content := damage(path.read_bytes()))
    with refused(path):
        load()
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "size", "word"),
    [("../escaped", 1, "outside"), ("tiny-imagenet-200/train/n00000000/a.JPEG", 2**25, "limit")],
)
def test_a_zip_with_a_bad_entry_is_refused(root, load, name, size, word):
    path = as_zip(root, {name: bytes(size)})
    with refused(path, word):
        load()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("x_val_20.npy", lambda path: path.unlink()),
        ("x_train_07.npy", lambda path: path.write_bytes(path.read_bytes()[:-9])),
        ("x_train_07.npy", lambda path: np.save(path, np.load(path) * 255)),
        ("x_train_07.npy", lambda path: np.save(path, np.load(path).transpose(0, 3, 1, 2))),
        ("y_val_01.npy", lambda path: np.save(path, np.load(path) + 200)),
        ("y_val_01.npy", lambda path: np.save(path, np.array([print], dtype=object))),
    ],
)
def test_a_bad_npy_file_is_named(root, load, name, damage):
    path = as_npy(root, load()) / name
    damage(path)
    with refused(path):
        load()
