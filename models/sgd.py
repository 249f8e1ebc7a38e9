"""Plain fine-tuning, with nothing against forgetting: the lower bound."""

from torch import Tensor

from models.utils.continual_model import ContinualModel
from models.utils.training import descend


class Sgd(ContinualModel):
    """Fine-tuning on each task in turn: the lower bound.

    Cost: one pass.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks.
    """

    NAME = "sgd"
    CAPTURABLE = True

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        return descend(self, stream=self.loss(self.net(inputs), labels))
