"""CIFAR-10 and CIFAR-100: the Python and the binary version, unpacked or as the archive."""

import operator
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datasets.utils import download
from datasets.utils.class_names import CIFAR10_CLASSES, CIFAR100_CLASSES
from datasets.utils.files import MAX_TAR_BYTES, MEND_DOWNLOAD, read_tar, reading, text_lines
from datasets.utils.safe_pickle import as_text, load_dict
from datasets.utils.source import Source, Split, make_source
from utils.errors import Refusal

SIDE = 32
PIXELS = 3 * SIDE * SIDE


@dataclass(frozen=True)
class Cifar:
    """How one of the two datasets is published. Batches are named as in the Python version; the binary adds .bin."""

    name: str
    folders: tuple[str, ...]
    train_batches: tuple[str, ...]
    test_batch: str
    meta_pickle: str
    meta_text: str
    key_prefix: str
    label_bytes: int
    classes: list[str]
    archive: download.Archive
    fingerprint: str

    @property
    def batches(self) -> tuple[str, ...]:
        """The training batches, then the test batch."""
        return (*self.train_batches, self.test_batch)

    @property
    def batch_files(self) -> list[str]:
        """The names of the batches in both versions."""
        return [batch + ending for batch in self.batches for ending in ("", ".bin")]


CIFARS = {
    10: Cifar(
        name="cifar-10",
        folders=("cifar-10-batches-py", "cifar-10-batches-bin"),
        train_batches=tuple(f"data_batch_{i}" for i in range(1, 6)),
        test_batch="test_batch",
        meta_pickle="batches.meta",
        meta_text="batches.meta.txt",
        key_prefix="",
        label_bytes=1,
        classes=CIFAR10_CLASSES,
        archive=download.Archive(
            "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
        ),
        fingerprint="1298009ee21a8107",
    ),
    100: Cifar(
        name="cifar-100",
        folders=("cifar-100-python", "cifar-100-binary"),
        train_batches=("train",),
        test_batch="test",
        meta_pickle="meta",
        meta_text="fine_label_names.txt",
        key_prefix="fine_",
        label_bytes=2,
        classes=CIFAR100_CLASSES,
        archive=download.Archive(
            "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
        ),
        fingerprint="37cf43170e149177",
    ),
}


def load_cifar(n_classes: int, base_path: Path) -> Source:
    """CIFAR-10 or CIFAR-100 from under `base_path`, which is written to only if the data has to be downloaded."""
    cifar = CIFARS[n_classes]
    home = base_path / f"CIFAR{n_classes}"
    with reading(base_path, "a folder"):
        place = _find(cifar, home) or _find(cifar, base_path)
    place = place or download.fetch(cifar.archive, home)
    files = _read_files(cifar, place)
    ending = "" if any(batch in files for batch in cifar.batches) else ".bin"
    names = [batch + ending for batch in cifar.batches]
    if missing := [name for name in names if name not in files]:
        raise Refusal(f"{place} is incomplete: it lacks {', '.join(missing)}; unpack it again or {MEND_DOWNLOAD}")
    *train, test = [_batch(cifar, files.pop(name), place / name) for name in names]
    whole = Split(np.concatenate([part.images for part in train]), np.concatenate([part.labels for part in train]))
    del train
    return make_source(whole, test, _class_names(cifar, files, place), cifar.fingerprint)


def _find(cifar: Cifar, folder: Path) -> Path | None:
    """The unpacked data or else the archive in `folder`."""
    archives = [
        f"{cifar.name}-{version}{end}" for version in ("python", "binary") for end in (".tar.gz", ".tgz", ".tar")
    ]
    for name in cifar.folders:
        if os.path.lexists(folder / name):
            return folder / name / name if (folder / name / name).is_dir() else folder / name
    if any((folder / name).is_file() for name in cifar.batch_files):
        return folder
    return next((folder / name for name in archives if os.path.lexists(folder / name)), None)


def _read_files(cifar: Cifar, place: Path) -> dict[str, bytes]:
    wanted = [*cifar.batch_files, cifar.meta_pickle, cifar.meta_text]
    if not place.is_dir():
        return read_tar(place, wanted)
    files = {}
    for path in (place / name for name in wanted):
        with reading(path, "a CIFAR file"):
            if path.is_file():
                if path.stat().st_size > MAX_TAR_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_TAR_BYTES >> 30} GiB")
                files[path.name] = path.read_bytes()
    return files


def _batch(cifar: Cifar, content: bytes, path: Path) -> Split:
    with reading(path, f"a {cifar.name.upper()} batch"):
        if path.suffix == ".bin":
            record = cifar.label_bytes + PIXELS
            if len(content) % record:
                raise ValueError(f"its {len(content)} bytes are not whole records of {record}")
            records = np.frombuffer(content, np.uint8).reshape(-1, record)
            rows, labels = records[:, -PIXELS:], records[:, -PIXELS - 1].astype(np.int64)
        else:
            batch = load_dict(content, path)
            key = f"{cifar.key_prefix}labels"
            if "data" not in batch or key not in batch:
                raise ValueError(f"it lacks 'data' or {key!r}")
            rows, labels = batch["data"], np.array([operator.index(label) for label in batch[key]], dtype=np.int64)
        if not len(labels):
            raise ValueError("it holds no images")
        if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8 or rows.shape != (len(labels), PIXELS):
            raise ValueError(f"its {len(labels)} labels do not come with as many rows of {PIXELS} bytes")
        if labels.min() < 0 or labels.max() >= len(cifar.classes):
            raise ValueError(f"it has labels outside 0 to {len(cifar.classes) - 1}")
    return Split(np.ascontiguousarray(rows.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1)), labels)


def _class_names(cifar: Cifar, files: dict[str, bytes], place: Path) -> list[str]:
    meta = next((name for name in (cifar.meta_pickle, cifar.meta_text) if name in files), None)
    if meta is None:
        return list(cifar.classes)
    with reading(place / meta, "a list of class names"):
        if meta == cifar.meta_text:
            names = text_lines(files[meta], place / meta)
        else:
            names = [as_text(name) for name in load_dict(files[meta], place / meta)[f"{cifar.key_prefix}label_names"]]
        if len(names) != len(cifar.classes) or len(set(names)) != len(names):
            raise ValueError(f"it does not name {len(cifar.classes)} different classes")
    return names
