"""The flags and names of Mammoth and of the SARL release. Each acts, is reported as ignored, or is refused.

Most are read only from the words that a run's own parser leaves over. So a method's flag of the same name beats them,
and they reach a run's settings, and its id, only as the flags of ours that they stand for.
"""

import argparse
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from utils import flag_types as kind
from utils.args import SWITCH
from utils.errors import Refusal, suggestion
from utils.parser import Parser
from utils.registry import name_key

IGNORED = {
    "batches are made on the device, without workers": "num_workers",
    "--fast and --precision choose the fast paths": "code_optimization",
    "a run always keeps a checkpoint of plain tensors": "save_checkpoint_mode save_after_interrupt save_interim",
    "forgetting and backward transfer are always reported, and forward transfer never is": (
        "enable_other_metrics ignore_other_metrics"
    ),
    "every task so far is scored on its own held-out images": "validation_mode",
    "--base_path says where the datasets are": "data_root",
    "batches carry no indices": "return_index",
    "the backbone decides how many features there are": "num_feats",
    "--seed and --n_tasks decide the tasks of the MNIST benchmarks": "mnist_seed num_tasks",
    "no labels are made noisy": "noise_type disable_noisy_labels_cache cache_path_noisy_labels",
}
# The value with which a flag asks for nothing, and why any other is refused.
UNSUPPORTED: dict[str, tuple[str | None, str]] = {
    "distributed": ("no", "a run uses one device; `sweep` spreads runs over several"),
    "label_perc": ("1", "every training image keeps its label"),
    "label_perc_by_class": ("1", "every training image keeps its label"),
    "noise_rate": ("0", "no labels are made noisy"),
    "eval_future": ("0", "only the tasks so far are scored"),
    "fitting_mode": ("epochs", "a task lasts --n_epochs"),
    "n_iters": (None, "a task lasts --n_epochs"),
    "early_stopping_patience": ("5", "a task lasts --n_epochs"),
    "early_stopping_metric": ("loss", "a task lasts --n_epochs"),
    "early_stopping_freq": ("1", "a task lasts --n_epochs"),
    "early_stopping_epsilon": ("1e-6", "a task lasts --n_epochs"),
    "pretrain": ("0", "GCIL has no pretraining phase; --loadcheck takes initial weights"),
    "pretrain_class_nb": ("0", "GCIL has no pretraining phase; --loadcheck takes initial weights"),
    "transform_type": ("weak", "images are cropped and flipped, or with --augment 0 left as they are"),
}
SPELLINGS = {
    "code_optimization": ["-O"],
    "label_perc": ["--label_perc_by_task", "--lpt"],
    "label_perc_by_class": ["--lpc"],
}
ALIASES = ("cifar100_num_tasks", "tiny_imagenet_path", "use_lr_scheduler", "arch")
CONFIGS = ("load_best_args", "model_config", "dataset_config")

_ONE_PASS = {"n_epochs": 1, "batch_size": 10}
DATASET_CONFIGS: dict[str, dict[str, dict[str, Any]]] = {
    "seq_cifar10": {
        "online": _ONE_PASS,
        "er_ace": _ONE_PASS | {"backbone": "reduced_resnet18", "augment": False, "normalisation": "er_ace"},
    },
    "seq_cifar100": {
        "5tasks": {"n_tasks": 5},
        "20tasks": {"n_tasks": 20},
        "noscheduler": {"n_tasks": 10, "lr_scheduler": "none"},
        "xder": {"n_tasks": 10, "sched_multistep_lr_gamma": 0.2},
        "lider": {"n_tasks": 10, "batch_size": 64, "drop_last": True},
    },
}
VIT_DATASETS = {"seq_cifar10_vit": "seq-cifar10", "seq_cifar100_vit": "seq-cifar100"}


def add_upstream_args(parser: argparse.ArgumentParser) -> None:
    """Those that act with no flag of ours to stand for. None affects a run's outcome."""
    add = parser.add_argument_group("Mammoth and the SARL release (docs/mammoth.md has their other flags)").add_argument
    add("--disable_log", **SWITCH, default=False, help="write no logs.pyd")
    add("--csv_log", **SWITCH, default=False, help="write mean_accs.csv and task_performance.txt under --output_dir")
    add("--save_model", **SWITCH, default=False, help="write the backbone's final weights under --output_dir")
    add("--output_dir", default="experiments", help="where --csv_log and --save_model write")
    add("--experiment_id", type=_folder_name, default="cl", help="the folder that they write to")
    add("--inference_only", **SWITCH, default=False, help="score --loadcheck, and train nothing")
    add("--start_from", type=kind.non_negative_int, help="the task, from 0, at which --loadcheck must stand")


