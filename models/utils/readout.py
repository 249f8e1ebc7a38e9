"""Classifiers that are fitted to the features of the buffer's images, in place of the net's own head or beside it."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.utils.class_statistics import ClassStatistics

SHRINKAGE = {"ncm": 1.0, "lda": 0.5, "mix": 0.5}  # toward a multiple of I, at which LDA picks the nearest class mean
MIX_WEIGHT = 0.3


class Readout(nn.Module):
    """Linear discriminant analysis of unit-length features. A class without an image in the buffer is never chosen."""

    weight: Tensor
    bias: Tensor
    known: Tensor

    def __init__(self, kind: str, classes: int, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Fit it to batches of features and labels."""
        super().__init__()
        self.kind = kind
        features, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
        statistics = ClassStatistics(classes, features.shape[1])
        statistics.add(F.normalize(features).cpu(), labels)
        covariance = statistics.covariance()
        sphere = covariance.diagonal().mean().clamp(min=1e-8) * torch.eye(len(covariance)).to(covariance)
        weight, bias = statistics.discriminant(covariance.lerp(sphere, SHRINKAGE[kind]))
        self.register_buffer("weight", weight.to(features))
        self.register_buffer("bias", bias.to(features))
        self.register_buffer("known", statistics.seen.to(features.device))

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        scores = F.linear(F.normalize(features), self.weight, self.bias)
        return (logits + MIX_WEIGHT * scores if self.kind == "mix" else scores).where(self.known, -torch.inf)
