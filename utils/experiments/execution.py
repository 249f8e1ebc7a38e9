"""One run from start to end: new, resumed, or found finished."""

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datasets import get_dataset
from datasets.utils.continual_dataset import ContinualDataset
from utils.args import feature
from utils.compat import catalogue, upstream_files
from utils.compat.construction import refuse_if_lacking
from utils.conf import MEMORY_REMEDY, explaining_memory, get_device, is_out_of_memory, set_random_state
from utils.engine import checkpoint as files
from utils.engine import run_folder
from utils.engine.acceleration import StepPath, accelerated
from utils.engine.display import print_plan, print_summary
from utils.engine.environment import notice_changes
from utils.engine.feature_cache import cache_features
from utils.engine.interruption import Interrupted, StopRequest
from utils.engine.loop import Loop, enter_task
from utils.engine.plan import Plan
from utils.engine.record import Position, Record, new_result
from utils.errors import Failure, Refusal, notice
from utils.experiments.building import build_model, restore_state
from utils.experiments.pretrained import pretrained_weights
from utils.experiments.supplied import SuppliedData
from utils.experiments.weights import score_only, scored_weights
from utils.results.settings import differences
from utils.results.store import RESULT_FILE, Result

RENEWED = ("run_id", "status", "error", "config", "flag_defaults", "environment", "tasks", "layout")  # on resuming

Loaded = tuple[files.Checkpoint, Path]


@dataclass(frozen=True)
class Outcome:
    """The exit status, and the run's folder unless nothing was to be trained."""

    status: int
    folder: Path | None = None


def execute(plan: Plan) -> int:
    """Carry out a plan, and return the exit status."""
    return carry_out(plan).status


def carry_out(plan: Plan, origin: Callable[[], Loaded] | None = None) -> Outcome:
    """What the command line and the Python API both do. `origin` makes the checkpoint that a new run starts from."""
    args = plan.args
    args.device = str(get_device(args.device))
    weights, loaded = read_loadcheck(plan)
    upstream_files.check_flags(args, loaded[0] if loaded else None)
    print_plan(plan)
    for message in plan.notices:
        notice(message)
    if args.dry_run:
        return Outcome(0)
    with explaining_memory():
        pretrained_weights(args)  # their hash is part of the run's id
        dataset = get_dataset(args)
        if args.inference_only:
            return Outcome(score_only(args, dataset, weights))
        folder = _prepared_folder(plan, dataset, loaded)
        with run_folder.claimed(folder):
            return Outcome(_complete(plan, dataset, folder, weights, loaded, origin), folder)


def _prepared_folder(plan: Plan, dataset: ContinualDataset, loaded: Loaded | None) -> Path:
    """The run's folder, once nothing stands in the run's way."""
    args = plan.args
    if not dataset.source.official:
        notice(
            f"this is not the complete official {args.dataset} ({len(dataset.source.train.labels):,} training images); "
            f"its fingerprint {dataset.source.fingerprint} keeps the run apart in reports"
        )
    folder = plan.folder(dataset.source.fingerprint)
    if loaded:
        _refuse_differences(loaded[0]["result"], new_result(plan, dataset, folder.name), loaded[1])
    if not (args.overwrite or folder.exists()):
        run_folder.refuse_changed_data(plan, folder)
    if args.savecheck:
        run_folder.require_writable(Path(args.checkpoint_path).expanduser())
    if args.csv_log or args.save_model:
        run_folder.require_writable(Path(args.output_dir).expanduser())
    return folder


def _complete(
    plan: Plan,
    dataset: ContinualDataset,
    folder: Path,
    weights: Mapping[str, Tensor] | None,
    loaded: Loaded | None,
    origin: Callable[[], Loaded] | None,
) -> int:
    """Do what is left of the run in `folder`."""
    args, fresh = plan.args, new_result(plan, dataset, folder.name)
    if args.overwrite:
        run_folder.clear(folder)
    earlier = run_folder.earlier_result(folder)
    if earlier and earlier["status"] == "finished":
        _refuse_differences(earlier, fresh, folder / RESULT_FILE)
        print("This run is already finished; --overwrite repeats it.")
        return _conclude(plan, earlier, folder)
    if earlier and earlier["class_il"] and not (loaded or (folder / files.CHECKPOINT_FILE).exists()):
        notice(f"{folder} has lost its checkpoint, so the run starts again")
    for kind, found in catalogue.of_run(args).items():
        if found.code:
            found.code.save(folder, kind)
    if isinstance(dataset, SuppliedData):
        dataset.keep_test_images(folder)

    deterministic = bool(feature(args, "deterministic"))
    with accelerated(dataset.device, args.precision, args.fast, args.threads, deterministic) as path:
        fresh["environment"]["threads"] = torch.get_num_threads()

        def attempt() -> int:
            data, given = (get_dataset(args), read_loadcheck(plan)[1]) if path.repeating else (dataset, loaded)
            if (start := _own_checkpoint(folder, fresh)) is None or not path.accepts(start[0]):
                start = origin() if origin else given
            return _train(plan, *_start(plan, data, folder, copy.deepcopy(fresh), path, weights, start))

        return path.attempt(attempt)


