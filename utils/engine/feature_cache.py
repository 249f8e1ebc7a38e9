"""The features of a frozen net, computed once per image and kept on disk. See docs/pretrained.md.

A file holds the features of up to `CHUNK` images of one class. It is named by those images, in a folder named by the
weights and the preprocessing, so it serves any method, seed, class order and split into tasks.
"""

import hashlib
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from tqdm import tqdm

from backbone.adapter import Adapted
from backbone.inference import in_integers, streamlined
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Split
from datasets.utils.transforms import DeNormalize
from models.utils.training import evaluating
from utils.atomic import replacing
from utils.engine.checkpoint import weights_digest
from utils.engine.display import PLAIN_LINE_SECONDS
from utils.engine.run_folder import require_writable

CHUNK = 256  # a kill loses the work on at most this many images
CPU_BATCH = 8  # larger batches fall out of the processor's caches, and are slower


class FeatureCache:
    """Knows images by their 8-bit pixels, whether they come from the stream, the buffer or the test set."""

    __slots__ = ("features", "mean", "rows", "std")  # no `__dict__`: checkpoints treat it as a constant

    def __init__(self, mean: list[float], std: list[float]) -> None:
        self.mean, self.std = mean, std  # of the images that it is asked about
        self.rows: dict[bytes, int] = {}
        self.features = torch.empty(0)

    def __deepcopy__(self, memo: dict[int, Any]) -> "FeatureCache":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled empty: what it has gathered is no part of a model's state."""
        return FeatureCache, (self.mean, self.std)

    def __call__(self, x: Tensor, extract: Callable[[Tensor], Tensor]) -> Tensor:
        """`extract(x)`, which is run only for unknown images."""
        if not self.rows or x.requires_grad or not len(x):
            return extract(x)
        pixels = DeNormalize(self.mean, self.std)(x).mul_(255).round_().clamp_(0, 255).byte().permute(0, 2, 3, 1)
        rows = torch.tensor([self.rows.get(key, -1) for key in _keys(pixels.cpu().numpy())])
        features = self.features[rows].to(x)
        if (unknown := rows < 0).any():
            features[unknown] = extract(x[unknown])
        return features


class _Chunk(NamedTuple):
    split: Split
    rows: np.ndarray
    keys: list[bytes]
    path: Path


def cache_features(net: Any, dataset: ContinualDataset, training: bool = True) -> None:
    """If `net` has a cache, fill it for the classes of this run: their test images, and if `training` all others."""
    if not (isinstance(net, Adapted) and isinstance(net.cache, FeatureCache)) or dataset.domain_il:
        return
    folder = dataset.cache_path / "features" / _identity(net, dataset)
    chunks = list(_chunks(dataset, folder, training))
    found = {chunk.path: _read(chunk.path) for chunk in chunks}
    if missing := list({chunk.path: chunk for chunk in chunks if found[chunk.path] is None}.values()):
        require_writable(folder)
        total = sum(len(chunk.rows) for chunk in chunks)
        with (
            _progress(dataset.args, total, total - sum(len(chunk.rows) for chunk in missing)) as bar,
            evaluating(net),
            in_integers(net.body) if dataset.args.precision == "int16" else nullcontext(),
            streamlined(net.body) if dataset.args.fast else nullcontext(),
        ):
            for timeout in (0, -1):  # first take what no other run is working on, then wait for the rest
                for chunk in [chunk for chunk in missing if found[chunk.path] is None]:
                    with suppress(Timeout), FileLock(chunk.path.with_suffix(".lock"), timeout):
                        found[chunk.path] = _read_or_compute(chunk, net, dataset, bar)
    if chunks:
        net.cache.features = torch.cat([found[chunk.path] for chunk in chunks])  # type: ignore[misc]
        net.cache.rows = {key: row for row, key in enumerate(key for chunk in chunks for key in chunk.keys)}


def _identity(net: Adapted, dataset: ContinualDataset) -> str:
    """A name for all that decides an image's features."""
    args, layout = dataset.args, dataset.layout
    if "backbone_hash" in args and not args.initial_weights:
        model = [args.backbone_hash, args.backbone.partition(".")[0], args.timm_args]
    else:
        code = re.findall(r"backbone:\w+", getattr(args, "source_hash", ""))
        model = [weights_digest(net.frozen_tensors()), repr(net.body), code]
    preprocessing = [net.resize and vars(net.resize), layout.mean, layout.std, args.precision]
    return hashlib.sha256(repr([model, preprocessing]).encode()).hexdigest()[:16]


def _chunks(dataset: ContinualDataset, folder: Path, training: bool) -> Iterator[_Chunk]:
    source, layout, validating = dataset.source, dataset.layout, bool(dataset.args.validation)
    for split in [source.train] * (training or validating) + [source.test] * (not validating):
        for label in layout.original_labels[: layout.seen_after(dataset.stages[-1][-1])]:
            members = np.flatnonzero(split.labels == label)
            for start in range(0, len(members), CHUNK):
                images = split.images[rows := members[start : start + CHUNK]]
                keys = _keys(np.broadcast_to(images, (*images.shape[:3], len(layout.mean))))  # grey may become RGB
                yield _Chunk(
                    split, rows, keys, folder / f"{hashlib.sha256(b''.join(keys)).hexdigest()[:24]}.safetensors"
                )


def _keys(images: np.ndarray) -> list[bytes]:
    shape = repr(images.shape[1:]).encode()
    return [hashlib.sha256(image.data).digest()[:16] + shape for image in np.ascontiguousarray(images)]


def _checksum(features: Tensor) -> str:
    return hashlib.sha256(features.numpy().data).hexdigest()


def _read(path: Path) -> Tensor | None:
    """None for a file that is absent or damaged. The name of its one tensor is that tensor's checksum."""
    try:
        ((checksum, features),) = load(path.read_bytes()).items()
    except (OSError, SafetensorError, ValueError):
        return None
    return features if _checksum(features) == checksum else None


def _read_or_compute(chunk: _Chunk, net: Adapted, dataset: ContinualDataset, bar: tqdm) -> Tensor:
    if (features := _read(chunk.path)) is not None:  # another run has made it meanwhile
        bar.update(len(features))
        return features
    images, normalise, parts = (
        torch.from_numpy(chunk.split.images[chunk.rows]),
        dataset.get_normalization_transform(),
        [],
    )
    for batch in images.to(dataset.device).split(CPU_BATCH if dataset.device.type == "cpu" else CHUNK):
        parts.append(net.extract(normalise(batch.permute(0, 3, 1, 2) / 255)))
        bar.update(len(batch))
    features = torch.cat(parts).cpu()
    with replacing(chunk.path) as file:
        file.write(save({_checksum(features): features}))
    return features


def _progress(args: Namespace, total: int, done: int) -> tqdm:
    """Without a terminal, the bar is drawn once a minute."""
    interval = 0.1 if sys.stderr.isatty() else PLAIN_LINE_SECONDS
    return tqdm(
        desc="Computing features", total=total, initial=done, unit="image", mininterval=interval,
        maxinterval=PLAIN_LINE_SECONDS, disable=args.non_verbose,
    )  # fmt: skip
