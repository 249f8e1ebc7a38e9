"""ER with asymmetric cross-entropy (Caccia et al., ICLR 2022): the stream does not push old classes down."""

from typing import Any

import torch
from torch import Tensor

from backbone.ops import passes
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend


class ErAce(RehearsalModel):
    """ER with asymmetric cross-entropy (Caccia et al., ICLR 2022).

    Cost: two passes; one in the first task.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks. The mask of the classes that a batch lacks is tested against a literal formula.

    Choices:
    - The classifier is linear, as in that tag. Today's Mammoth defaults to a cosine classifier.
    - The learning rate is 0.03 wherever none is published.
    """

    NAME = "er_ace"
    COMPATIBILITY = ["class-il", "task-il", "general-continual"]  # the mask tells new classes from old ones
    CAPTURABLE = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.largest_label = torch.zeros((), dtype=torch.long, device=self.device)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        self.largest_label.clamp_(min=labels.max())
        if self.current_task == 0:
            loss = descend(self, stream=self.loss(self.net(inputs), labels))
        else:
            old_inputs, old_labels = self.replay()
            outputs, old_outputs = passes(self.net, inputs, old_inputs)
            classes = torch.arange(self.num_classes, device=self.device)
            competing = (labels[:, None] == classes).any(0) | (classes >= self.largest_label)
            masked = outputs.masked_fill(~competing, torch.finfo(outputs.dtype).min)
            loss = descend(self, stream=self.loss(masked, labels), replay=self.loss(old_outputs, old_labels))
        self.buffer.add_data(not_aug_inputs, labels)
        return loss
