"""The switches that any method can take (docs/sarl_plus.md). The base class calls this around steps and task ends."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from models.utils.logit_adjustment import AdjustedLoss
from models.utils.moving_average import WeightAverage
from models.utils.muon import Muon
from models.utils.readout import BalancedHead, Readout, rotations
from models.utils.training import evaluating
from utils.args import feature
from utils.errors import Refusal
from utils.layout import laid_out

IMAGES_PER_PASS = 256  # over the buffer
CHECKED_STEP = 2  # by this step of a task, a method has shown whether it uses `self.opt` and `self.loss`


def switched_on(args: Namespace) -> dict[str, Any]:
    """The value of each switch that is on."""
    on = {name: value for name in ("average_weights", "logit_adjustment") if (value := feature(args, name))}
    on |= {"readout": args.readout} if feature(args, "readout") not in (None, "linear") else {}
    values = {"optimizer": "muon", "augment": "strong"}
    return on | {name: value for name, value in values.items() if feature(args, name) == value}


def _refusal(args: Namespace, name: str, value: Any, reason: str) -> Refusal:
    flag = f"--{name} {value}" if isinstance(value, str) else f"--{name}"
    return Refusal(f"--model {args.model} cannot take {flag}: {reason}")


def check_switches(method: Any, args: Namespace) -> None:
    """Refuse a switch that the method's class rules out."""

    def overrides(name: str) -> bool:
        return sum(name in vars(base) for base in method.__mro__ if base is not nn.Module) > 1

    reasons = {}
    if overrides("forward") or overrides("scored_net"):
        reasons["average_weights"] = "it decides itself what is scored"
    if overrides("forward"):
        reasons["readout"] = "it has a classifier of its own in `forward`"
    if "buffer_size" not in args:
        reasons["readout"] = "it has no buffer to fit one on"
    for name, value in switched_on(args).items():
        if reason := (reasons | method.refused_switches(args)).get(name):
            raise _refusal(args, name, value, reason)


class Switches(nn.Module):
    """The state of a model's switches. The model is passed to each call, as a module cannot hold its parent."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.on = on = switched_on(model.args)
        self.average: WeightAverage | None = None
        self.readout: Readout | BalancedHead | None = None  # from a task's end until the next step
        self.loss: AdjustedLoss | None = None
        if "average_weights" in on:
            self.average = WeightAverage(model.net, on["average_weights"], model.device)
        if "logit_adjustment" in on:
            model.loss = self.loss = AdjustedLoss(model.loss, on["logit_adjustment"], model.num_classes, model.device)

    @contextmanager
    def around_step(self, model: Any) -> Iterator[None]:
        with self.loss.step() if self.loss else nullcontext():
            yield
        if self.readout:
            self.readout = None
        if model.task_iteration == CHECKED_STEP:
            self._check_use(model)
        if self.average:
            if model.epoch_iteration == 0:
                self.average.match_layers(model.net)
            self.average.update(model.net)

    @contextmanager
    def around_end_task(self, model: Any) -> Iterator[None]:
        with self.average.adopting_changes(model) if self.average else nullcontext():
            yield
        if model.task_iteration:
            self._check_use(model)
        if self.average and _stored(model) > 1:
            self.average.estimate_statistics(model.net, (images for images, *_ in _buffer_batches(model)))
        if "readout" in self.on:
            self._fit_readout(model, self.on["readout"])

    def use_readout(self, model: Any, kind: str) -> None:
        """Score a trained model with another read-out."""
        check_switches(type(model), Namespace(**vars(model.args) | {"readout": kind}))
        self.readout = None
        if kind != "linear":
            self._fit_readout(model, kind)

    def _fit_readout(self, model: Any, kind: str) -> None:
        if not _stored(model) or getattr(model.buffer, "labels", None) is None:
            raise _refusal(model.args, "readout", kind, "self.buffer holds no labelled images to fit one on")
        data = model.dataset
        views = (
            (view, labels)
            for images, labels, *_ in _buffer_batches(model)
            for view in ([images, images.flip(3)] if data.FLIP else [images])
        )
        with evaluating(model):
            net = model.scored_net()
            if kind == "balanced":  # the net knows the buffer by heart, but not when it is rotated
                logits = torch.cat([net(laid_out(turned)) for view, _ in views for turned in rotations(view)])
                stages, classes = data.stages[: data.c_task + 1], data.layout.task_classes
                self.readout = BalancedHead([[c for task in stage for c in classes[task]] for stage in stages], logits)
            else:
                features = [(net(view, returnt="features"), labels) for view, labels in views]
                self.readout = Readout(kind, model.num_classes, features)

    def _check_use(self, model: Any) -> None:
        if self.loss and not self.loss.used:
            raise _refusal(model.args, "logit_adjustment", None, "its `observe` does not call self.loss on labels")
        if "optimizer" in self.on and not isinstance(model.opt, Muon):
            raise _refusal(model.args, "optimizer", "muon", "it makes self.opt without get_optimizer()")


def _stored(model: Any) -> int:
    """How many samples the model's buffer holds."""
    buffer = getattr(model, "buffer", None)
    return len(buffer) if buffer is not None and hasattr(buffer, "get_data_by_index") else 0


def _buffer_batches(model: Any) -> Iterator[tuple[Tensor, ...]]:
    """The whole buffer, without augmentation. Its slots are dealt in turn, as they may be sorted by class."""
    slots, normalise = torch.arange(_stored(model)), model.dataset.get_normalization_transform()
    count = -(-len(slots) // IMAGES_PER_PASS)
    for first in range(count):
        images, *others = model.buffer.get_data_by_index(slots[first::count], device=model.device)
        yield normalise(images), *others
