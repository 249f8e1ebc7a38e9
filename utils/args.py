"""The flags that every run has. A method, a dataset and a backbone declare their own in their files."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from utils import flag_types as kind
from utils.parser import Repeatable

__all__ = ["ArgumentParser", "add_experiment_args", "add_management_args", "add_rehearsal_args"]

MAX_BUFFER_SIZE = 10_000_000
MAX_EPOCHS = 100_000
PROTOCOLS = ["paper", "mammoth", "online"]
READOUTS = ["linear", "ncm", "lda", "mix", "balanced"]
SWITCH: dict = {"type": kind.boolean, "nargs": "?", "const": True, "metavar": "0|1"}
# A method, dataset or backbone that declares one of these gives it its own meaning, and the feature stays off.
OPTIONAL_FEATURES = (
    *("task_sizes", "init_cls", "increment", "class_order", "class_order_seed", "task_order"),
    *("freeze", "deterministic", "average_weights", "logit_adjustment", "readout"),
)


def feature(args: Namespace, name: str) -> Any:
    """The flag of an optional feature; None if the run lacks it, or if the user's code has taken the name."""
    return None if name in getattr(args, "own_flags", ()) else getattr(args, name, None)


def _percent(text: str) -> float | None:
    """A percentage; without its sign, a value below 1 is a fraction. Zero is no validation."""
    digits = str(text).strip().removesuffix("%")
    value = kind.number(float, "a percentage below 100", lambda x: 0 <= x < 100)(digits)
    return round(100 * value if value < 1 and digits == str(text).strip() else value, 9) or None


def _augmentation(text: str) -> bool | str:
    try:
        return "strong" if str(text).lower() == "strong" else kind.boolean(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"expected 0, 1 or strong, not {text!r}") from None


def _layer(text: str) -> str | None:
    return {"none": None, "0": None, "false": None, "1": "all", "true": "all"}.get(text.lower(), text)


def add_experiment_args(parser: ArgumentParser) -> None:
    """The flags that decide a run's outcome."""
    add = parser.add_argument_group("experiment").add_argument
    add("--model", help="the method; `main.py list` names them")
    add("--dataset", help="the benchmark; `main.py list` names them")
    add(
        "--protocol",
        default="paper",
        choices=PROTOCOLS,
        help="the experimental set-up: the SARL paper's, Mammoth's, or one-pass online",
    )
    add("--backbone", default="resnet18", help="the net, for any method: a name, timm/NAME or a model's folder")
    layer: dict = {"type": _layer, "nargs": "?", "const": "all", "metavar": "LAYER"}
    add("--freeze", **layer, help="keep the backbone fixed: all but its head, or up to and including a named layer")
    add("--seed", type=kind.whole(0, 2**32 - 1), default=0, help="decides weights, class order, batches and draws")
    add("--n_tasks", type=kind.whole(1, 10_000), help="how many tasks the classes are split into")
    add("--task_sizes", type=kind.positive_int, nargs="+", metavar="N", help="the number of classes in each task")
    add("--init_cls", type=kind.non_negative_int, metavar="N", help="classes in the first task (default: --increment)")
    add("--increment", type=kind.positive_int, metavar="N", help="classes in each later task, as in PyCIL")
    add("--class_order", "--custom_class_order", nargs="+", help="every class in order: labels, names or a text file")
    add("--class_order_seed", type=kind.whole(0, 2**32 - 1), help="shuffle the classes as PyCIL does (it uses 1993)")
    add("--task_order", "--custom_task_order", nargs="+", help="every task in order: numbers from 0, or domain names")
    add("--permute_classes", **SWITCH, default=False, help="shuffle the class order, by the seed")
    add("--validation", type=_percent, nargs="?", const=10.0, metavar="P", help="score on P%% of the training data")
    add("--joint", **SWITCH, default=False, help="train on all tasks at once")
    add("--stop_after", type=kind.positive_int, help="end after this many tasks")
    add("--debug_mode", **SWITCH, default=False, help="take only five steps per epoch")
    add("--class_il_over", default="all", choices=["all", "seen"], help="the logits that Class-IL chooses among")
    add("--normalisation", default="own", choices=["own", "cifar10", "er_ace"], help="whose mean and deviation to use")
    levels: dict = SWITCH | {"type": _augmentation, "metavar": "0|1|strong"}
    add("--augment", **levels, default=True, help="1 crops and flips; strong also rescales and changes the colours")

    add = parser.add_argument_group("optimisation").add_argument
    add("--n_epochs", type=kind.whole(1, MAX_EPOCHS), default=50, help="epochs per task")
    add("--batch_size", type=kind.positive_int, default=32, help="images per step from the stream")
    add("--drop_last", **SWITCH, default=True, help="drop a short last batch, unless it is the only one")
    add("--lr", type=kind.positive_float, default=0.03, help="learning rate")
    optimisers = ["sgd", "adam", "adamw", "muon"]
    add("--optimizer", type=str.lower, default="sgd", choices=optimisers, help="made anew in each task")
    add("--optim_wd", type=kind.non_negative_float, default=0.0, help="weight decay")
    add("--optim_mom", type=kind.probability, default=0.0, help="SGD's momentum")
    add("--optim_nesterov", **SWITCH, default=False, help="use Nesterov's momentum")
    schedules = ["multisteplr", "cosine", "none"]
    add("--lr_scheduler", type=str.lower, default="multisteplr", choices=schedules, help="starts anew in each task")
    add("--lr_steps", "--lr_milestones", type=kind.non_negative_int, nargs="*", default=[], help="epochs of decay")
    add("--sched_multistep_lr_gamma", type=kind.positive_float, default=0.1, help="the factor at each of --lr_steps")
    add("--scheduler_mode", default="epoch", choices=["epoch", "iter"], help="whether a schedule counts steps instead")
    applies = "bf16 applies to the backbone's trunk, and int16 to the linear layers that fill the feature cache"
    add("--precision", default="fp32", choices=["fp32", "bf16", "fp64", "int16"], help=applies)

    add = parser.add_argument_group("switches for any method (docs/sarl_plus.md)").add_argument
    decay = kind.number(float, "a decay from 0 to below 1, such as 0.99", lambda x: 0 <= x < 1)
    add(
        "--muon_lr", type=kind.positive_float, default=0.04, help="Muon's learning rate; --lr trains the head and norms"
    )
    add("--muon_momentum", type=kind.probability, default=0.8, help="Muon's momentum")
    add("--average_weights", type=decay, default=0.0, metavar="DECAY", help="score a moving average of the weights")
    add("--readout", default="linear", choices=READOUTS, help="the net's own head, or one fitted on the buffer")
    strength: dict = {"type": kind.non_negative_float, "nargs": "?", "const": 1.0, "metavar": "STRENGTH"}
    add("--logit_adjustment", **strength, default=0.0, help="correct the loss for the frequencies of recent labels")


