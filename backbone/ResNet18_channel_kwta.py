"""ResNet-18 in which whole channels compete: the backbone of SCoMMER."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone import register_backbone
from backbone.ops import Activation, k_winners
from backbone.ResNet18 import ResNet
from backbone.ResNet18_kwta import per_stage


class ChannelWinners(Activation):
    """In each image the ⌊share·channels⌋ channels with the largest Σ|x| stay, ties included. ReLU follows."""

    def __init__(self, share: float, channels: int) -> None:
        super().__init__()
        self.share, self.k = share, int(share * channels)
        if not 0 < share <= 1:
            raise ValueError(f"--kw is a share, above 0 and at most 1, not {share}")
        if self.k < 1:
            raise ValueError(f"--kw {share} leaves no winner among {channels} channels: raise --kw or --num_filters")

    def forward(self, x: Tensor) -> Tensor:
        # Sums rounded to bfloat16 would often tie.
        scores = x.detach().abs().sum((2, 3), dtype=torch.promote_types(x.dtype, torch.float32))
        winners = k_winners(scores, self.k) > 0
        return F.relu(x * winners.to(x.dtype)[:, :, None, None], inplace=True)

    def extra_repr(self) -> str:
        return f"share={self.share}"


@register_backbone("resnet18_channel_kwta")
def resnet18_channel_kwta(
    num_classes: int, num_filters: int = 64, kw: Sequence[float] = (0.9, 0.9, 0.9, 0.8)
) -> ResNet:
    """ResNet-18 with k-WTA over whole channels. The stem keeps its ReLU, and nothing follows a stage's first sum.

    Args:
        num_filters: the width of the first stage; each later one doubles it
        kw: the share of channels that stay active; one value, or one per stage
    """
    shares = per_stage("kw", kw)

    def activation(stage: int, block: int, position: int, channels: int) -> nn.Module:
        return nn.Identity() if (block, position) == (0, 1) else ChannelWinners(shares[stage], channels)

    return ResNet(num_classes, num_filters, activation)
