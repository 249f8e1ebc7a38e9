"""DER++ (Buzzega et al., NeurIPS 2020): replay stored logits, and on a second draw the labels."""

from argparse import ArgumentParser

import torch.nn.functional as F
from torch import Tensor

from backbone.ops import passes
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import non_negative_float


class Derpp(RehearsalModel):
    """DER++ (Buzzega et al., NeurIPS 2020).

    Cost: three passes.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks.

    Choices:
    - On CIFAR-100, Mammoth publishes values only for 10 tasks and a buffer of 500. We use them for the other settings
      too, with the `--alpha` of that tag (0.1; today's Mammoth has 0.3).
    """

    NAME = "derpp"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha", type=non_negative_float, default=0.1, help="weight of the loss on the stored logits")
        add("--beta", type=non_negative_float, default=0.5, help="weight of the loss on the stored labels")
        return parser

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {}
        if self.buffer.is_empty():
            outputs = self.net(inputs)
        else:
            first_draw, _, old_logits = self.replay()
            second_draw, old_labels, _ = self.replay()
            outputs, first_outputs, second_outputs = passes(self.net, inputs, first_draw, second_draw)
            terms["replay_logits"] = self.args.alpha * F.mse_loss(first_outputs, old_logits)
            terms["replay"] = self.args.beta * self.loss(second_outputs, old_labels)
        loss = descend(self, stream=self.loss(outputs, labels), **terms)
        self.buffer.add_data(not_aug_inputs, labels, outputs)
        return loss