def read_loadcheck(plan: Plan) -> tuple[dict[str, Tensor] | None, Loaded | None]:
    """`--loadcheck` gives initial weights or a checkpoint of ours. This sets `initial_weights`, which the id needs."""
    if not plan.args.loadcheck:
        return None, None
    path = Path(plan.args.loadcheck).expanduser()
    path = path / files.CHECKPOINT_FILE if path.is_dir() else path
    content = files.read_tensors(path)
    if files.is_checkpoint(content):
        plan.args.initial_weights = files.verified(content, path)["result"]["config"]["initial_weights"]
        return None, (content, path)
    weights = files.backbone_weights(content, path)
    plan.args.initial_weights = files.weights_digest(weights)
    return weights, None


def _own_checkpoint(folder: Path, fresh: Result) -> Loaded | None:
    if not (path := folder / files.CHECKPOINT_FILE).exists():
        return None
    try:
        checkpoint = files.read_checkpoint(path)
    except Refusal as refusal:
        raise Refusal(f"{refusal}; --overwrite starts the run again") from None
    _refuse_differences(checkpoint["result"], fresh, path)
    return checkpoint, path


def _refuse_differences(stored: Mapping[str, Any], fresh: Result, path: Path) -> None:
    """A run resumes only with its own settings and data. It may stop later, or earlier if it is not past that."""
    asked = dict(fresh["config"])
    if len(stored["class_il"]) <= len(fresh["tasks"]) and not asked["joint"]:
        del asked["stop_after"]
    found = differences(fresh["flag_defaults"] | stored["config"], asked)  # an old run lacks later flags
    before, now = (result["environment"]["data_fingerprint"] for result in (stored, fresh))
    if before != now:
        found.append(f"the data's fingerprint was {before}, is {now}")
    if found:
        raise Refusal(f"{path} belongs to another run: {'; '.join(found)}")


def _start(
    plan: Plan,
    dataset: ContinualDataset,
    folder: Path,
    result: Result,
    path: StepPath,
    weights: Mapping[str, Tensor] | None,
    loaded: Loaded | None,
) -> tuple[Record, Position]:
    if loaded:
        path.resume(loaded[0]["result"])
    model, keeper = build_model(plan.args, dataset, weights)
    cache_features(model.net, dataset)
    if not loaded:
        return Record(folder, result, model, keeper, path), Position()
    checkpoint, source = loaded
    if unsaved := checkpoint.get("unsaved"):
        raise Refusal(f"{source} cannot be resumed exactly, as {unsaved}; --overwrite starts the run again")
    stored, position = checkpoint["result"], Position(**checkpoint["position"])
    notice_changes(stored, result)
    result["environment"]["fallbacks"] = stored["environment"]["fallbacks"]
    result["tasks"][: position.task] = stored["tasks"][: position.task]  # `learn` no longer has their images
    result = stored | {key: result[key] for key in RENEWED}
    record = Record(folder, result, model, keeper, path)
    enter_task(record, position.task if position.begun else position.task - 1)
    restore_state(keeper, checkpoint, source)
    set_random_state(checkpoint["random"], dataset.device)
    print(f"Resuming from {source}, after {len(stored['epochs'])} epoch(s).", flush=True)
    if source.parent != folder:
        record.save(position)
    checkpoint.clear()  # whoever still refers to it must not keep a second copy of the state alive
    return record, position


def _train(plan: Plan, record: Record, position: Position) -> int:
    with StopRequest() as stop:
        loop = Loop(plan.args, record, position, stop)
        record.write()
        try:
            loop.run()
        except Interrupted:
            print(f"Stopped in {loop.where()}. The same command resumes it.", file=sys.stderr)
            return 128 + (stop.signal or 0)
        except Failure as failure:
            record.write("failed", f"{failure} in {loop.where()}")
            raise
        except Refusal:
            raise
        except Exception as error:
            if record.path.blame(error):
                raise  # `attempt` tries again without the fast path that caused it
            if (diverged := isinstance(error, FloatingPointError)) or is_out_of_memory(error):
                cause = f"{error}" if diverged else "the device ran out of memory"
                remedy = "lower --lr or the loss weights" if diverged else MEMORY_REMEDY
                record.write("failed", f"{cause} in {loop.where()}")
                raise Failure(f"{cause} in {loop.where()}, so the run has failed; {remedy}") from error
            record.write("failed", f"{type(error).__name__} in {loop.where()}: {error}")
            refuse_if_lacking(error, plan.args)
            raise
        record.write("finished")
    return _conclude(plan, record.result, record.folder)


def _conclude(plan: Plan, result: Result, folder: Path) -> int:
    print_summary(result)
    print(f"Result: {folder / RESULT_FILE}")
    upstream_files.export(plan, result, folder, scored_weights)
    return 0
