"""The slow nets of dual-memory methods: moving averages of the working net, updated at random steps."""

import copy

import torch
from torch import Tensor, nn

from models.utils.training import Net


def averaged_copy(net: Net) -> Net:
    """A copy that takes no gradient. It stays in train mode, as its BatchNorm statistics come from its own passes."""
    return copy.deepcopy(net).requires_grad_(False).train()


@torch.no_grad()
def update_average(average: nn.Module, net: nn.Module, step: Tensor, decay: float, probability: float) -> None:
    """With that probability, θ_E ← a·θ_E + (1 − a)·θ, where a = min(1 − 1/(step + 1), decay). Steps count from 1."""
    weight = (1 / (step + 1)).clamp(min=1 - decay) * (torch.rand((), device=step.device) < probability)
    targets: list[Tensor] = list(average.parameters())
    sources: list[Tensor] = list(net.parameters())
    if not weight.is_cpu:  # the coin stays on the device, where a weight of 0 changes nothing
        torch._foreach_lerp_(targets, sources, [weight] * len(targets))
    elif weight:
        torch._foreach_lerp_(targets, sources, weight.item())
