"""Running `observe`."""

from typing import Any

from torch import Tensor

from models.utils.continual_model import ContinualModel
from utils.engine.acceleration import StepPath


class Steps:
    """Plain calls, for the steps of one epoch."""

    def __init__(self, model: ContinualModel, epoch: int) -> None:
        self.model, self.epoch = model, epoch

    def __call__(self, batch: tuple[Tensor, ...]) -> Any:
        """Train on a batch of the task's loader. The loss stays on the device, and is valid until the next call."""
        extras = dict(zip(self.model.dataset.train_loader.dataset.extra_return_fields, batch[3:], strict=True))
        return self.model.meta_observe(*batch[:3], epoch=self.epoch, **extras)


def steps_for_epoch(model: ContinualModel, epoch: int, path: StepPath) -> Steps:
    """The fastest way to take this epoch's steps."""
    return Steps(model, epoch)
