"""Small synthetic datasets in the layouts that users have on disk: seeded, and easy to learn. Also checks on them."""

import gzip
import pickle
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets.utils.cifar import CIFARS
from datasets.utils.source import Split, make_source
from utils.errors import Refusal


def make_images(n_classes, per_class, size, seed):
    """Shuffled uint8 images (N, size, size, 3) and labels. Each class is noise on a pattern that survives a flip."""
    rng = np.random.default_rng(seed)
    half = np.random.default_rng(0).integers(-50, 51, (n_classes, 4, 2, 3))
    colour = np.random.default_rng(1).integers(70, 186, (n_classes, 1, 1, 3))
    cell = np.arange(size) * 4 // size
    patterns = (colour + np.concatenate([half, half[:, :, ::-1]], axis=2))[:, cell][:, :, cell].astype(np.int16)
    labels = rng.permutation(np.repeat(np.arange(n_classes), per_class))
    noise = rng.integers(-20, 21, (len(labels), size, size, 3), dtype=np.int16)
    return (patterns[labels] + noise).astype(np.uint8), labels


def make_splits(n_classes, train_per_class, test_per_class, size, seed=0):
    """The (images, labels) of the training and of the test split, as the writers below store them."""
    return [make_images(n_classes, n, size, [seed, i]) for i, n in enumerate((train_per_class, test_per_class))]


def write_cifar(base_path, n_classes, train_per_class, test_per_class, *, binary=False, seed=0):
    """Write CIFAR-10 or CIFAR-100 under Mammoth's folder name, and return the folder that holds the batches."""
    cifar = CIFARS[n_classes]
    folder = Path(base_path) / f"CIFAR{n_classes}" / cifar.folders[binary]
    folder.mkdir(parents=True, exist_ok=True)
    train, test = make_splits(n_classes, train_per_class, test_per_class, 32, seed)
    parts = zip(*(np.array_split(array, len(cifar.train_batches)) for array in train), strict=True)
    for name, (images, labels) in zip(cifar.batches, [*parts, test], strict=True):
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        if binary:
            coarse = [labels // 5] if n_classes == 100 else []
            np.column_stack([*coarse, labels, rows]).astype(np.uint8).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(pickle.dumps({"data": rows, f"{cifar.key_prefix}labels": labels.tolist()}))
    if binary:
        (folder / cifar.meta_text).write_text("\n".join(cifar.classes) + "\n")
    else:
        (folder / cifar.meta_pickle).write_bytes(pickle.dumps({f"{cifar.key_prefix}label_names": cifar.classes}))
    return folder


def write_tiny_imagenet(base_path, train_per_class, test_per_class, *, n_classes=200, seed=0):
    """Write Tiny ImageNet unpacked, with a flat val/, and return its folder. Class i is named "thing i"."""
    folder = Path(base_path) / "TINYIMG" / "tiny-imagenet-200"
    wnids = [f"n{label * 73 % 211:08d}" for label in range(n_classes)]  # not sorted, like the official list
    train, test = make_splits(n_classes, train_per_class, test_per_class, 64, seed)
    for i, (image, label) in enumerate(zip(*train, strict=True)):
        save_image(image, folder / "train" / wnids[label] / "images" / f"{wnids[label]}_{i}.JPEG")
    for i, image in enumerate(test[0]):
        save_image(image, folder / "val" / "images" / f"val_{i}.JPEG")
    annotations = [f"val_{i}.JPEG\t{wnids[label]}\t0\t0\t63\t63\n" for i, label in enumerate(test[1])]
    (folder / "val" / "val_annotations.txt").write_text("".join(annotations))
    (folder / "wnids.txt").write_text("\n".join(wnids) + "\n")
    (folder / "words.txt").write_text("".join(f"{wnid}\tthing {i}, object\n" for i, wnid in enumerate(wnids)))
    return folder


def write_image_folder(path, n_classes=4, train_per_class=8, test_per_class=2, *, size=32, split=True, seed=0):
    """Write PNG files in the folders class_00, class_01, ..., under train/ and test/ if `split`, and return `path`."""
    path = Path(path)
    splits = make_splits(n_classes, train_per_class, test_per_class, size, seed)
    for name, (images, labels) in zip(("train", "test"), splits, strict=True):
        for i, (image, label) in enumerate(zip(images, labels, strict=True)):
            save_image(image, (path / name if split else path) / f"class_{label:02d}" / f"{name}_{i}.png")
    return path


def write_mnist(base_path, train_per_class, test_per_class, *, folder="MNIST/MNIST/raw", gzipped=True):
    """Write the four IDX files, and return their folder."""
    folder = Path(base_path) / folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, (images, labels) in zip(("train", "t10k"), mnist_splits(train_per_class, test_per_class), strict=True):
        for kind, values in (("images-idx3", images), ("labels-idx1", labels.astype(np.uint8))):
            content = np.array([0x800 + values.ndim, *values.shape], ">u4").tobytes() + values.tobytes()
            path = folder / f"{name}-{kind}-ubyte{'.gz' * gzipped}"
            path.write_bytes(gzip.compress(content) if gzipped else content)
    return folder


def mnist_splits(train_per_class, test_per_class):
    return [(images[..., 0], labels) for images, labels in make_splits(10, train_per_class, test_per_class, 28)]


def write_domains(path, domains=("art", "photo", "sketch"), **options):
    """Write an image folder for each domain, with the same classes and other images, and return `path`."""
    for seed, domain in enumerate(domains):
        write_image_folder(Path(path) / domain, seed=seed, **options)
    return Path(path)


def save_image(pixels, path):
    """Save an array in the format that the file's ending names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def assert_same(source, expected):
    """Two sources have the same arrays and fingerprint."""
    for ours, theirs in ((source.train, expected.train), (source.test, expected.test)):
        assert (ours.images.dtype, ours.labels.dtype) == (np.uint8, np.int64)
        assert np.array_equal(ours.images, theirs.images)
        assert np.array_equal(ours.labels, theirs.labels)
    assert source.fingerprint == expected.fingerprint


def assert_holds(source, splits):
    """A source holds the (images, labels) of these two splits."""
    assert_same(source, make_source(Split(*splits[0]), Split(*splits[1]), source.class_names))


@contextmanager
def refused(*words):
    """The block is refused in one line that has each of these words or paths."""
    with pytest.raises(Refusal) as caught:
        yield
    message = str(caught.value)
    assert "\n" not in message
    assert all(str(word) in message for word in words), message
