"""Users' own images: decoding, folder layouts and what is refused."""

import os
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from data_fixtures import assert_holds, assert_same, make_splits, refused, write_image_folder
from PIL import Image

from datasets.utils.image_folder import list_images, load_image_folder, read_image


@pytest.fixture
def root(tmp_path):
    return write_image_folder(tmp_path / "my photos", 3, 8, 2, size=8)


@pytest.fixture
def load(tmp_path):
    return lambda folder, size=8: load_image_folder(folder, size, tmp_path / "cache")


def palette(**info):
    image = Image.new("P", (9, 7), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    image.info.update(info)
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.PNG", Image.new("L", (5, 30), 90), (90, 90, 90)),
        ("bits.bmp", Image.new("1", (8, 8), 1), (255, 255, 255)),
        ("deep.png", Image.fromarray(np.full((8, 8), 100 * 257, "<u2")), (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((8, 8), 100 * 257, ">u2")), (100, 100, 100)),
        ("deep.pgm", Image.new("I", (8, 8), 100 * 257), (100, 100, 100)),
        ("float.tiff", Image.new("F", (8, 8), 0.2), (51, 51, 51)),
        ("palette.gif", palette(), (10, 20, 30)),
        ("clear palette.png", palette(transparency=1), (255, 255, 255)),
        ("print.JPG", Image.new("CMYK", (40, 20), (0, 255, 255, 0)), (255, 0, 0)),
        ("opaque.png", Image.new("RGBA", (8, 8), (10, 20, 30, 255)), (10, 20, 30)),
        ("half.png", Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name, 8)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert (pixels == colour).all()


@pytest.mark.parametrize("ending", ["png", "tiff", "webp"])
def test_an_image_is_turned_upright_and_cut_to_its_centre(tmp_path, ending):
    upright = np.random.default_rng(0).integers(0, 256, (8, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a.{ending}", exif=exif, lossless=True)
    assert np.array_equal(read_image(tmp_path / f"a.{ending}", 8), upright[:, 2:10])


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Training", "val")])
def test_a_split_folder_gives_its_images_whatever_their_names_and_formats(root, load, capsys, train, test):
    for i, path in enumerate(sorted(root.rglob("*.png"))[::2]):
        (path.parent / "more").mkdir(exist_ok=True)
        Image.open(path).save(path.parent / "more" / f"{-i} copy.BMP")
        path.unlink()
    for name in (".DS_Store", "train/class_00/._a.png", "test/class_01/Thumbs.db", "train/__MACOSX/a.png"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("litter")
    (root / "train").rename(root / train)
    (root / "test").rename(root / test)
    source = load(root)
    assert_holds(source, make_splits(3, 8, 2, 8))
    assert source.class_names == ["class_00", "class_01", "class_02"]
    assert not capsys.readouterr().err


def test_without_a_split_a_fifth_of_each_class_is_held_out_by_content(tmp_path, load):
    root = write_image_folder(tmp_path / "flat", 3, 8, 2, size=8, split=False)
    for path in sorted((root / "class_02").iterdir())[2:]:
        path.unlink()
    source = load(root)
    assert np.bincount(source.train.labels).tolist() == [8, 8, 1]
    assert np.bincount(source.test.labels).tolist() == [2, 2, 1]
    assert len({image.tobytes() for split in (source.train, source.test) for image in split.images}) == 22
    for i, path in enumerate(sorted(root.rglob("*.png"))):
        path.rename(path.with_name(f"{99 - i}.png"))
    (tmp_path / "outer").mkdir()
    root.rename(tmp_path / "outer" / "train")
    assert_same(load(tmp_path / "outer"), source)


def test_class_names_in_any_script_match_across_splits(root, load):
    names = ["café", "кошка", "고양이"]
    for split, form in (("train", "NFD"), ("test", "NFC")):
        for i, name in enumerate(names):
            (root / split / f"class_{i:02d}").rename(root / split / unicodedata.normalize(form, name))
    source = load(root)
    assert source.class_names == names
    assert_holds(source, make_splits(3, 8, 2, 8))


def test_train_may_be_a_class(root, load):
    (root / "train/class_00").rename(root / "train/train")
    assert load(root / "train").class_names == ["class_01", "class_02", "train"]


def test_a_cache_inside_the_data_is_no_class(root):
    first, second = (load_image_folder(root / "train", 8, root / "train/data/cache") for _ in range(2))
    assert_same(first, second)


def test_what_is_not_used_is_named(root, load, capsys):
    (root / "train/class_00/notes.txt").write_text("text")
    shutil.copytree(root / "test", root / "val")
    assert len(load(root).train.labels) == 24
    message = capsys.readouterr().err
    assert "notes.txt" in message and str(root / "val") in message
    assert list_images(root / "train") == sorted((root / "train").rglob("*.png"))
    assert "notes.txt" in capsys.readouterr().err


def png_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0)) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "unknown format"),
        (b"<html>", "unknown format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "unknown format"),
        (png_header(8), "truncated"),
        (png_header(10_000), "limit"),
        (png_header(100_000), "limit"),
    ],
)
def test_an_unreadable_image_is_named(root, load, content, word):
    path = root / "test/class_01/bad.png"
    path.write_bytes(content)
    with refused(path, word):
        load(root)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda root: shutil.rmtree(root), "No such file"),
        (lambda root: shutil.rmtree(root / "test/class_01"), "class_01"),
        (lambda root: shutil.rmtree(root / "train/class_01"), "class_01"),
        (lambda root: (root / "train/empty").mkdir(), "empty"),
        (lambda root: (root / "test").rename(root / "holdout"), "a class or the training set"),
        (lambda root: [shutil.rmtree(folder) for folder in list(root.glob("test/*"))], "no class folders"),
        (lambda root: [shutil.rmtree(folder) for folder in list(root.glob("*/class_0[12]"))], "at least two"),
        (lambda root: (root / "train/class_00/loop").symlink_to(root / "train/class_00"), "links back"),
        (lambda root: (root / "train/class_00/gone.png").symlink_to("nowhere"), "gone.png"),
        (lambda root: os.mkfifo(root / "train/class_00/pipe.png"), "pipe.png"),
    ],
)
def test_a_broken_layout_is_refused(root, load, change, word):
    change(root)
    with refused(root, word):
        load(root)


def test_a_class_of_one_image_cannot_be_split(root, load):
    first, second = sorted((root / "test/class_00").iterdir())
    first.unlink()
    with refused(second):
        load(root / "test")


def test_sizes_that_cannot_fit_are_refused_before_decoding(root, load, tmp_path):
    for size in (0, 100_000):
        with refused("--image_size", 512):
            load(root, size)
    for i in range(22_000):
        (root / f"train/class_00/{i}.png").touch()
    with refused("--image_size", "16 GiB"):
        load(root, 512)
    assert not (tmp_path / "cache").exists()
