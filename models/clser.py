"""CLS-ER (Arani et al., ICLR 2022): replay that is held to the better of a stable and a plastic average of the net."""

from argparse import ArgumentParser
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import passes
from models.utils.moving_average import averaged_copy, update_average
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import non_negative_float, probability, share


class ClsEr(RehearsalModel):
    """Complementary Learning System Experience Replay (Arani et al., ICLR 2022).

    Cost: two passes of the working net, one of them over stream and replay together, and one pass without gradient of
    each of its two moving averages.

    Scored: the stable average, or the net that `--scored_model` names.

    Verified: the working net's weights agree with the authors' code (in the SARL release) to 1e-8 in float64, on a
    small problem in which both averages are updated at every step. The random updates are tested separately.

    Choices:
    - The authors' code logs the accuracy of all three nets. We assume that the published one is the stable net's.
    - On Tiny ImageNet the learning rate is the authors' 0.05. The SARL release runs CLS-ER there with 0.1.
    - `--protocol online` scores the working net and uses faster averages, as in VR-MCL's code, which produced the
      published online figures.
    """

    NAME = "clser"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--reg_weight", type=non_negative_float, default=0.15, help="weight of the loss on the averages' logits")
        for name, rate in (("stable", 0.1), ("plastic", 0.3)):
            add(f"--{name}_model_update_freq", type=share, default=rate, help=f"chance of a {name} update per step")
            add(f"--{name}_model_alpha", type=probability, default=0.999, help=f"decay of the {name} average")
        add("--scored_model", default="stable", choices=["stable", "plastic", "working"], help="the net to evaluate")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stable_model, self.plastic_model = averaged_copy(self.net), averaged_copy(self.net)
        self.step = torch.zeros((), dtype=torch.long, device=self.device)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args = self.args
        if self.buffer.is_empty():
            loss = descend(self, stream_and_replay=self.loss(self.net(inputs), labels))
        else:
            old_inputs, old_labels = self.replay()
            targets = self.better_logits(old_inputs, old_labels)
            old_outputs, outputs = passes(self.net, old_inputs, torch.cat([inputs, old_inputs]))
            loss = descend(
                self,
                consistency=args.reg_weight * F.mse_loss(old_outputs, targets),
                stream_and_replay=self.loss(outputs, torch.cat([labels, old_labels])),
            )
        self.buffer.add_data(not_aug_inputs, labels)

        self.step += 1
        update_average(
            self.plastic_model, self.net, self.step, args.plastic_model_alpha, args.plastic_model_update_freq
        )
        update_average(self.stable_model, self.net, self.step, args.stable_model_alpha, args.stable_model_update_freq)
        return loss

    def better_logits(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """For each image, those of the average that gives its label the higher probability."""
        stable, plastic = self.stable_model(inputs), self.plastic_model(inputs)
        return torch.where((stable.softmax(1) > plastic.softmax(1)).gather(1, labels[:, None]), stable, plastic)

    def scored_net(self) -> nn.Module:
        return {"stable": self.stable_model, "plastic": self.plastic_model, "working": self.net}[self.args.scored_model]
