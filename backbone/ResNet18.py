"""The CIFAR-style ResNet-18, with Mammoth's parameter names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from backbone import MammothBackbone
from backbone.ops import ReLU, Segments, autocast, by_segment, conv_norm

ActivationFactory = Callable[[int, int, int, int], nn.Module]
"""Makes an activation from its stage (0 to 3), block (0, 1), position in the block (0, 1) and number of channels."""


def as_rgb(x: Tensor) -> Tensor:
    """One-channel images with that channel three times, so that one set of weights serves grey and colour data."""
    return x.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last) if x.shape[1] == 1 else x


class Shortcut(nn.Sequential):
    """A 1×1 convolution and BatchNorm, or the identity if empty."""

    def forward(self, x: Tensor, segments: Segments = None) -> Tensor:
        return conv_norm(x, self[0], self[1], segments) if len(self) else x


class BasicBlock(nn.Module):
    """Two 3×3 convolutions beside a shortcut. `act1` follows the first, and `act2` the sum."""

    def __init__(self, inputs: int, outputs: int, stride: int, act1: nn.Module, act2: nn.Module) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.act1 = act1
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = Shortcut()
        if stride != 1 or inputs != outputs:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])
        self.act2 = act2

    def forward(self, x: Tensor, segments: Segments = None) -> Tensor:
        hidden = conv_norm(x, self.conv1, self.bn1, segments, activation=self.act1)
        residual = by_segment(self.shortcut, x, segments)
        return conv_norm(hidden, self.conv2, self.bn2, segments, residual, self.act2)


class Stage(nn.Sequential):
    """Blocks of one width, in sequence."""

    def forward(self, x: Tensor, segments: Segments = None) -> Tensor:
        for block in self:
            x = by_segment(block, x, segments)
        return x


class ResNet(MammothBackbone):
    """A 3×3 stem, four stages of two blocks, a global average pool and a linear classifier."""

    STAGES: tuple[str, ...] = ("layer1", "layer2", "layer3", "layer4")

    def __init__(
        self, num_classes: int, num_filters: int = 64, activation: ActivationFactory = lambda *_: ReLU()
    ) -> None:
        super().__init__()
        if num_filters < 1:
            raise ValueError(f"--num_filters must be at least 1, not {num_filters}")
        self.num_classes, self.nf, self.feature_dim = num_classes, num_filters, 8 * num_filters
        self.conv1 = nn.Conv2d(3, num_filters, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(num_filters)
        self.act1 = ReLU()
        self.layer1 = self._stage(0, activation)
        self.layer2 = self._stage(1, activation)
        self.layer3 = self._stage(2, activation)
        self.layer4 = self._stage(3, activation)
        self.classifier = nn.Linear(self.feature_dim, num_classes)

    def _stage(self, stage: int, activation: ActivationFactory) -> Stage:
        width, stride = self.nf * 2**stage, 2 if stage else 1
        first, second = ([activation(stage, block, position, width) for position in (0, 1)] for block in (0, 1))
        return Stage(BasicBlock(width // stride, width, stride, *first), BasicBlock(width, width, 1, *second))

    def forward(
        self, x: Tensor, returnt: str = "out", return_activations: bool = False, segments: Segments = None
    ) -> Any:
        """Logits (`out`), `features`, `both` (also called `all`), or logits and every stage's output (`full`).

        `return_activations` gives `(logits, {"feat": features})` instead. `segments` are the sizes of consecutive
        parts of `x` that BatchNorm treats as separate passes, in order.
        """
        if returnt not in ("out", "features", "both", "full", "all"):
            raise ValueError(f"returnt must be out, features, both, full or all, not {returnt!r}")
        if segments is not None and (sum(segments) != len(x) or min(segments) < 1):
            raise ValueError(f"segments {list(segments)} do not divide a batch of {len(x)}")
        maps, x = [], as_rgb(x)
        with autocast(x):
            hidden = conv_norm(x, self.conv1, self.bn1, segments, activation=self.act1)
            for layer in map(self.get_submodule, self.STAGES):
                if returnt == "full":
                    maps.append(hidden.to(x.dtype))
                hidden = by_segment(layer, hidden, segments)
        hidden = hidden.to(x.dtype)
        features = hidden.mean((2, 3))
        if returnt == "features" and not return_activations:
            return features
        logits = by_segment(self.classifier, features, segments)
        if return_activations:
            return logits, {"feat": features}
        if returnt == "out":
            return logits
        return logits, [*maps, hidden, features] if returnt == "full" else features


def resnet18(num_classes: int, num_filters: int = 64) -> ResNet:
    """ResNet-18 with ReLU.

    Args:
        num_filters: the width of the first stage; each later one doubles it
    """
    return ResNet(num_classes, num_filters)


def reduced_resnet18(num_classes: int) -> ResNet:
    """ResNet-18 of width 20, as is usual in online continual learning."""
    return ResNet(num_classes, 20)
