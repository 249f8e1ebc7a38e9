"""Dark Experience Replay (Buzzega et al., NeurIPS 2020): replay the logits that the net once gave."""

from argparse import ArgumentParser

import torch.nn.functional as F
from torch import Tensor

from backbone.ops import passes
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import non_negative_float


class Der(RehearsalModel):
    """Dark Experience Replay (Buzzega et al., NeurIPS 2020).

    Cost: two passes.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks.
    """

    NAME = "der"
    CAPTURABLE = True
    REFUSED_SWITCHES = {"readout": "its buffer holds no labels"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha", type=non_negative_float, default=0.3, help="weight of the loss on the stored logits")
        return parser

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {}
        if self.buffer.is_empty():
            outputs = self.net(inputs)
        else:
            old_inputs, old_logits = self.replay()
            outputs, old_outputs = passes(self.net, inputs, old_inputs)
            terms["replay_logits"] = self.args.alpha * F.mse_loss(old_outputs, old_logits)
        loss = descend(self, stream=self.loss(outputs, labels), **terms)
        self.buffer.add_data(not_aug_inputs, logits=outputs)
        return loss