def add_rehearsal_args(parser: ArgumentParser) -> None:
    """The flags of a method with a buffer."""
    add = parser.add_argument_group("rehearsal").add_argument
    add("--buffer_size", type=kind.whole(1, MAX_BUFFER_SIZE), default=200, help="images in the buffer")
    add("--minibatch_size", type=kind.positive_int, help="images per draw from the buffer (default: --batch_size)")


def add_management_args(parser: ArgumentParser) -> None:
    """The flags for where and how a run takes place."""
    add = parser.add_argument_group("files").add_argument
    add("--config", metavar="YAML", help="a file of flags, which command-line flags override")
    add("--models_dir", action=Repeatable, metavar="DIR", help="a folder of your own files; may be repeated")
    add("--base_path", default="./data/", help="where the datasets are")
    add("--results_path", default="results/", help="where run folders go; if relative, under --base_path")
    add("--cache_path", default="cache/", help="where decoded images go; if relative, under --base_path")
    add("--overwrite", **SWITCH, default=False, help="repeat a run from its start, even a finished one")
    add("--checkpoint_every", type=kind.non_negative_float, default=60.0, metavar="SECONDS", help="0: every epoch")
    add("--savecheck", choices=["last", "task"], help="also keep the latest task's checkpoint, or every task's")
    add("--checkpoint_path", default="./checkpoints/", help="where --savecheck writes")
    add("--ckpt_name", help="a prefix for the files of --savecheck")
    add("--loadcheck", metavar="FILE", help="a checkpoint to resume, or a backbone's weights to start with")

    add = parser.add_argument_group("execution").add_argument
    add("--device", default="auto", help="cpu, cuda, cuda:1, 1, mps; auto is the best one present")
    add("--threads", type=kind.whole(1, 1024), help="CPU threads (default: PyTorch's choice)")
    add("--fast", **SWITCH, default=True, help="use compiled kernels and CUDA graphs; 0 is plain PyTorch")
    add("--deterministic", **SWITCH, default=False, help="make a GPU run repeatable bit for bit, at some cost in speed")
    add("--dry_run", **SWITCH, default=False, help="print the resolved settings and stop")
    add("--eval_epochs", type=kind.positive_int, metavar="N", help="also evaluate after every N epochs")
    add("--non_verbose", **SWITCH, default=False, help="show no progress within a task")
    add("--tensorboard", **SWITCH, default=False, help="log loss terms and accuracies into the run's folder")
    add("--notes", help="free text, kept in the result")

    add = parser.add_argument_group("Weights & Biases (pip install wandb)").add_argument
    add("--wandb_project", metavar="NAME", help="log the settings, loss terms and accuracies to this project")
    add("--wandb_entity", metavar="NAME", help="the user or team that owns the project (default: your account's)")
    add("--wandb_name", metavar="NAME", help="the run's name there (default: its method, dataset and id)")
    add("--nowand", **SWITCH, default=False, help="log nothing there, even with --wandb_project")
