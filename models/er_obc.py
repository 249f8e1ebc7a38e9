"""ER-OBC (Chrysakis and Moens, ICLR 2023): ER trains the features, and the buffer alone trains the scored head."""

import copy
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from backbone.ops import passes
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import positive_int, probability


class ErObc(RehearsalModel):
    """Experience Replay with Online Bias Correction (Chrysakis and Moens, ICLR 2023).

    Cost: three passes, the last without gradient through the backbone. The net has a second linear head, the surrogate,
    through which the backbone is trained.

    Scored: the output head, which is the backbone's own `classifier`.

    Verified: steps before and after a task's end are tested in float64 against a slow, literal version of the
    algorithm.

    Choices:
    - We implement the method as intended. VR-MCL's code, which produced the figures in the SARL paper, bypasses the
      surrogate head and has no optimiser for the output head.
    - Both heads start from the same weights, and share one learning rate and schedule.
    - Labels are not smoothed, as in that code. `--obc_smoothing` smooths those of the output head.
    - The output head's pass runs BatchNorm in train mode, like the other passes.
    """

    NAME = "er_obc"
    CAPTURABLE = True
    REFUSED_SWITCHES = {"logit_adjustment": "its output head already corrects the bias toward recent classes"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--obc_batch_size", type=positive_int, default=50, help="size of the output head's replay batch")
        add("--obc_smoothing", type=probability, default=0.0, help="label smoothing for the output head")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.surrogate = copy.deepcopy(self.net.classifier)

    def get_parameters(self) -> Iterable[Tensor]:
        """One optimiser serves both steps, as it leaves alone what a loss does not reach."""
        return [*self.net.parameters(), *self.surrogate.parameters()]

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        if self.buffer.is_empty():
            loss = descend(self, stream=self.loss(self.surrogate(self.features(inputs)), labels))
        else:
            old_inputs, old_labels = self.replay()
            outputs, old_outputs = map(self.surrogate, passes(self.net, inputs, old_inputs, returnt="features"))
            terms = {"stream": self.loss(outputs, labels), "replay": self.loss(old_outputs, old_labels)}
            loss = descend(self, **terms)
            descend(self, output_head=self.output_head_loss())
            self.loss_terms |= {name: term.detach() for name, term in terms.items()}
        self.buffer.add_data(not_aug_inputs, labels)
        return loss

    def output_head_loss(self) -> Tensor:
        """On a new draw, in which no task is favoured as the current one is in the stream."""
        inputs, labels = self.buffer.get_data(self.args.obc_batch_size, self.transform)
        with torch.no_grad():
            features = self.features(inputs)
        return self.loss(self.net.classifier(features), labels, label_smoothing=self.args.obc_smoothing)
