"""A trained model, out of a checkpoint alone."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from datasets import get_dataset
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.tasks import Layout
from models.utils.continual_model import ContinualModel
from utils.compat import catalogue
from utils.conf import explaining_memory, forked_randomness, get_device
from utils.engine.acceleration import StepPath, accelerated
from utils.engine.checkpoint import read_checkpoint
from utils.engine.evaluation import Scores, evaluate, inference
from utils.engine.feature_cache import cache_features
from utils.engine.state import StateKeeper
from utils.errors import Refusal, notice
from utils.experiments.building import build_model, restore_state
from utils.experiments.configuration import with_later_flags
from utils.experiments.supplied import SuppliedData
from utils.layout import laid_out
from utils.plugins.catalogue import Folders
from utils.results.store import Result

BATCH = 64

T = TypeVar("T")


@dataclass(frozen=True)
class Trained:
    """`last_task` is the latest task that the model has trained on, wholly or in part."""

    model: ContinualModel
    dataset: ContinualDataset
    result: Result
    last_task: int
    keeper: StateKeeper | None = None
    path: StepPath = field(default_factory=lambda: StepPath(fast=False))
    unsaved: str | None = None  # why the checkpoint lacks a part of the method's state

    @contextmanager
    def reopened(self) -> Iterator["Trained"]:
        """The same model for another block, after that of `open_trained` has ended."""
        with explaining_memory(), accelerated(self.dataset.device, self.model.args.precision, fast=True) as path:
            path.resume(self.result)
            yield replace(self, path=path)

    def attempt(self, work: Callable[[], T]) -> T:
        """`work()`, which only reads the model, and is repeated in plain PyTorch if a fast path cannot serve it."""
        return self.path.attempt(work, self.model)

    def scores(self) -> Scores:
        """On the test set of each task so far."""
        self.check_data()
        return self.attempt(lambda: evaluate(self.model, self.dataset, self.last_task))

    def apply(self, function: Callable[[Tensor], Tensor], images: Sequence[np.ndarray]) -> Tensor:
        """The model's `forward` or `features` on 8-bit images of its own size, without gradient; on the CPU."""
        normalise = self.dataset.get_normalization_transform()

        def outputs(batch: Sequence[np.ndarray]) -> Tensor:
            pixels = torch.from_numpy(np.stack(batch)).to(self.dataset.device)
            return self.attempt(lambda: function(laid_out(normalise(pixels.permute(0, 3, 1, 2) / 255))).cpu())

        if not len(images):
            raise Refusal("there are no images")
        with inference(self.model):
            return torch.cat([outputs(images[start : start + BATCH]) for start in range(0, len(images), BATCH)])

    def probabilities(self, images: Sequence[np.ndarray]) -> Tensor:
        """Over the classes that the model has learned."""
        return self.apply(self.model, images)[:, : self.dataset.layout.seen_after(self.last_task)].softmax(1)

    def check_data(self) -> None:
        """Read the dataset's files, which must have the classes and the image size that the model knows."""
        source, layout = self.dataset.source, self.dataset.layout
        names = [name for _, name in sorted(zip(layout.original_labels, layout.class_names, strict=True))]
        if source.class_names != names or list(source.test.images.shape[1:3]) != layout.size:
            raise Refusal(
                "the data has other classes than the checkpoint was trained on: check --base_path, --data_dir"
            )
        if source.fingerprint != (trained_on := self.result["environment"]["data_fingerprint"]):
            notice(f"this data ({source.fingerprint}) is not what the checkpoint was trained on ({trained_on})")
        cache_features(self.model.net, self.dataset, training=False)


@contextmanager
def open_trained(
    path: Path,
    device: str = "auto",
    base_path: str | None = None,
    data_dir: str | None = None,
    models_dir: Folders = None,
) -> Iterator[Trained]:
    """The model of a checkpoint or a run's folder, to be used inside the block. No data is read until it is needed."""
    checkpoint = read_checkpoint(path)
    result, position = checkpoint["result"], checkpoint["position"]
    places = {name: place for name, place in checkpoint.get("paths", {}).items() if Path(place).exists()}
    places |= {name: place for name, place in (("base_path", base_path), ("data_dir", data_dir)) if place}
    try:
        args = Namespace(**result["config"] | places | {"device": str(get_device(device))})
        args = with_later_flags(args, catalogue.of_run(args, models_dir))  # never the folder that the checkpoint names
        dataset = get_dataset(args)
        if isinstance(dataset, SuppliedData):
            dataset.run_folder = path if path.is_dir() else path.parent
        dataset.layout = Layout(**result["layout"])
        stage = position["task"] if position["begun"] else position["task"] - 1
        last_task = dataset.stages[stage][-1]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise Refusal(f"{path} is not a whole checkpoint: {error!r}") from error
    if position["begun"]:
        notice(f"{path} was saved within task {stage + 1}, after {position['epoch']} epoch(s)")
    if not checkpoint["state"]:
        raise Refusal(
            f"{path} does not hold the whole method, as {checkpoint.get('unsaved')}; its entry `model` has the weights"
        )
    if unsaved := checkpoint.get("unsaved"):
        notice(f"{path} lacks a part of the method's state, as {unsaved}")
    with explaining_memory(), accelerated(dataset.device, args.precision, fast=True) as step_path:
        step_path.resume(result)
        dataset.c_task = stage
        with forked_randomness(dataset.device):
            model, keeper = step_path.attempt(lambda: build_model(args, dataset, restoring=True))
        restore_state(keeper, checkpoint, path)
        yield Trained(model, dataset, result, last_task, keeper, step_path, unsaved)
