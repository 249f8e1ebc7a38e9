"""What upstream's flags read and write: `--start_from`, `--inference_only`, `--save_model` and the logs."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from datasets.utils.continual_dataset import ContinualDataset
from utils.atomic import replacing, write_text
from utils.compat.mammoth_writer import write_csv, write_logs
from utils.engine.acceleration import accelerated
from utils.engine.checkpoint import Checkpoint, backbone_weights, read_checkpoint
from utils.engine.display import accuracy_line
from utils.engine.evaluation import evaluate
from utils.engine.plan import Plan
from utils.errors import Failure, Refusal
from utils.experiments.building import build_model
from utils.experiments.trained import open_trained
from utils.results.store import Result


def check_flags(args: Namespace, checkpoint: Checkpoint | None) -> None:
    """`checkpoint` is what `--loadcheck` gave, if that was more than weights."""
    if args.inference_only and not args.loadcheck:
        raise Refusal("--inference_only needs --loadcheck, the weights or the checkpoint to score")
    stands_at = checkpoint["position"]["task"] if checkpoint else 0
    if args.start_from in (None, stands_at) or args.inference_only:
        return
    if checkpoint:
        raise Refusal(
            f"--start_from {args.start_from} does not fit {args.loadcheck}, which goes on at task {stands_at}"
        )
    raise Refusal(
        f"--start_from {args.start_from} needs --loadcheck with a checkpoint of sarl's: "
        "bare weights and Mammoth's checkpoints give only the backbone, not the method's state"
    )


def score_only(args: Namespace, dataset: ContinualDataset, weights: Mapping[str, Tensor] | None) -> int:
    """A checkpoint of ours is scored as its method on the tasks that it has seen, and weights as a net on all."""
    try:
        if weights is None:
            place = Path(args.loadcheck).expanduser()
            data_dir = getattr(args, "data_dir", None)
            with open_trained(place, args.device, args.base_path, data_dir, args.models_dir) as trained:
                trained.check_data()
                scores = evaluate(trained.model, trained.dataset, trained.last_task)
        else:
            others = re.sub(r"model:\w+", "", getattr(args, "source_hash", ""))
            bare = Namespace(**vars(args) | {"model": "sgd", "source_hash": others})
            with accelerated(dataset.device, args.precision, args.fast, args.threads):
                scores = evaluate(build_model(bare, dataset, weights)[0], dataset, dataset.stages[-1][-1])
    except FloatingPointError as error:
        raise Failure(f"{args.loadcheck}: {error}") from error
    print(accuracy_line(scores.class_il, scores.task_il))
    return 0


def export(plan: Plan, result: Result, run_folder: Path) -> None:
    """A finished run, in the files that its flags ask for."""
    args = plan.args
    if not args.disable_log:
        write_logs(result, plan.results_root)
    if args.csv_log:
        write_csv(result, Path(args.output_dir).expanduser(), args.experiment_id)
    if args.save_model:
        _save_model(args, run_folder)


def _save_model(args: Namespace, run_folder: Path) -> None:
    """The trained backbone's state dict, which Mammoth's `--loadcheck` and ours both take, and the run's flags."""
    checkpoint = read_checkpoint(run_folder)
    folder = Path(args.output_dir).expanduser() / "saved_models" / args.dataset / args.experiment_id
    with replacing(folder / "model.pt") as file:
        weights = backbone_weights(checkpoint, run_folder)
        torch.save({key: value.contiguous() for key, value in weights.items()}, file)
    write_text(folder / "args.txt", "".join(f"{k}: {v}\n" for k, v in checkpoint["result"]["config"].items()))
    print(f"Weights: {folder / 'model.pt'}")
