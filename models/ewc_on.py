"""Online EWC (Schwarz et al., ICML 2018): one penalty, weighted by a running sum of the tasks' Fisher information."""

import copy
from argparse import ArgumentParser
from typing import Any

import torch
from torch import Tensor

from models.utils.consolidation import Consolidation, trained_weights
from models.utils.continual_model import ContinualModel
from models.utils.extra_epochs import epoch_batches
from models.utils.training import descend
from utils.flag_types import non_negative_float, probability


class EwcOn(ContinualModel):
    """Online Elastic Weight Consolidation (Schwarz et al., ICML 2018).

    Cost: one pass, and two extra values for each weight. Each task but the last ends with a forward and a backward pass
    for every single training image.

    Verified: the weights agree with Mammoth's code (tags neurips2020 and tpami2023) to 1e-15 in float64, on a small
    problem of three tasks; BatchNorm's statistics differ, as explained below. Steps and a task's end are also tested
    against a slow, literal version of the algorithm.

    Choices:
    - The Fisher information is Mammoth's estimate: the gradient for the true label, weighted by that label's
      probability, from one augmented image at a time in train mode. The penalty has no factor ½.
    - These passes do not change BatchNorm's running statistics. In Mammoth they overwrite them just before the
      evaluation.
    """

    NAME = "ewc_on"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.add_argument("--e_lambda", type=non_negative_float, default=10.0, help="weight of the penalty")
        parser.add_argument("--gamma", type=probability, default=1.0, help="decay of earlier tasks' Fisher information")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.old = Consolidation(self.net)  # θ* and F

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {"stream": self.loss(self.net(inputs), labels)}
        if self.current_task > 0:
            terms["penalty"] = self.args.e_lambda * self.old.penalty()
        return descend(self, **terms)

    def end_task(self, dataset: Any) -> None:
        if self.current_task + 1 < self.n_tasks:
            for importance, new in zip(self.old.importances, self.fisher_information(dataset), strict=True):
                importance.mul_(self.args.gamma).add_(new)
            self.old.move_anchors()

    def fisher_information(self, dataset: Any) -> list[Tensor]:
        """Σ p(y|x)·(∇ log p(y|x))² over one epoch, divided by batches × `--batch_size`."""
        net = copy.deepcopy(self.net).train()  # the copy's BatchNorm statistics take the damage
        weights, places = trained_weights(net), 0
        sums = [torch.zeros_like(weight) for weight in weights]
        for inputs, labels, *_ in epoch_batches(self, dataset):
            places += self.args.batch_size
            for image, label in zip(inputs.split(1), labels.split(1), strict=True):
                log_p = -self.loss(net(image), label)
                root_p = (log_p.detach() / 2).exp()  # squared along with the gradient
                gradients = torch.autograd.grad(root_p * log_p, weights, materialize_grads=True)
                torch._foreach_addcmul_(sums, gradients, gradients)
        return [total / places for total in sums]
