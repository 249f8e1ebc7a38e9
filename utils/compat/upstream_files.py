"""What upstream's flags read and write: `--start_from`, `--inference_only`, `--save_model` and the logs."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from utils.atomic import replacing, write_text
from utils.compat.mammoth_writer import write_csv, write_logs
from utils.engine.checkpoint import Checkpoint, backbone_weights, read_checkpoint
from utils.engine.plan import Plan
from utils.errors import Refusal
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
            f"--start_from {args.start_from} does not fit {args.loadcheck}, which resumes at task {stands_at}"
        )
    raise Refusal(
        f"--start_from {args.start_from} needs --loadcheck with a checkpoint of sarl's: "
        "bare weights and Mammoth's checkpoints give only the backbone, not the method's state"
    )


def export(
    plan: Plan, result: Result, run_folder: Path, weights_of: Callable[[Path], Mapping[str, Tensor]] | None = None
) -> None:
    """A finished run, in the files that its flags ask for. `weights_of` gives the weights that the run scores."""
    args = plan.args
    if not args.disable_log:
        write_logs(result, plan.results_root)
    if args.csv_log:
        write_csv(result, Path(args.output_dir).expanduser(), args.experiment_id)
    if args.save_model:
        weights = weights_of(run_folder) if weights_of else backbone_weights(read_checkpoint(run_folder), run_folder)
        _save_model(args, result, weights)


def _save_model(args: Namespace, result: Result, weights: Mapping[str, Tensor]) -> None:
    """A state dict that Mammoth's `--loadcheck` and ours both take: as the latest, and in this run's own folder."""
    latest = Path(args.output_dir).expanduser() / "saved_models" / args.dataset / args.experiment_id
    own = latest / f"{args.model}-{result['run_id']}"
    for folder in (own, latest):
        with replacing(folder / "model.pt") as file:
            torch.save({key: value.contiguous() for key, value in weights.items()}, file)
        write_text(folder / "args.txt", "".join(f"{name}: {value}\n" for name, value in result["config"].items()))
    print(f"Weights: {own / 'model.pt'}")
