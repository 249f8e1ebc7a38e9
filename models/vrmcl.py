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

    Cost: eighteen passes for a batch of 32: La-MAML's inner loop twice, then two passes without gradient. Each weight
    has three extra values: its step size, its momentum and its previous value.

    Verified: steps before and after a task's end are tested in float64 against a slow, literal version of the
    algorithm.

    Choices:
    - The query loss tells stream images from replayed ones by the real batch size. The authors' code assumes 32.
    - Images are offered to the buffer in a task's first epoch only, as in the authors' code.
    - The two passes that update BatchNorm's running statistics come after the update of the weights.
    - `--lr` and the optimiser's flags apply to the step sizes. A learning-rate schedule also scales `--s_lr`.
    - The values published for the online protocol are also the defaults for the other protocols.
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
