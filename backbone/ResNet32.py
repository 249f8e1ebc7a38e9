"""The CIFAR ResNet-32 (He et al., CVPR 2016) in PyCIL's form, with the parameter names of our ResNet-18."""

import torch.nn.functional as F
from torch import Tensor, nn

from backbone import register_backbone
from backbone.ops import ReLU, Segments
from backbone.ResNet18 import ActivationFactory, BasicBlock, ResNet, Shortcut, Stage

BLOCKS_PER_STAGE = 5


class PaddingShortcut(Shortcut):
    """Every second pixel, with as many channels of zeros appended. It has no parameters."""

    def forward(self, x: Tensor, segments: Segments = None) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)[:, ::2, ::2]  # padded in this layout, so that the result is channels-last
        return F.pad(pixels, (0, x.shape[1])).permute(0, 3, 1, 2)


class ResNet32(ResNet):
    """A 3×3 stem, three stages of five blocks, a global average pool and a linear classifier."""

    STAGES = ("layer1", "layer2", "layer3")

    def __init__(self, num_classes: int, num_filters: int = 16) -> None:
        super().__init__(num_classes, num_filters)
        del self.layer4
        self.feature_dim = 4 * num_filters
        self.classifier = nn.Linear(self.feature_dim, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")

    def _stage(self, stage: int, activation: ActivationFactory) -> Stage:
        if stage >= len(self.STAGES):
            return Stage()
        width, stride = self.nf * 2**stage, 2 if stage else 1
        first = BasicBlock(width // stride, width, stride, ReLU(), ReLU())
        if stride == 2:
            first.shortcut = PaddingShortcut()
        return Stage(first, *(BasicBlock(width, width, 1, ReLU(), ReLU()) for _ in range(BLOCKS_PER_STAGE - 1)))


@register_backbone("resnet32")
def resnet32(num_classes: int, num_filters: int = 16) -> ResNet32:
    """ResNet-32 for CIFAR, as in iCaRL and PyCIL.

    Args:
        num_filters: the width of the first stage; each later one doubles it
    """
    return ResNet32(num_classes, num_filters)
