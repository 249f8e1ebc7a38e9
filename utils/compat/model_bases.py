"""The `ContinualModel` of today's Mammoth, and that of 2020, on which the SARL, CLS-ER and SCoMMER releases build."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from models.utils.continual_model import ContinualModel
from utils.engine.evaluation import evaluate

SIDE_NETS = ("ema_model", "stable_model", "plastic_model")  # the releases score these beside `net`


def _call_by_name(hook: Callable[..., Any], **values: Any) -> None:
    """Give a hook the values that it names. If it calls them something else, they go in order."""
    names = [name for name, p in inspect.signature(hook).parameters.items() if name in values or p.default is p.empty]
    if values.keys() >= set(names):
        hook(**{name: values[name] for name in names})
    else:
        hook(*list(values.values())[: len(names)])


class AdaptedModel(ContinualModel):
    """What both have. `args.benchmark` stands in for a dataset that a constructor does not pass on."""

    def __init__(self, backbone: Any, loss: Any, args: Any, transform: Any, dataset: Any = None) -> None:
        super().__init__(backbone, loss, args, transform, args.benchmark)

    def lr_factor(self, elapsed: int, length: int) -> float | None:
        """A file with a scheduler of its own keeps the learning rate to itself."""
        own = hasattr(self, "scheduler") or getattr(self, "custom_scheduler", None)
        return None if own else super().lr_factor(elapsed, length)


class MammothModel(AdaptedModel):
    """Today's interface, which ours follows; only some attributes are missing from ours."""

    def __init__(self, backbone: Any, loss: Any, args: Any, transform: Any, dataset: Any = None) -> None:
        super().__init__(backbone, loss, args, transform)
        self.N_CLASSES, self.N_TASKS, self.SETTING = self.num_classes, self.n_tasks, self.dataset.SETTING
        self.cpt = self.classes_per_task = self.dataset.N_CLASSES_PER_TASK
        self.n_remaining_classes = self.num_classes
        self.normalization_transform = self.dataset.get_normalization_transform()
        self.weak_transform = self.original_transform = transform
        self.opt = ContinualModel.get_optimizer(self, backbone.parameters())

    def get_debug_iters(self) -> int:
        return 5

    def get_offsets(self, task: int) -> tuple[int, int]:
        return self.dataset.get_offsets(task)

    compute_offsets = get_offsets

    def meta_begin_task(self, dataset: Any) -> None:
        self.net.train()
        self.n_remaining_classes = self.num_classes - dataset.get_offsets()[1]
        super().meta_begin_task(dataset)

    def meta_end_epoch(self, epoch: int, dataset: Any) -> None:
        if scheduler := getattr(self, "custom_scheduler", None):
            scheduler.step()
        _call_by_name(self.end_epoch, epoch=epoch, dataset=dataset)

    def meta_end_eval(self, dataset: Any, accs: Any) -> None:
        self.current_task -= 1
        self.end_eval(dataset, accs)
        self.current_task += 1


class Model2020(AdaptedModel):
    """It has one optimiser for all tasks and counts the tasks itself; the engine touches neither."""

    ONE_IMAGE = False  # a file that removes --batch_size from its parser takes images singly, without a batch axis

    def __init__(self, backbone: Any, loss: Any, args: Any, transform: Any, dataset: Any = None) -> None:
        super().__init__(backbone, loss, args, transform)
        self.num_tasks, self.epoch, self.iteration = self.n_tasks, 0, 0
        self.opt = ContinualModel.get_optimizer(self, backbone.parameters())

    def meta_begin_task(self, dataset: Any) -> None:
        self.task_iteration = 0
        self.net.train()
        self.begin_task(dataset)
        if hasattr(task := dataset.train_loader.dataset, "logits"):
            task.add_extra_return_field("logits", task.logits)

    def meta_begin_epoch(self, epoch: int, dataset: Any) -> None:
        self.epoch, self.epoch_iteration = epoch, 0

    def meta_observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, **extras: Any) -> Any:
        self.iteration = self.task_iteration
        if self.ONE_IMAGE:
            inputs, not_aug_inputs = inputs[0], not_aug_inputs[0]
        return super().meta_observe(inputs, labels, not_aug_inputs, **extras)

    def meta_end_epoch(self, epoch: int, dataset: Any) -> None:
        _call_by_name(self.end_epoch, dataset=dataset, epoch=epoch)

    def meta_end_task(self, dataset: Any) -> None:
        self._end_task(dataset)

    def task_report(self) -> dict[str, Any]:
        dataset: Any = self.dataset
        nets: dict[str, Any] = {
            name: _Scored(getattr(self, name), self.device) for name in SIDE_NETS if hasattr(self, name)
        }
        scores = {name: evaluate(net, dataset, dataset.last_task) for name, net in nets.items()}
        return {name: {"class_il": score.class_il, "task_il": score.task_il} for name, score in scores.items()}


class _Scored(nn.Sequential):
    def __init__(self, net: nn.Module, device: Any) -> None:
        super().__init__(net)
        self.device = device
