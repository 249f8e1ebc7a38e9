"""A trained model, out of a checkpoint alone."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from datasets import get_dataset
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.tasks import Layout
from models.utils.continual_model import ContinualModel
from utils.compat.catalogue import load_sources
from utils.conf import get_device
from utils.engine.acceleration import accelerated
from utils.engine.checkpoint import read_checkpoint
from utils.errors import Refusal, notice
from utils.experiments.building import build_model, restore_state
from utils.results.store import Result


@dataclass(frozen=True)
class Trained:
    """`last_task` is the latest task that the model has trained on, wholly or in part."""

    model: ContinualModel
    dataset: ContinualDataset
    result: Result
    last_task: int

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


@contextmanager
def open_trained(
    path: Path,
    device: str = "auto",
    base_path: str | None = None,
    data_dir: str | None = None,
    models_dir: str | None = None,
) -> Iterator[Trained]:
    """The model of a checkpoint or a run's folder, to be used inside the block. No data is read until it is needed."""
    checkpoint = read_checkpoint(path)
    result, position = checkpoint["result"], checkpoint["position"]
    places = {name: place for name, place in checkpoint.get("paths", {}).items() if Path(place).exists()}
    places |= {name: place for name, place in (("base_path", base_path), ("data_dir", data_dir)) if place}
    try:
        args = Namespace(**result["config"] | places | {"device": str(get_device(device))})
        load_sources(args, models_dir)  # never the folder that the checkpoint names
        dataset = get_dataset(args)
        dataset.layout = Layout(**result["layout"])
        stage = position["task"] if position["begun"] else position["task"] - 1
        last_task = dataset.stages[stage][-1]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise Refusal(f"{path} is not a whole checkpoint: {error!r}") from error
    if position["begun"]:
        notice(f"{path} was saved within task {stage + 1}, after {position['epoch']} epoch(s)")
    with accelerated(dataset.device, args.precision, fast=True) as step_path:
        step_path.resume(result)
        dataset.c_task = stage
        model, keeper = build_model(args, dataset)
        if unsaved := checkpoint.get("unsaved"):
            raise Refusal(f"{path} does not hold the whole method, as {unsaved}; its entry `model` has the weights")
        restore_state(keeper, checkpoint, path)
        yield Trained(model, dataset, result, last_task)
