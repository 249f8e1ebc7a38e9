"""`main.py learn RUN --data_dir FOLDER`: one more task for a finished run. docs/learn.md is its manual."""

import dataclasses
import unicodedata
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datasets import get_dataset
from datasets.utils.image_folder import ImageFiles, classes_in, load_images, split_folders
from datasets.utils.source import Source, Split, make_source
from datasets.utils.tasks import Layout
from utils.compat.model_bases import AdaptedModel
from utils.conf import derived_seed, random_state, set_random_seed
from utils.engine.checkpoint import CHECKPOINT_FILE, weights_digest
from utils.engine.growth import grow
from utils.engine.record import Position
from utils.engine.streams import surviving_closed_pipes
from utils.errors import Refusal, notice
from utils.experiments.building import build_model
from utils.experiments.configuration import resolve, stored_settings
from utils.experiments.execution import Loaded, Outcome, carry_out
from utils.experiments.images import fitted
from utils.experiments.run_parser import RunParser
from utils.experiments.supplied import SuppliedData, supplying
from utils.experiments.trained import Trained, open_trained
from utils.parser import Parser
from utils.results.settings import NEUTRAL_FLAGS

# The rest is fixed, as a method may have built it into its state.
CHANGEABLE = (
    *("n_epochs", "batch_size", "minibatch_size", "drop_last", "lr", "lr_scheduler", "lr_steps", "muon_lr"),
    *("sched_multistep_lr_gamma", "optim_wd", "optim_mom", "optim_nesterov", "warmup_epochs", "warmup_iters", "seed"),
)
SCENARIO = ("stop_after", "task_sizes", "init_cls", "increment", "class_order", "class_order_seed", "task_order")
NEEDS_ALL_TASKS = {
    "joint": "it trains on the images of all tasks",
    **dict.fromkeys(["gem", "agem"], "it divides its buffer among a number of tasks that is fixed at the start"),
    "xder": "it prepares the outputs of all later tasks from the start",
}


def run(argv: list[str]) -> int:
    parser = Parser(
        prog="main.py learn",
        description="Teach a finished run one more task. The outcome is a new run; the old one is untouched.",
        epilog=f"Flags for files, logging and devices work as in training, and so do --{', --'.join(CHANGEABLE)}.",
    )
    parser.add_argument("run", type=Path, help="a finished run's folder")
    parser.add_argument("--data_dir", type=Path, required=True, help="one folder of images per class, as in seq-folder")
    if argv and argv[0].startswith("-") and not {"-h", "--help"} & set(argv):
        raise Refusal("name the run's folder first, as in `learn RUN --data_dir FOLDER`")
    args, flags = parser.parse_known_args([word.replace("--data-dir", "--data_dir", 1) for word in argv])
    with surviving_closed_pipes():
        return learn(args.run.expanduser(), args.data_dir.expanduser(), flags).status


def learn(path: Path, data: Path | Callable[[Layout], Source], argv: Sequence[str]) -> Outcome:
    """`data` is a folder of class folders, or gives the new images for a model with that layout."""
    given = RunParser().given(argv)[0]
    opened = partial(
        open_trained, path, given.get("device", "auto"), given.get("base_path"), None, given.get("models_dir")
    )
    with opened() as trained:
        _check_run(trained, path)
        old, cache = trained.dataset.layout, trained.dataset.base_path / given.get("cache_path", "cache/")
        new = _read_folder(data, old, cache) if isinstance(data, Path) else data(old)
        layout = _grown(trained, new)
        source = _joined(new, _earlier_test_set(trained), layout)
        stored = _settings(trained, path, layout)
    with supplying(source, layout):
        plan = resolve(argv, stored)
        fixed = plan.given - NEUTRAL_FLAGS - set(CHANGEABLE) | plan.given & {"loadcheck", "inference_only"}
        if changed := sorted(name for name in fixed if plan.config[name] != stored.get(name)):
            raise Refusal(f"learn cannot change --{changed[0]}; it can change --{', --'.join(CHANGEABLE)}")
        return carry_out(plan, lambda: _origin(opened, plan.args, path))


def _check_run(trained: Trained, path: Path) -> None:
    config, method = trained.result["config"], type(trained.model)
    reasons = {
        "it is not finished": len(trained.result["class_il"]) < len(trained.result["tasks"]),
        f"its setting is {trained.dataset.SETTING}, not Class-IL": trained.dataset.nested or trained.dataset.domain_il,
        "it was trained with --joint": config["joint"],
        "it was scored on a validation split": config["validation"],
        "its method was written for Mammoth, which fixes the tasks at the start": issubclass(method, AdaptedModel),
        f"{trained.unsaved}, so its state is not whole": trained.unsaved,
    }
    reasons |= {why: True for base in method.__mro__ if (why := NEEDS_ALL_TASKS.get(vars(base).get("NAME", "")))}
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise Refusal(f"{path} cannot learn more, as {reason}")


