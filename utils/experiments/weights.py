"""Scoring a file of weights, and taking the weights out of a run."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from datasets.utils.continual_dataset import ContinualDataset
from utils.engine.acceleration import accelerated
from utils.engine.checkpoint import backbone_weights, read_checkpoint
from utils.engine.display import accuracy_line
from utils.engine.evaluation import evaluate
from utils.errors import Failure, notice
from utils.experiments.building import build_model
from utils.experiments.trained import open_trained


def score_only(args: Namespace, dataset: ContinualDataset, weights: Mapping[str, Tensor] | None) -> int:
    """A checkpoint of ours is scored as its method on the tasks that it has seen, and weights as a net on all."""
    try:
        if weights is None:
            place = Path(args.loadcheck).expanduser()
            data_dir = getattr(args, "data_dir", None)
            with open_trained(place, args.device, args.base_path, data_dir, args.models_dir) as trained:
                scores = trained.scores()
        else:
            others = re.sub(r"model:\w+", "", getattr(args, "source_hash", ""))
            plain = {"model": "sgd", "source_hash": others, "average_weights": 0.0, "readout": "linear"}
            bare = Namespace(**vars(args) | plain)
            with accelerated(dataset.device, args.precision, args.fast, args.threads) as path:
                last_task = dataset.stages[-1][-1]
                scores = path.attempt(lambda: evaluate(build_model(bare, dataset, weights)[0], dataset, last_task))
    except FloatingPointError as error:
        raise Failure(f"{args.loadcheck}: {error}") from error
    print(accuracy_line(scores.class_il, scores.task_il, dataset.domain_il))
    return 0


def scored_weights(run_folder: Path) -> dict[str, Tensor]:
    """The state dict of the backbone that a run scores, which need not be the one that it trains."""
    checkpoint = read_checkpoint(run_folder)
    if not checkpoint["state"]:
        notice("the checkpoint does not hold the whole method, so the weights are those of self.net")
        return backbone_weights(checkpoint, run_folder)
    if checkpoint["result"]["config"].get("readout", "linear") != "linear":
        notice("the saved weights end in the net's own head, and not in the --readout that was scored")
    with open_trained(run_folder, "cpu") as trained:
        return backbone_weights(trained.model.scored_net().state_dict(), run_folder)
