"""Users' own images: decoding, folder layouts and what is refused."""

import os
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from data_fixtures import assert_holds, assert_same, make_splits, refused, save_image, write_image_folder
from PIL import Image

from datasets.utils.image_folder import find_images, list_images, load_image_folder, load_images, read_image
from datasets.utils.images import read_as_trained
from datasets.utils.tasks import Layout
from utils.experiments.trained import open_trained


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


def test_a_size_past_the_limit_is_refused(root, load):
    for size in (0, 100_000):
        with refused("--image_size", 512):
            load(root, size)


def write_deep(root, top):
    """Two classes of flat 16-bit images, whose levels rise to `top`."""
    levels = np.linspace(top / 2, top, 10).astype(np.uint16)
    for i, level in enumerate(levels):
        save_image(np.full((9, 9), level), root / "ab"[i // 5] / f"{i}.png")
    return levels


@pytest.mark.parametrize(("top", "shift"), [(200, 0), (1000, 2), (4095, 4), (65535, 8)])
def test_16_bit_images_are_all_scaled_by_the_bits_in_use(tmp_path, load, top, shift):
    levels = write_deep(tmp_path / "deep", top)
    for source in (load(tmp_path / "deep"), load(tmp_path / "deep")):
        assert sorted([*source.train.images[:, 0, 0, 0], *source.test.images[:, 0, 0, 0]]) == list(levels >> shift)
        assert source.bits == 8 + shift


@pytest.mark.slow
def test_a_trained_model_keeps_its_16_bit_scale(sarl, tmp_path):
    write_deep(tmp_path / "deep", 4095)
    flags = "--model sgd --dataset seq-folder --n_tasks 1 --image_size 9 --cache_path", tmp_path / "cache"
    run = sarl.train(*flags, "--data_dir", tmp_path / "deep")
    assert "4,095 is white" in run.err
    levels, layout = write_deep(tmp_path / "dim", 1000), Layout(**run.result["layout"])
    assert (read_as_trained(tmp_path / "dim/b/9.png", layout) == 1000 >> 4).all()
    save_image(np.full((9, 9), 1000 >> 4, np.uint8), tmp_path / "eight.png")
    answers = [
        sarl("predict", run.folder, tmp_path / name, "--format csv").out for name in ("dim/b/9.png", "eight.png")
    ]
    assert answers[0].replace("dim/b/9.png", "eight.png") == answers[1]
    with open_trained(run.folder, "cpu", data_dir=str(tmp_path / "dim")) as trained:
        source = trained.dataset.source
        assert max(source.train.images.max(), source.test.images.max()) == levels[-1] >> 4


def test_nearly_black_images_get_a_warning(tmp_path, load, capsys):
    write_deep(tmp_path / "deep", 4095)
    save_image(np.full((9, 9), 65535, np.uint16), tmp_path / "deep/a/overexposed.png")
    load(tmp_path / "deep")
    assert "nearly black" in capsys.readouterr().err


def write_flat(root, classes):
    for name, levels in classes.items():
        for i, level in enumerate(levels):
            save_image(np.full((8, 8), 40 + level, np.uint8), root / name / f"{i}.png")
    return root


@pytest.mark.parametrize("seed", range(6))
def test_equal_images_stay_on_one_side(tmp_path, load, capsys, seed):
    random = np.random.default_rng(seed)
    classes = {name: [0, *(10 * i + np.arange(1, 5).repeat(random.integers(2, 4, 4)))] for i, name in enumerate("abc")}
    source = load(write_flat(tmp_path / "copies", classes))
    trained, tested = (set(split.images[:, 0, 0, 0]) for split in (source.train, source.test))
    assert not trained & tested and set(source.train.labels) == set(source.test.labels) == {0, 1, 2}
    assert len(source.train.labels) + len(source.test.labels) == sum(map(len, classes.values()))
    assert "duplicate" in capsys.readouterr().err


def test_a_class_of_copies_leaves_nothing_to_test(tmp_path, load):
    with refused("'a', 'b'", "copy"):
        load(write_flat(tmp_path / "copies", {"a": [1, 1], "b": [2, 2]}))


def test_copies_across_a_given_split_are_counted_and_left_there(root, load, capsys):
    shutil.copy(next((root / "train/class_00").iterdir()), root / "test/class_00/copy.png")
    for _ in range(2):
        assert len(load(root).test.labels) == 7
        assert "1 test image(s)" in capsys.readouterr().err


def test_faultless_folders_keep_the_fingerprints_of_the_first_release(tmp_path, load):
    write_deep(tmp_path / "deep", 65535)
    flat = write_image_folder(tmp_path / "flat", 3, 8, 2, size=8, split=False)
    assert [load(folder).fingerprint for folder in (tmp_path / "deep", flat)] == [
        "02df16c3d8973237",
        "b34c16daa2e6bd2b",
    ]


@pytest.mark.parametrize(
    ("classes", "named"), [({"a": [1, 2], "b": [3, 4]}, "'a', 'b'"), ({"a": range(9), "b": [30, 31]}, "'b':")]
)
def test_validation_that_would_leave_a_class_unscored_is_refused(sarl, tmp_path, classes, named):
    flags = "--model sgd --dataset seq-folder --n_tasks 1 --validation --cache_path", tmp_path / "cache"
    assert f"class {named}" in sarl.refused(*flags, "--data_dir", write_flat(tmp_path / "few", classes))


def test_validation_keeps_equal_images_together(sarl, tmp_path):
    write_flat(tmp_path / "copies/train", {"a": [1, 2, 3] * 3, "b": [4, 5, 6] * 3})
    write_flat(tmp_path / "copies/test", {"a": [7], "b": [8]})
    flags = "--model sgd --dataset seq-folder --n_tasks 1 --validation --cache_path", tmp_path / "cache"
    dataset = sarl.build(*flags, "--data_dir", tmp_path / "copies").dataset
    dataset.start_task(0)
    loaders = dataset.train_loader, dataset.test_loader_of([0, 1])
    trained, scored = (loader.dataset.data[:, 0, 0, 0].tolist() for loader in loaders)
    assert (len(trained), len(scored)) == (12, 6) and not set(trained) & set(scored)


def test_small_images_stay_small_under_a_stored_size(root, tmp_path):
    files = find_images(root, tmp_path / "cache")
    sides = [load_images(files, side, tmp_path / "cache", enlarge=False).train.images.shape[1] for side in (6, 20)]
    assert sides == [6, 8]
