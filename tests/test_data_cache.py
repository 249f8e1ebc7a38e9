"""The cache of decoded images: built once, shared, and never read when stale, damaged or half-written."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from data_fixtures import assert_holds, assert_same, make_splits, refused, save_image, write_image_folder

from datasets.utils import image_folder
from datasets.utils.image_folder import load_image_folder

CHILD = """
import os, signal, sys, time
from pathlib import Path
from datasets.utils import image_folder

def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)

def slow(*arguments, decode=image_folder._decode):
    print("decoded", flush=True)
    time.sleep(0.3)
    yield from decode(*arguments)

image_folder._decode = slow
if sys.argv[3] == "decoding":
    image_folder.read_image = die
if sys.argv[3] == "writing":
    os.fsync = die
print("ready", flush=True)
sys.stdin.read()
print(image_folder.load_image_folder(Path(sys.argv[1]), 8, Path(sys.argv[2])).fingerprint)
"""


@pytest.fixture
def root(tmp_path):
    return write_image_folder(tmp_path / "data", 3, 4, 2, size=8)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def run_together(count, root, cache, dies="never"):
    command = [sys.executable, "-c", CHILD, root, cache, dies]
    options = {"cwd": Path(__file__).parents[1], "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(command, **options) for _ in range(count)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * count
    for child in children:
        child.stdin.close()
    words = []
    for child in children:
        with child:
            words += child.stdout.read().split()
    return [child.returncode for child in children], words


def test_a_second_load_maps_the_cache_and_decodes_nothing(root, cache, monkeypatch):
    first = load_image_folder(root, 8, cache)
    assert load_image_folder(root, 4, cache).train.images.shape == (12, 4, 4, 3)
    monkeypatch.setattr(image_folder, "read_image", None)
    second = load_image_folder(root, 8, cache)
    assert_same(second, first)
    assert isinstance(second.train.images, np.memmap)


@pytest.mark.slow
def test_four_processes_on_an_empty_cache_decode_once(root, cache, tmp_path):
    codes, words = run_together(4, root, cache)
    assert codes == [0] * 4
    assert sorted(words) == sorted(["decoded"] + [load_image_folder(root, 8, tmp_path / "other").fingerprint] * 4)


@pytest.mark.parametrize("moment", ["decoding", "writing"])
@pytest.mark.slow
def test_a_killed_build_leaves_nothing_behind_after_the_next(root, cache, moment):
    assert run_together(1, root, cache, moment)[0] == [-9]
    assert not list(cache.glob("*.u8"))
    assert_holds(load_image_folder(root, 8, cache), make_splits(3, 4, 2, 8))
    assert [path.suffix for path in cache.iterdir() if path.suffix != ".lock"] == [".u8"]


def test_a_changed_image_of_the_same_size_and_date_is_noticed(root, cache, capsys):
    path = root / "test/class_02/extra.bmp"
    save_image(np.full((8, 8, 3), 1, np.uint8), path)
    dated = path.stat()
    before = load_image_folder(root, 8, cache)
    while path.stat().st_ctime_ns == dated.st_ctime_ns:  # file systems' clocks are coarse
        save_image(np.full((8, 8, 3), 2, np.uint8), path)
        os.utime(path, ns=(dated.st_atime_ns, dated.st_mtime_ns))
    after = load_image_folder(root, 8, cache)
    assert any((image == 2).all() for image in after.test.images)
    assert any((image == 1).all() for image in before.test.images)  # a run that is under way keeps its data
    assert "rebuilding" in capsys.readouterr().err
    assert len(list(cache.glob("*.u8"))) == 1


@pytest.mark.parametrize("position", [None, 0, 2000, -100, -90, -80, -20, -1])
def test_a_damaged_cache_is_rebuilt(root, cache, position):
    load_image_folder(root, 8, cache)
    (path,) = cache.glob("*.u8")
    content = bytearray(path.read_bytes())
    if position is None:
        del content[1000:]
    else:
        content[position] ^= 1
    path.write_bytes(content)
    assert_holds(load_image_folder(root, 8, cache), make_splits(3, 4, 2, 8))


def test_a_full_disk_is_named(root, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with refused(cache, "No space"):
        load_image_folder(root, 8, cache)
    assert all(path.suffix == ".lock" for path in cache.iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with refused(cache, "make room"):
        load_image_folder(root, 8, cache)


def test_a_cache_folder_that_cannot_be_made_is_named(root, cache):
    cache.write_text("a file")
    with refused(cache):
        load_image_folder(root, 8, cache)
