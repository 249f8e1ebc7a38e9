"""Constructing a run's model where some of its code is foreign."""

import inspect
from argparse import Namespace
from typing import Any

from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from utils.compat.benchmark import adapted_args, view_of
from utils.compat.catalogue import load_sources, model_class
from utils.compat.missing import describe, lack, refusing
from utils.compat.model_bases import AdaptedModel
from utils.engine.hidden_state import WatchfulKeeper
from utils.engine.state import StateKeeper
from utils.errors import Failure, Refusal, notice
from utils.plugins.importer import Program

# The stream is laid out by these before a model exists, so a constructor cannot change them.
STREAM_FLAGS = ("batch_size", "drop_last", "augment", "n_tasks", "joint", "seed", "stop_after", "scheduler_mode")


def _contiguous_input(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(value.contiguous() if isinstance(value, Tensor) else value for value in inputs)


def may_be_fast(args: Namespace) -> bool:
    """Whether a run's foreign code, if it has any, can take the compiled kernels. If not, this says why."""
    if reason := _plain_because(load_sources(args)):
        notice(f"the net runs in plain PyTorch, as {reason}, which may not work with the compiled kernels")
    return not reason


def _plain_because(programs: dict[str, Program]) -> str | None:
    return next(filter(None, (program.plain_because for kind, program in programs.items() if kind != "dataset")), None)


def construct(net: nn.Module, args: Namespace, dataset: ContinualDataset) -> tuple[ContinualModel, StateKeeper]:
    """The model around `net`, on its device, and the keeper of its state."""
    programs = load_sources(args)
    method, asked = model_class(args, programs), dict(vars(args))
    if issubclass(method, AdaptedModel):
        dataset = view_of(dataset)
        args = adapted_args(args, dataset)
        vars(net).setdefault("device", dataset.device)
    with refusing([path for program in programs.values() for path in program.files]):
        optional = {"dataset": dataset} if _takes_dataset(method) else {}
        model = method(net, dataset.get_loss(), args, dataset.get_transform(), **optional)
    if model.dataset is not dataset:
        raise Refusal(f"--model {args.model} must leave self.dataset as the base class sets it")
    for name in (name for name, value in asked.items() if getattr(args, name) != value):
        change = f"--model {args.model} sets --{name} to {getattr(args, name)}"
        if name in STREAM_FLAGS:
            raise Refusal(f"{change} too late to take effect: pass that flag yourself")
        notice(f"{change}, while the result records {asked[name]}")

    model.to(dataset.device)
    modules = {name: module for program in programs.values() for name, module in program.modules.items()}
    keeper = WatchfulKeeper(dataset.device, modules)
    keeper.anchor("model", model, args=args, dataset=dataset)
    return model, keeper


def _takes_dataset(method: type) -> bool:
    parameters = inspect.signature(method).parameters
    return "dataset" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def refuse_if_lacking(error: Exception, args: Namespace) -> None:
    """One line for what foreign code finds missing in training. Its other errors keep their tracebacks."""
    files = [path for program in load_sources(args).values() for path in program.files]
    if files and lack(error):
        raise Failure(describe(error, files)) from error