def _folder_name(text: str) -> str:
    if not text or text.startswith("/") or ".." in text.split("/"):
        raise argparse.ArgumentTypeError(f"expected the name of a folder inside --output_dir, not {text!r}")
    return text


def dataset_config(dataset: str, name: str) -> dict[str, Any]:
    """The flags of ours that one of Mammoth's dataset configurations stands for."""
    known: dict[str, dict[str, Any]] = {"default": {}} | DATASET_CONFIGS.get(name_key(dataset), {})
    if name not in known:
        raise Refusal(f"{dataset} has no --dataset_config {name} here: {suggestion(name, known)}")
    return known[name]


@dataclass
class Reading:
    """What some words mean, once upstream's are put into ours."""

    values: dict[str, Any]
    unknown: list[str]
    load_best_args: bool = False
    model_config: str | None = None
    notices: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # these hold unless the method turns out to have such a flag


def read(values: Mapping[str, Any], leftover: Sequence[str], dataset: str | None) -> Reading:
    """Add what the `leftover` words ask for to the `values` that a run's parser found. `dataset` may come from afar."""
    theirs, unknown = _parser().parse_known_args(leftover)
    reading = Reading(dict(values), unknown)
    _rename(reading)
    dataset = reading.values.get("dataset", VIT_DATASETS.get(name_key(dataset or ""), dataset)) or ""
    for name, text in vars(theirs).items():
        try:
            implied = _meaning(name, text, dataset, reading)
        except argparse.ArgumentTypeError as error:
            reading.refusals.append(f"argument --{name}: {error}")
        except Refusal as refusal:
            reading.refusals.append(str(refusal))
        else:
            if name in ALIASES and (beaten := [k for k, v in implied.items() if values.get(k, v) != v]):
                reading.notices.append(f"--{name} is ignored where --{beaten[0]} is given")
            reading.values = implied | reading.values
    return reading


def flag_names() -> set[str]:
    """Every spelling of the flags that `read` understands."""
    return set(_parser().flags())


@functools.cache
def _parser() -> Parser:
    parser = Parser(add_help=False, argument_default=argparse.SUPPRESS)
    for name in (*" ".join(IGNORED.values()).split(), *UNSUPPORTED):
        parser.add_argument(f"--{name}", *SPELLINGS.get(name, ()), nargs="?", const="1")
    for name in (*ALIASES, *CONFIGS):
        parser.add_argument(f"--{name}", nargs="?", const="1" if name == "load_best_args" else "")
    return parser


def _rename(reading: Reading) -> None:
    values = reading.values
    if values.get("backbone") == "default":
        del values["backbone"]
    if plain := VIT_DATASETS.get(name_key(values.get("dataset", ""))):
        reading.values = {"backbone": "vit"} | values | {"dataset": plain}
    if "://" in values.get("loadcheck", ""):
        reading.refusals.append("--loadcheck takes a file, not a URL: download it first")


def _meaning(name: str, text: str, dataset: str, reading: Reading) -> dict[str, Any]:
    """The flags of ours that one of theirs stands for."""
    if name in UNSUPPORTED:
        harmless, reason = UNSUPPORTED[name]
        if not any(_same(convert, text, harmless) for convert in (str, float, kind.boolean)):
            raise Refusal(f"--{name} {text} is not supported: {reason}")
        return {}
    if not text and name in (*ALIASES, *CONFIGS):
        raise argparse.ArgumentTypeError("expected one argument")
    match name, name_key(dataset):
        case "load_best_args", _:
            reading.load_best_args = kind.boolean(text)
        case "model_config", _:
            reading.model_config = _choice(text, "default", "base", "best")
        case "dataset_config", _:
            return {"protocol": "mammoth"} | dataset_config(dataset, text)
        case "use_lr_scheduler", _:
            return {"lr_scheduler": "multisteplr" if kind.boolean(text) else "none"}
        case "arch", _:
            vit = _choice(text, "resnet", "vit") == "vit"
            return {"optimizer": "adamw", "lr": 1e-3, "optim_wd": 0.05} if vit else {}
        case "cifar100_num_tasks", "seq_cifar100":
            return {"n_tasks": kind.whole(1, 100)(text)}
        case "tiny_imagenet_path", "seq_tinyimg":
            return {"base_path": text}
        case _:
            reason = next((why for why, names in IGNORED.items() if name in names.split()), f"the dataset is {dataset}")
            reading.notices.append(f"--{name} is ignored: {reason}")
    return {}


def _same(convert: Callable[[Any], Any], text: str, harmless: str | None) -> bool:
    try:
        return convert(text) == convert(harmless)
    except (TypeError, ValueError, argparse.ArgumentTypeError):
        return False


def _choice(text: str, *known: str) -> str:
    if text not in known:
        raise argparse.ArgumentTypeError(f"unknown value {text!r}: {suggestion(text, known)}")
    return text
