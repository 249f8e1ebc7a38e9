"""Experience replay with a reservoir (Riemer et al., ICLR 2019)."""

from argparse import ArgumentParser

import torch
from torch import Tensor

from backbone.ops import passes
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import boolean


class Er(RehearsalModel):
    """Experience Replay (Riemer et al., ICLR 2019).

    Cost: one pass, over the stream batch and the replay batch together.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks.

    Choices:
    - Every protocol uses Mammoth's single pass by default. The ER in the SARL paper's Table 5 makes two passes, so the
      sweep `paper/table5` sets `--two_passes 1`.
    """

    NAME = "er"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--two_passes", type=boolean, default=False, help="pass stream and replay separately, and add their losses")
        return parser

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        if self.buffer.is_empty():
            loss = descend(self, stream=self.loss(self.net(inputs), labels))
        elif self.args.two_passes:
            old_inputs, old_labels = self.replay()
            outputs, old_outputs = passes(self.net, inputs, old_inputs)
            loss = descend(self, stream=self.loss(outputs, labels), replay=self.loss(old_outputs, old_labels))
        else:
            old_inputs, old_labels = self.replay()
            outputs = self.net(torch.cat([inputs, old_inputs]))
            loss = descend(self, stream_and_replay=self.loss(outputs, torch.cat([labels, old_labels])))
        self.buffer.add_data(not_aug_inputs, labels)
        return loss
