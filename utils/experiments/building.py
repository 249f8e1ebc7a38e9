"""Constructing a run's model, for training or from a checkpoint."""

import copy
import math
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from backbone import get_backbone
from datasets.utils.continual_dataset import ContinualDataset
from models import get_model_class
from models.utils.continual_model import ContinualModel
from utils.compat.construction import construct
from utils.conf import derived_seed, memory_of, set_random_seed
from utils.engine.checkpoint import load_weights
from utils.engine.state import StateKeeper, reachable
from utils.errors import Refusal
from utils.layout import lay_out_in_place, memory_format


def build_model(
    args: Namespace, dataset: ContinualDataset, weights: Mapping[str, Tensor] | None = None
) -> tuple[ContinualModel, StateKeeper]:
    """The model before its first task, and the keeper of its state. Its weights depend on the seed, not the method."""
    args = copy.deepcopy(args)
    args.num_classes, args.input_shape = dataset.N_CLASSES, (dataset.layout.channels, *dataset.SIZE)
    _check_buffer(args, dataset)
    set_random_seed(args.seed)
    net = get_backbone(args)
    if weights:
        load_weights(net, weights, Path(args.loadcheck))
    net.to(dataset.device, memory_format=memory_format())
    set_random_seed(derived_seed(args.seed))
    if "source_hash" in args:
        return construct(net, args, dataset)
    model = get_model_class(args.model)(net, dataset.get_loss(), args, dataset.get_transform(), dataset)
    model.to(dataset.device)
    keeper = StateKeeper(dataset.device)
    keeper.anchor("model", model, args=args, dataset=dataset)
    return model, keeper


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
