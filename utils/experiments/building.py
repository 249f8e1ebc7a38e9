"""Constructing a run's model, for training or from a checkpoint."""

import copy
import inspect
import math
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from backbone import get_backbone
from backbone.adapter import adapt
from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from utils.compat import catalogue
from utils.compat.construction import as_expected
from utils.conf import derived_seed, memory_of, set_random_seed
from utils.engine.hidden_state import WatchfulKeeper
from utils.engine.state import StateKeeper, reachable
from utils.errors import Refusal, notice
from utils.experiments.pretrained import leave_out_frozen, starting_net
from utils.layout import lay_out_in_place, memory_format
from utils.names import short
from utils.plugins.catalogue import Found

# The stream is laid out by these before a model exists, so a constructor cannot change them.
STREAM_FLAGS = ("batch_size", "drop_last", "augment", "n_tasks", "joint", "seed", "stop_after", "scheduler_mode")


def build_model(
    args: Namespace, dataset: ContinualDataset, weights: Mapping[str, Tensor] | None = None, restoring: bool = False
) -> tuple[ContinualModel, StateKeeper]:
    """The model before its first task, and the keeper of its state. Its weights depend on the seed, not the method."""
    args = copy.deepcopy(args)
    args.num_classes, args.input_shape = dataset.N_CLASSES, (dataset.layout.channels, *dataset.SIZE)
    _check_buffer(args, dataset)
    parts = catalogue.of_run(args)
    set_random_seed(args.seed)
    net = starting_net(_backbone(parts["backbone"], args), args, dataset, weights, restoring)
    net.to(dataset.device).to(memory_format=memory_format())
    set_random_seed(derived_seed(args.seed))
    model, keeper = construct(net, args, dataset, parts)
    leave_out_frozen(keeper, net, args)
    return model, keeper


def _backbone(found: Found, args: Namespace) -> Any:
    """A user's file may register any module that ends in a linear layer."""
    with found.explained():
        net = get_backbone(args)
    if found.code and "returnt" not in inspect.signature(net.forward).parameters:
        stored_as_it_is = f"backbone:{found.code.former_digest}" in getattr(args, "source_hash", "")
        with suppress(Refusal):  # then it serves only the methods that need no features
            return net if stored_as_it_is else adapt(net, args.num_classes, args.input_shape[1:])
    return net


def construct(
    net: nn.Module, args: Namespace, dataset: ContinualDataset, parts: Mapping[str, Found] | None = None
) -> tuple[ContinualModel, StateKeeper]:
    """The model around `net`, on its device, and the keeper of its state."""
    parts = parts or catalogue.of_run(args)
    method, asked = parts["model"], dict(vars(args))
    args, dataset = as_expected(method, net, args, dataset)
    with method.explained():
        optional = {"dataset": dataset} if _takes_dataset(method.entry) else {}
        model = method.entry(net, dataset.get_loss(), args, dataset.get_transform(), **optional)
    if model.dataset is None:  # a constructor that does not pass it on
        model.dataset, model.n_tasks = dataset, dataset.N_TASKS
    if model.dataset is not dataset:
        raise Refusal(f"--model {args.model} must leave self.dataset as the base class sets it")
    for name in (name for name, value in asked.items() if getattr(args, name) != value):
        change = f"--model {args.model} sets --{name} to {getattr(args, name)}"
        if name in STREAM_FLAGS:
            raise Refusal(f"{change} too late to take effect: pass that flag yourself")
        notice(f"{change}, while the result records {asked[name]}")
    model.to(dataset.device)

    codes = [found.code for found in parts.values() if found.code]
    ancestors = [sys.modules.get(base.__module__) for base in type(model).__mro__]
    modules = {short(each.__name__): each for each in ancestors if each and each.__name__.startswith("sarl.models.")}
    modules = {name: each for name, each in modules.items() if each.__spec__}  # a user's files have better names below
    modules |= {name: each for code in codes for name, each in code.modules.items()}
    keeper = WatchfulKeeper(dataset.device, modules, lambda: {k: v for c in codes for k, v in c.variables().items()})
    keeper.own_classes = [kind for code in codes for kind in code.classes]
    keeper.anchor("model", model, args=args, dataset=dataset)
    return model, keeper


def _takes_dataset(method: type) -> bool:
    parameters = inspect.signature(method).parameters
    return "dataset" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def restore_state(keeper: StateKeeper, checkpoint: Mapping[str, Any], path: Path) -> None:
    try:
        keeper.restore(checkpoint["state"])
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise Refusal(f"{path} holds a state that cannot be restored: {error}") from error
    lay_out_in_place(reachable(keeper.roots))


def _check_buffer(args: Namespace, dataset: ContinualDataset) -> None:
    needed = getattr(args, "buffer_size", 0) * (math.prod(args.input_shape) + 4 * args.num_classes + 8)
    if needed > (limit := memory_of(dataset.device) / 3):  # a checkpoint briefly needs a second copy
        raise Refusal(
            f"--buffer_size {args.buffer_size} needs {needed / 1e9:,.1f} GB, and the limit is a third of the "
            f"device's memory, {limit / 1e9:,.1f} GB: lower --buffer_size"
        )
