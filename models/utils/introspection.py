"""Finding out what a method does where it does not say so: which net it scores, and which parameters it has added."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from backbone import MammothBackbone
from models.utils.training import evaluating
from utils.conf import forked_randomness


def nets_behind_forward(model: Any) -> list[nn.Module]:
    """The outermost backbones of which a layer runs when the model scores a blank image."""
    dataset = model.dataset
    called: dict[nn.Module, None] = {}  # an ordered set
    blank = torch.zeros(2, len(dataset.layout.mean), *dataset.SIZE, device=model.device)
    watching = register_module_forward_pre_hook(lambda module, _: called.update({module: None}))
    with watching, forked_randomness(model.device), evaluating(model):
        model(dataset.get_normalization_transform()(blank))
    kinds = MammothBackbone, type(model.net)
    nets = [net for net in dict.fromkeys([*model.modules(), *called]) if isinstance(net, kinds)]
    nets = [net for net in nets if not called.keys().isdisjoint(net.modules())]
    return [net for net in nets if not any(other is not net and net in other.modules() for other in nets)]


@contextmanager
def training_new_parameters(model: Any) -> Iterator[None]:
    """Parameters that the block adds to the model, such as a new head, join the first group of its optimiser.

    An optimiser that the block itself makes is left as it is, and so are parameters that it gives to an optimiser.
    """
    optimiser, known = model.opt, set(_parameters(model))
    yield
    if model.opt is optimiser and isinstance(optimiser, torch.optim.Optimizer):
        optimisers = [value for value in vars(model).values() if isinstance(value, torch.optim.Optimizer)]
        known.update(p for each in optimisers for group in each.param_groups for p in group["params"])
        optimiser.param_groups[0]["params"] += [p for p in _parameters(model) if p not in known]


def _parameters(model: Any) -> list[torch.Tensor]:
    """Without those given as groups with options of their own, which may hold an iterator."""
    return [p for p in model.get_parameters() if isinstance(p, torch.Tensor)]
