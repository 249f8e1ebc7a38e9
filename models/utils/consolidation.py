"""The quadratic penalty of EWC and SI, which holds each weight near an earlier value."""

import torch
from torch import Tensor, nn


def trained_weights(net: nn.Module) -> list[Tensor]:
    """The parameters that take a gradient."""
    return [weight for weight in net.parameters() if weight.requires_grad]


class Consolidation:
    """For each of the `weights`, an anchor θ* (at first its initial value) and an importance (at first 0).

    All are kept per parameter, in its own memory layout: flattening would copy the whole net in every step.
    """

    def __init__(self, net: nn.Module) -> None:
        self.weights = trained_weights(net)
        self.anchors = [weight.detach().clone() for weight in self.weights]
        self.importances = [torch.zeros_like(weight) for weight in self.weights]

    def penalty(self) -> Tensor:
        """Σ importance·(θ − θ*)²."""
        triples = zip(self.importances, self.weights, self.anchors, strict=True)
        return torch.stack([(importance * (now - then).square()).sum() for importance, now, then in triples]).sum()

    @torch.no_grad()
    def move_anchors(self) -> None:
        """θ* ← θ."""
        torch._foreach_copy_(self.anchors, self.weights)