def _read_folder(folder: Path, layout: Layout, cache_path: Path) -> Source:
    """As seq-folder reads it; but one class is enough, and test/ may hold classes that train/ does not."""
    unused: list[Path] = []
    splits = [classes_in(place, cache_path, unused) for place in split_folders(folder, unused)]
    if not splits[0]:
        raise Refusal(f"{folder} must hold one folder of images for each class, and holds none")
    if len(splits) == 1 and (single := [files[0] for files in splits[0].values() if len(files) < 2]):
        raise Refusal(f"{single[0]} is the only image of its class; add one, so that there is one to test on")
    names = sorted({name for split in splits for name in split})
    files = ImageFiles(folder, [{name: split.get(name, []) for name in names} for split in splits], unused)
    return load_images(files, max(layout.size), cache_path, layout.bits if layout.bits != 16 else None)


def _grown(trained: Trained, new: Source) -> Layout:
    """Classes that the model has learned keep their labels, and the new ones follow in the order of their names."""
    old, method = trained.dataset.layout, trained.model
    learned = old.class_names[: old.seen_after(trained.last_task)]
    taught = [new.class_names[label] for label in np.unique(new.train.labels)]
    spellings = {_folded(name): name for name in learned}
    for name in (name for name in new.class_names if name not in learned):
        if _folded(name) in spellings:
            raise Refusal(f"is {name!r} the known class {spellings[_folded(name)]!r}? Spell it alike, or rename it")
        if name not in taught:
            raise Refusal(f"class {name!r} has test images, but no training images, and the model does not know it")
    if (again := sorted(set(taught) & set(learned))) and "general-continual" not in method.COMPATIBILITY:
        raise Refusal(f"--model {method.args.model} needs new classes in each task, and it knows {again[0]!r}")
    names = list(dict.fromkeys([*learned, *taught, *old.class_names]))  # the last are those beyond --stop_after
    original = dict(zip(old.class_names, old.original_labels, strict=True))
    for name in names:
        original.setdefault(name, len(original))
    tasks = [*old.task_classes[: trained.last_task + 1], sorted(map(names.index, taught))]
    labels = [original[name] for name in names]
    return dataclasses.replace(old, class_names=names, original_labels=labels, task_classes=tasks)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").strip()


def _earlier_test_set(trained: Trained) -> Source | None:
    """The old data only serves to score the old tasks, so the run does without it if it is gone."""
    try:
        trained.check_data()
    except Refusal as refusal:
        notice(f"the earlier tasks are scored only on test images of their classes in the new data, as {refusal}")
        return None
    return trained.dataset.source


def _joined(new: Source, earlier: Source | None, layout: Layout) -> Source:
    """The new training images and all test images, with the layout's original labels."""
    original = dict(zip(layout.class_names, layout.original_labels, strict=True))

    def relabelled(split: Split, names: Sequence[str]) -> Split:
        images = np.empty((len(split.labels), *layout.size, layout.channels), np.uint8)
        for row, image in enumerate(split.images):
            images[row] = fitted(image, layout)
        return Split(images, np.array([original[name] for name in names])[split.labels])

    tests = [relabelled(source.test, source.class_names) for source in (earlier, new) if source]
    test = Split(np.concatenate([each.images for each in tests]), np.concatenate([each.labels for each in tests]))
    return make_source(relabelled(new.train, new.class_names), test, sorted(original, key=original.__getitem__))


def _settings(trained: Trained, path: Path, layout: Layout) -> dict[str, Any]:
    """The old run's, for the dataset `own-data`."""
    dataset, stored = trained.dataset, stored_settings(path)
    dataset.get_parser(parser := Parser(add_help=False))
    dropped = {action.dest for action in parser.flags().values()} - {"image_size"}
    dropped |= set(SCENARIO).difference(getattr(trained.model.args, "own_flags", ()))
    parts = [part for part in stored.pop("source_hash", "").split(",") if part and not part.startswith("dataset:")]
    weights = weights_digest(trained.model.state_dict())
    return {name: value for name, value in stored.items() if name not in dropped} | {
        "dataset": SuppliedData.NAME,
        "n_tasks": len(layout.task_classes),
        "permute_classes": False,
        "crop_padding": dataset.PADDING,
        "flip": dataset.FLIP,
        "learned_from": f"{trained.result['run_id']}-{weights[:6]}",
        **({"source_hash": ",".join(parts)} if parts else {}),
    }


def _origin(opened: Callable[[], Any], args: Namespace, path: Path) -> Loaded:
    """A checkpoint of the new run before its last task: the old model, grown."""
    with opened() as trained:
        grow(trained.model, build_model(args, get_dataset(args), restoring=True)[0])
        task = trained.last_task + 1
        set_random_seed(derived_seed(args.seed, task))
        checkpoint = {
            "state": trained.keeper.save(),
            "position": dataclasses.asdict(Position(task)),
            "random": random_state(trained.dataset.device),
            "result": {key: value for key, value in trained.result.items() if key != "wandb_id"},
        }
    return checkpoint, path / CHECKPOINT_FILE if path.is_dir() else path
