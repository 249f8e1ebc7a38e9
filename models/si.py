"""SI (Zenke et al., ICML 2017): a weight matters as much as it lowered the loss along the path of training."""

from argparse import ArgumentParser
from typing import Any

import torch
from torch import Tensor

from models.utils.consolidation import Consolidation
from models.utils.continual_model import ContinualModel
from utils.flag_types import non_negative_float, positive_float


class Si(ContinualModel):
    """Synaptic Intelligence (Zenke et al., ICML 2017).

    Cost: one pass, and three extra values for each weight.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks.

    Choices:
    - A weight's contribution ω grows by lr·g² in each step, where g is the clipped gradient of the whole loss. This
      follows that tag and the code behind the published online figures. Today's Mammoth multiplies the cross-entropy's
      gradient by the step taken.
    - With a schedule, lr is the current learning rate. That tag always uses `--lr`.
    """

    NAME = "si"
    CAPTURABLE = True
    REFUSED_SWITCHES = {"optimizer": "its importances assume a step along the gradient"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.add_argument("--c", type=non_negative_float, default=0.5, help="weight of the penalty")
        parser.add_argument("--xi", type=positive_float, default=1.0, help="damping for weights that hardly moved")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.old = Consolidation(self.net)  # θ* and Ω
        self.contributions = [torch.zeros_like(weight) for weight in self.old.weights]  # ω, in this task

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {"stream": self.loss(self.net(inputs), labels)}
        if self.current_task > 0:
            terms["penalty"] = self.args.c * self.old.penalty()
        loss = torch.stack([*terms.values()]).sum()
        loss.backward()
        for weight, contribution in zip(self.old.weights, self.contributions, strict=True):
            if weight.grad is not None:
                weight.grad.clamp_(-1, 1)
                contribution.addcmul_(weight.grad, weight.grad, value=self.opt.param_groups[0]["lr"])
        self.opt.step()
        self.opt.zero_grad()
        self.loss_terms = {name: term.detach() for name, term in terms.items()}
        return loss.detach()

    @torch.no_grad()
    def end_task(self, dataset: Any) -> None:
        old = self.old
        for importance, gain, now, then in zip(
            old.importances, self.contributions, old.weights, old.anchors, strict=True
        ):
            importance += gain / ((now - then).square() + self.args.xi)
            gain.zero_()
        old.move_anchors()
