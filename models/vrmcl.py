"""VR-MCL (Wu et al., ICLR 2024): La-MAML's gradient, with a momentum that reduces its variance."""

from argparse import ArgumentParser
from typing import Any

import torch
from torch import Tensor

from models.utils.look_ahead import Episode, LookAheadModel
from utils.flag_types import positive_float, probability

REPLAY_WEIGHT = 0.5


class Vrmcl(LookAheadModel):
    """Variance-Reduced Meta-Continual Learning (Wu et al., ICLR 2024).

    Cost: one net, and three values for each weight (step size, momentum, previous weight); La-MAML's inner loop twice,
    then two passes without gradient: eighteen passes for a batch of 32.

    Verified: steps on both sides of a task boundary match a literal version of the algorithm in float64.

    Choices:
    - The query set divides into stream and replay where the batch really ends. The authors' code fixes that at 32.
    - The two passes that keep BatchNorm's running statistics follow the update.
    - `--lr` and the optimiser's flags train the step sizes. A schedule also scales `--s_lr`.
    - The values published for the online protocol also serve the others.
    """

    NAME = "vrmcl"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = LookAheadModel.get_parser(parser).add_argument
        add("--s_lr", type=positive_float, default=0.35, help="the learning rate of the weights, η")
        add("--s_momentum", type=probability, default=0.15, help="the weight of the correction to the gradient, r")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.previous = [weight.clone() for weight in self.weights()]  # θ⁻
        self.momentum = [torch.zeros_like(weight) for weight in self.weights()]  # m
        self.has_momentum = False

    def begin_task(self, dataset: Any) -> None:
        torch._foreach_copy_(self.previous, self.weights())

    def query_loss(self, outputs: Tensor, episode: Episode) -> Tensor:
        labels, split, first = episode.labels, episode.from_stream, self.n_past_classes
        stream = self.loss(outputs[:split, first:], labels[:split] - first, reduction="sum")
        replay = self.loss(outputs[split:, : self.n_seen_classes], labels[split:], reduction="sum")
        return (stream + REPLAY_WEIGHT * replay) / len(labels)

    def meta_update(self, episode: Episode) -> Tensor:
        weights = self.weights()
        meta_loss, gradients = self.look_ahead(weights, episode)
        _, previous_gradients = self.look_ahead(self.previous, episode)
        self.update_step_sizes()

        r = self.args.s_momentum if self.has_momentum else 0
        for m, g, previous_g in zip(self.momentum, gradients, previous_gradients, strict=True):
            m.copy_(g + r * (m - previous_g))
        self.has_momentum = True
        torch._foreach_copy_(self.previous, weights)
        torch._foreach_add_(weights, self.momentum, alpha=-self.args.s_lr * self.decay())

        for _ in range(2):
            self.track_statistics(episode)
        return meta_loss
