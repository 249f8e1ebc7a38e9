"""`sarl.Data`: the user's own images, from torch datasets or arrays."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from datasets.utils.source import Source, Split, make_source, sample_key
from datasets.utils.tasks import Layout, held_out
from utils.conf import forked_randomness, set_random_seed
from utils.errors import Refusal
from utils.experiments.images import fitted, pixels_of

TEST_PERCENT = 20


class Data:
    """Images with labels. `train` and `test` are torch datasets of (image, label), or pairs (images, labels).

    Labels are whole numbers or names. `class_names` names the numbers, and defaults to a dataset's `classes`.
    Without `test`, a fifth of each class is held out. Images of different sizes need `image_size`.
    """

    def __init__(
        self, train: Any, test: Any = None, *, class_names: Sequence[str] | None = None, image_size: int | None = None
    ) -> None:
        self.train, self.test, self.image_size = train, test, image_size
        self.class_names = _classes_of(train) if class_names is None else [str(name) for name in class_names]

    @functools.cached_property
    def _samples(self) -> list[list[tuple[np.ndarray, int | str]]]:
        """Each is read once. A dataset's random transforms are seeded, so that it gives the same run each time."""
        with forked_randomness(torch.device("cpu")):
            set_random_seed(0)
            given = {"training": self.train} | ({} if self.test is None else {"test": self.test})
            splits = {name: [(pixels_of(x), _label(y)) for x, y in _items(split)] for name, split in given.items()}
        if empty := [name for name, samples in splits.items() if not samples]:
            raise Refusal(f"the {empty[0]} set holds no images")
        return list(splits.values())

    def _source(self, layout: Layout | None = None) -> Source:
        """For a new run, or for a trained model with that `layout`."""
        labels = {label for samples in self._samples for _, label in samples}
        if len({type(label) for label in labels}) > 1:
            raise Refusal("some labels are numbers and some are names: use one kind")
        names = {label: self._name(label, layout) for label in sorted(labels)}
        if len(set(names.values())) < len(names):
            raise Refusal("class_names gives two labels the same name")
        if not layout and (untrained := labels - {label for _, label in self._samples[0]}):
            raise Refusal(f"class {names[min(untrained)]!r} has test images but no training images")
        index, layout = {label: number for number, label in enumerate(names)}, layout or self._shape()
        splits = [
            Split(np.stack([fitted(x, layout) for x, _ in samples]), np.array([index[y] for _, y in samples]))
            for samples in self._samples
        ]
        train, test = splits if len(splits) == 2 else _divided(splits[0], list(names.values()))
        return make_source(train, test, list(names.values()))

    def _name(self, label: int | str, layout: Layout | None) -> str:
        if isinstance(label, str):
            return label
        if self.class_names:
            if not 0 <= label < len(self.class_names):
                raise Refusal(f"the label {label} has no name among the {len(self.class_names)} class_names")
            return self.class_names[label]
        if layout and label < len(layout.class_names) and not all(map(str.isdigit, layout.class_names)):
            raise Refusal(f"the label {label} could be a class that the model knows, or a new one: give class_names")
        return str(label)

    def _shape(self) -> Layout:
        shapes = {pixels.shape for samples in self._samples for pixels, _ in samples}
        sizes = sorted({shape[:2] for shape in shapes})
        if len(sizes) > 1 and not self.image_size:
            raise Refusal(f"the images differ in size, from {sizes[0]} to {sizes[-1]}: give image_size")
        size = [self.image_size] * 2 if self.image_size else list(sizes[0])
        return Layout([], [], [], size, [], [], max(shape[2] for shape in shapes))


def _classes_of(dataset: Any) -> list[str] | None:
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    return None if names is None or getattr(dataset, "target_transform", None) else [str(name) for name in names]


def _items(split: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(split, tuple):
        if len(split) != 2 or len(split[0]) != len(split[1]):
            raise Refusal(f"a pair (images, labels) has one label for each image, not lengths {[*map(len, split)]}")
        yield from zip(*split, strict=True)
        return
    indexed = hasattr(split, "__len__") and hasattr(split, "__getitem__") and not isinstance(split, str | Mapping)
    if not (indexed or isinstance(split, torch.utils.data.IterableDataset)):
        raise Refusal(f"sarl.Data takes torch datasets or pairs (images, labels), not a {type(split).__name__}")
    for item in (split[row] for row in range(len(split))) if indexed else split:
        if isinstance(item, Mapping) and item.keys() >= {"image", "label"}:
            item = item["image"], item["label"]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise Refusal(f"an item of a dataset must be (image, label), not a {type(item).__name__}")
        yield item[0], item[1]


def _label(value: Any) -> int | str:
    if isinstance(value, str):
        return str(value)
    number = value.item() if isinstance(value, torch.Tensor | np.ndarray) and value.reshape(-1).shape == (1,) else value
    if isinstance(number, Integral) or (isinstance(number, float | np.floating) and float(number).is_integer()):
        return int(number)
    raise Refusal(f"a label is one whole number or a name, not {value!r:.60}")


def _divided(split: Split, names: Sequence[str]) -> tuple[Split, Split]:
    """Training and test images, whatever their order. Equal images stay on one side."""
    keys = [sample_key(image, label) for image, label in zip(split.images, split.labels, strict=True)]
    label_of = dict(sorted(zip(keys, split.labels, strict=True)))
    chosen = dict(zip(label_of, held_out(np.array(list(label_of.values())), TEST_PERCENT), strict=True))
    test = np.array([chosen[key] for key in keys])
    if untested := set(range(len(names))) - set(split.labels[test].tolist()):
        raise Refusal(f"class {names[min(untested)]!r} needs two different images, so that there is one to test on")
    return Split(split.images[~test], split.labels[~test]), Split(split.images[test], split.labels[test])
