"""The backbones by name, and the interface that they share."""

import importlib
import inspect
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from utils.registry import Registry

if __name__ == "backbone":  # imported from a checkout; see utils/names.py
    sys.modules[__name__] = importlib.import_module("sarl.backbone")

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])


class MammothBackbone(nn.Module):
    """A net whose `forward(x, returnt)` gives logits (`out`), pooled `features`, or `both`."""

    classifier: nn.Module
    feature_dim: int

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def features(self, x: Tensor) -> Tensor:
        """The input of `classifier`."""
        return self(x, returnt="features")

    def get_params(self) -> Tensor:
        """All parameters as one vector, with gradient."""
        return torch.cat([p.reshape(-1) for p in self.parameters()])

    @torch.no_grad()
    def set_params(self, new_params: Tensor) -> None:
        """The inverse of `get_params`."""
        for p, values in self._unflatten(new_params):
            p.copy_(values)

    def get_grads(self) -> Tensor:
        """All gradients as one vector; zeros for a parameter without one."""
        return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in self.parameters()])

    def set_grads(self, new_grads: Tensor) -> None:
        """The inverse of `get_grads`."""
        for p, values in self._unflatten(new_grads.detach()):
            p.grad = torch.empty_like(p).copy_(values)

    def _unflatten(self, vector: Tensor) -> list[tuple[Tensor, Tensor]]:
        parameters = list(self.parameters())
        parts = vector.split([p.numel() for p in parameters])
        return [(p, part.view(p.shape)) for p, part in zip(parameters, parts, strict=True)]


def _import_backbones() -> None:
    for module in pkgutil.iter_modules(__path__):
        if not module.ispkg:
            with suppress(Exception):  # a broken or foreign file is explained, or adapted, when it is asked for
                importlib.import_module(f"sarl.backbone.{module.name}")
    # Named here, so that ResNet18.py can be copied into Mammoth, which has these names already.
    from backbone.ResNet18 import reduced_resnet18, resnet18

    BACKBONES.add("resnet18", resnet18)
    BACKBONES.add("reduced_resnet18", reduced_resnet18)


BACKBONES: Registry[Callable[..., nn.Module]] = Registry("backbone", _import_backbones)


def register_backbone(name: str) -> Callable[[Factory], Factory]:
    """Make a function or class available as `--backbone name`. Its parameters become flags.

    The exceptions come from the dataset: `num_classes` and, if it is declared, `input_shape` (channels, height, width).
    """
    return BACKBONES.register(name)


def backbone_options(name: str) -> dict[str, inspect.Parameter]:
    """The parameters of a backbone that are set by flags."""
    parameters = inspect.signature(BACKBONES.get(name)).parameters
    return {
        key: p
        for key, p in parameters.items()
        if key not in ("num_classes", "input_shape") and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def get_backbone(args: Namespace) -> Any:
    """A freshly initialised `args.backbone` with `args.num_classes` outputs."""
    options = {key: getattr(args, key) for key in backbone_options(args.backbone)}
    if "input_shape" in inspect.signature(BACKBONES.get(args.backbone)).parameters:
        options["input_shape"] = getattr(args, "input_shape", (3, 32, 32))  # the check before the data is read
    return BACKBONES.get(args.backbone)(num_classes=args.num_classes, **options)
