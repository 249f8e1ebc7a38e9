"""The base class of methods, with Mammoth's hooks."""

import functools
import inspect
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.introspection import nets_behind_forward, training_new_parameters
from models.utils.muon import Muon
from models.utils.sgd import SGD
from models.utils.switches import Switches
from utils.errors import notice


@functools.cache
def _parameter_names(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if the function takes any keyword."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else frozenset(parameters)


@functools.cache
def _note_unclear_net(method: str, count: int) -> None:
    notice(
        f"{method}.forward runs {count} backbones, so features and exported weights are those of self.net: "
        "define scored_net() to choose another"
    )


class ContinualModel(nn.Module):
    """A method: `observe` is one training step, and `forward` gives the logits that are scored.

    For each task the engine calls `begin_task`, then for each epoch `begin_epoch`, `observe` on each batch and
    `end_epoch`; then `end_task`, the evaluation and `end_eval`. Whatever is kept in attributes is checkpointed.
    """

    NAME: str
    COMPATIBILITY = ["class-il", "domain-il", "task-il", "general-continual"]  # GCIL is "general-continual"

    # Whether `observe` may be replayed from a CUDA graph: once the buffer is full, it has fixed shapes, reads nothing
    # back to the host and changes only tensors, in place. Each class says so for itself; this is not inherited.
    CAPTURABLE = False

    # The switches that the method cannot take, each with the reason. The keys are among "optimizer" (for muon),
    # "average_weights", "readout", "logit_adjustment" and "augment" (for strong).
    REFUSED_SWITCHES: dict[str, str] = {}

    _learning = False  # within `observe` or a hook around it, where the default `scored_net` is the net that trains

    def __init__(
        self, backbone: Any, loss: Callable[..., Tensor], args: Namespace, transform: Any, dataset: Any = None
    ) -> None:
        super().__init__()
        self.net, self.loss, self.args, self.transform = backbone, loss, args, transform
        self.dataset: ContinualDataset = dataset
        self.device = torch.device(args.device)
        self.num_classes: int = args.num_classes
        self.n_tasks: int = args.n_tasks if dataset is None else dataset.N_TASKS
        self.current_task = 0  # the number of finished tasks
        self.n_past_classes = self.n_seen_classes = self.n_classes_current_task = 0
        self.task_iteration = self.epoch_iteration = 0  # finished steps
        self.loss_terms: dict[str, Tensor] = {}  # the latest step's, for logging
        self.opt: Any = None  # made when a task begins
        self._switches = Switches(self)

    # What a method may define.

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        """Add the method's flags, and set its defaults for shared ones."""
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        """Before data is read: fill in flags that follow from others, raise ValueError to refuse, and give warnings."""
        return ()

    @classmethod
    def refused_switches(cls, args: Namespace) -> dict[str, str]:
        """The reason for each switch that is ruled out. Override it where that depends on the flags."""
        return cls.REFUSED_SWITCHES

    def begin_task(self, dataset: ContinualDataset) -> None:
        """Called with the new task in `dataset.train_loader`."""

    def begin_epoch(self, epoch: int, dataset: ContinualDataset) -> None:
        """Epochs count from 0 in each task."""

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Train on a batch and return the detached loss. `epoch` and the task's extra fields come if declared."""
        raise NotImplementedError(f"{type(self).__name__} must define observe()")

    def end_epoch(self, epoch: int, dataset: ContinualDataset) -> None:
        """Called after an epoch's last step."""

    def end_task(self, dataset: ContinualDataset) -> None:
        """Called before the evaluation, and before `current_task` rises."""

    def end_eval(self, dataset: ContinualDataset, accs: Any) -> None:
        """Called with the Class-IL and the Task-IL accuracy on each task so far."""

    def scored_net(self) -> nn.Module:
        """The backbone that is scored, analysed and exported. If only `forward` is overridden, it is what that runs."""
        if self._learning:
            return self.net
        if type(self).forward is ContinualModel.forward:
            return self.averaged_net()
        with self._while_learning():
            nets = nets_behind_forward(self)
        if len(nets) != 1:
            _note_unclear_net(type(self).__name__, len(nets))
        return nets[0] if len(nets) == 1 else self.net

    def forward(self, x: Tensor) -> Tensor:
        if self._switches.readout and not self._learning:
            return self._switches.readout(*self.scored_net()(x, returnt="both"))
        return self.scored_net()(x)

    def features(self, x: Tensor) -> Tensor:
        """The representation behind `forward`, which `analyze` draws."""
        return self.scored_net()(x, returnt="features")

    def task_report(self) -> dict[str, Any]:
        """Plain values about the task just ended, for `method` in the result."""
        return {}

    def epochs_in_task(self, task: int) -> int:
        return self.args.n_epochs

    def images_per_epoch(self, task: int) -> int:
        """For the estimate of the time left. Override it if `begin_task` replaces the task's images."""
        return len(self.dataset.training_rows(task))

    def step_phase(self) -> Any:
        """What `observe` branches on within an epoch, apart from the buffer's fill. A graph holds for one phase."""
        return None

    def get_parameters(self) -> Iterable[Tensor]:
        """What the optimiser trains."""
        return self.net.parameters()

    def get_optimizer(self, params: Iterable[Any] | None = None, lr: float | None = None) -> Any:
        """A new optimiser, as the flags describe it."""
        args = self.args
        params = self.get_parameters() if params is None else params
        options = {"lr": args.lr if lr is None else lr, "weight_decay": args.optim_wd}
        if args.optimizer not in ("sgd", "muon"):
            return (torch.optim.Adam if args.optimizer == "adam" else torch.optim.AdamW)(params, **options)
        options |= {"momentum": args.optim_mom, "nesterov": args.optim_nesterov}
        if args.optimizer == "muon":
            return Muon(params, self.net, args.muon_lr * options["lr"] / args.lr, args.muon_momentum, **options)
        return SGD(params, **options)

    def lr_factor(self, elapsed: int, length: int) -> float | None:
        """The share of the initial learning rate after `elapsed` of a task's `length` epochs; None leaves it alone."""
        if self.args.lr_scheduler == "cosine":
            return (1 + math.cos(math.pi * elapsed / length)) / 2
        if self.args.lr_scheduler == "multisteplr" and self.args.lr_steps:
            return self.args.sched_multistep_lr_gamma ** sum(elapsed >= step for step in self.args.lr_steps)
        return None

    def averaged_net(self) -> nn.Module:
        """The net of `--average_weights`; without that switch, `self.net`."""
        return self._switches.average.net if self._switches.average else self.net

    # What the engine calls.

    def meta_begin_task(self, dataset: ContinualDataset) -> None:
        self.n_past_classes, self.n_seen_classes = dataset.get_offsets()
        self.n_classes_current_task = self.n_seen_classes - self.n_past_classes
        self.task_iteration = 0
        self.opt = self.get_optimizer()
        with self._while_learning(), training_new_parameters(self):
            self.begin_task(dataset)

    def meta_begin_epoch(self, epoch: int, dataset: ContinualDataset) -> None:
        self.epoch_iteration = 0
        with self._while_learning(), training_new_parameters(self):
            self.begin_epoch(epoch, dataset)

    def set_learning_rate(self, elapsed: int, length: int) -> None:
        if (factor := self.lr_factor(elapsed, length)) is not None:
            for group in self.opt.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor

    def meta_observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, **extras: Any) -> Tensor | float:
        """`observe`, given those of `extras` that it declares."""
        declared = _parameter_names(type(self).observe)
        extras = {name: value for name, value in extras.items() if declared is None or name in declared}
        with self._switches.around_step(self), self._while_learning():
            loss = self.observe(inputs, labels, not_aug_inputs, **extras)
        return loss["loss"] if isinstance(loss, dict) else loss

    def count_step(self) -> None:
        """Kept out of `meta_observe`, whose Python does not run when a graph is replayed."""
        self.task_iteration += 1
        self.epoch_iteration += 1

    def meta_end_epoch(self, epoch: int, dataset: ContinualDataset) -> None:
        with self._while_learning(), training_new_parameters(self):
            self.end_epoch(epoch, dataset)

    def meta_end_task(self, dataset: ContinualDataset) -> None:
        self._end_task(dataset)
        self.current_task += 1

    def _end_task(self, dataset: ContinualDataset) -> None:
        """`end_task`, and then what the switches fit on the buffer."""
        with self._switches.around_end_task(self), self._while_learning():
            self.end_task(dataset)

    def use_readout(self, kind: str) -> None:
        """Score with this `--readout` from now on, fitted on the buffer as it is."""
        self._switches.use_readout(self, kind)

    def meta_end_eval(self, dataset: ContinualDataset, accs: Any) -> None:
        self.end_eval(dataset, accs)

    @contextmanager
    def _while_learning(self) -> Iterator[None]:
        self._learning = True
        try:
            yield
        finally:
            vars(self).pop("_learning", None)
