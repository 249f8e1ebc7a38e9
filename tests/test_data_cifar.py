"""CIFAR in each form that users keep it in, and in the ways that those forms break."""

import dataclasses
import io
import os
import pickle
import shutil
import struct
import tarfile

import numpy as np
import pytest
from data_fixtures import assert_holds, assert_same, make_splits, refused, write_cifar

from datasets.utils import download, files
from datasets.utils.cifar import CIFARS, load_cifar
from datasets.utils.class_names import CIFAR100_CLASSES, CIFAR100_SUPERCLASS


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(download, "fetch", lambda *_: pytest.fail("the data was not found"))


def pack(folder, archive, *extra):
    with tarfile.open(archive, "w" if archive.suffix == ".tar" else "w:gz") as tar:
        tar.add(folder, folder.name)
        for entry in extra:
            tar.addfile(entry, io.BytesIO(bytes(entry.size)))
    shutil.rmtree(folder)
    return archive


def rewrite(path, protocol=4, **changes):
    path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()) | changes, protocol))


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [10, 100])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("place", ["mammoth", "direct", "loose", "nested", ".tar.gz", ".tar"])
def test_every_layout_gives_the_same_source(tmp_path, n_classes, binary, place):
    folder = write_cifar(tmp_path, n_classes, 2, 1, binary=binary)
    (folder / "._train").write_bytes(b"litter")
    base = folder if place == "loose" else tmp_path
    if place == "direct":
        folder.rename(tmp_path / folder.name)
    elif place == "nested":
        folder.rename(tmp_path / "moved")
        folder.mkdir()
        (tmp_path / "moved").rename(folder / folder.name)
    elif place.startswith("."):
        pack(folder, folder.parent / f"cifar-{n_classes}-{'binary' if binary else 'python'}{place}")
    before = sorted(tmp_path.rglob("*"))
    source = load_cifar(n_classes, base)
    assert_holds(source, make_splits(n_classes, 2, 1, 32))
    assert source.class_names == CIFARS[n_classes].classes
    assert not source.official
    assert sorted(tmp_path.rglob("*")) == before


def test_only_the_known_fingerprint_is_official(tmp_path, monkeypatch):
    batch = write_cifar(tmp_path, 10, 2, 1, binary=True) / "test_batch.bin"
    known = dataclasses.replace(CIFARS[10], fingerprint=load_cifar(10, tmp_path).fingerprint)
    monkeypatch.setitem(CIFARS, 10, known)
    assert load_cifar(10, tmp_path).official
    content = bytearray(batch.read_bytes())
    content[-1] ^= 1
    batch.write_bytes(content)
    assert not load_cifar(10, tmp_path).official


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("as_labels", [np.array, lambda labels: list(np.array(labels, ">i4"))])
def test_batches_pickled_again_in_another_order(tmp_path, protocol, as_labels):
    path = write_cifar(tmp_path, 100, 1, 1) / "train"
    clean, batch = load_cifar(100, tmp_path), pickle.loads(path.read_bytes())
    rewrite(
        path, protocol, data=np.asfortranarray(batch["data"][::-1]), fine_labels=as_labels(batch["fine_labels"][::-1])
    )
    assert_same(load_cifar(100, tmp_path), clean)


def test_a_batch_as_python_2_wrote_it_may_lack_classes(tmp_path):
    pixels = bytes([1] * 1024 + [2] * 1024 + [200] * 1024)
    (write_cifar(tmp_path, 10, 1, 1) / "test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff"
        b"K\x00tb\x89T" + struct.pack("<i", len(pixels)) + pixels + b"tbU\x06labels]K\x07au."
    )
    test = load_cifar(10, tmp_path).test
    assert test.labels.tolist() == [7]
    assert (test.images == [1, 2, 200]).all()


def test_class_names_come_from_the_meta_file_or_else_are_standard(tmp_path):
    meta = write_cifar(tmp_path, 10, 1, 1, binary=True) / "batches.meta.txt"
    meta.write_bytes("\r\n\r\n".join("abcdefghij").encode("utf-8-sig"))
    assert load_cifar(10, tmp_path).class_names == list("abcdefghij")
    meta.write_text("a\nb\n")
    with refused(meta):
        load_cifar(10, tmp_path)
    meta.unlink()
    assert load_cifar(10, tmp_path).class_names[:2] == ["airplane", "automobile"]


def test_superclasses():
    assert [CIFAR100_CLASSES[i] for i in (0, 46, 47, 99)] == ["apple", "man", "maple_tree", "worm"]
    assert CIFAR100_SUPERCLASS["otter"] == "aquatic_mammals"
    assert np.unique(list(CIFAR100_SUPERCLASS.values()), return_counts=True)[1].tolist() == [5] * 20


@pytest.mark.parametrize("form", ["python", "binary", "archive"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2 + 1], lambda b: b[:-5], lambda b: b"", lambda b: b"<html>"]
)
def test_a_damaged_file_is_named_and_kept(tmp_path, form, damage):
    folder = write_cifar(tmp_path, 10, 1, 1, binary=form == "binary")
    path = (
        pack(folder, tmp_path / "cifar-10-python.tar.gz") if form == "archive" else next(folder.glob("data_batch_3*"))
    )
    path.write_bytes(content := damage(path.read_bytes()))
    with refused(path):
        load_cifar(10, tmp_path)
    assert path.read_bytes() == content


def test_an_archive_with_one_changed_byte_is_refused(tmp_path):
    path = pack(write_cifar(tmp_path, 10, 1, 1, binary=True), tmp_path / "cifar-10-binary.tar.gz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with refused(path):
        load_cifar(10, tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": [0, 10]},
        {"labels": [-1, 0]},
        {"labels": [0]},
        {"labels": [0.5, 1]},
        {"data": np.zeros((2, 3072))},
        {"data": np.array([None, None])},
        {"data": None},
    ],
)
def test_a_batch_with_other_content_is_refused(tmp_path, changes):
    path = write_cifar(tmp_path, 10, 1, 1) / "data_batch_1"
    rewrite(path, **changes)
    with refused(path):
        load_cifar(10, tmp_path)


def test_a_half_extracted_folder_is_refused(tmp_path):
    folder = write_cifar(tmp_path, 10, 1, 1)
    (folder / "data_batch_4").unlink()
    with refused(folder, "data_batch_4"):
        load_cifar(10, tmp_path)


@pytest.mark.parametrize("name", ["test_batch", "batches.meta"])
def test_code_in_a_pickle_is_not_run(tmp_path, name):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_cifar(tmp_path, 10, 1, 1) / name
    rewrite(path, extra=MakesFolder())
    with refused(path, "carries code"):
        load_cifar(10, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../escaped", "{tmp}/escaped", "a\\..\\..\\escaped", "link"])
def test_an_entry_that_points_outside_is_refused(tmp_path, name):
    entry = tarfile.TarInfo(name.format(tmp=tmp_path))
    if name == "link":
        entry.type, entry.linkname = tarfile.SYMTYPE, "../escaped"
    path = pack(write_cifar(tmp_path / "base", 10, 1, 1), tmp_path / "base" / "cifar-10-python.tar.gz", entry)
    with refused(path, "outside"):
        load_cifar(10, tmp_path / "base")
    assert not list(tmp_path.rglob("escaped"))


def test_an_archive_that_unpacks_past_the_limit_is_refused_by_its_header(tmp_path):
    entry = tarfile.TarInfo("train")
    entry.size = files.MAX_TAR_BYTES + 1
    path = tmp_path / "cifar-100-python.tar"
    path.write_bytes(entry.tobuf())
    with refused(path, "limit"):
        load_cifar(100, tmp_path)
