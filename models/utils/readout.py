"""Classifiers that are fitted on the buffer's images, in place of the net's own head or beside it."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.utils.class_statistics import ClassStatistics

SHRINKAGE = {"ncm": 1.0, "lda": 0.5, "mix": 0.5}  # toward a multiple of I, at which LDA picks the nearest class mean
MIX_WEIGHT = 0.3
BALANCING_ROUNDS, BALANCED_WITHIN = 1000, 1e-8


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


class BalancedHead(nn.Module):
    """The net's logits, plus one offset for each task that takes away the net's preference for recent tasks.

    On images that the net has not learned, each task then gets a share of the probability in proportion to its classes.
    """

    offsets: Tensor
    known: Tensor

    def __init__(self, tasks: Sequence[Sequence[int]], logits: Tensor) -> None:
        """Fit it to the logits of such images. A class belongs to the last of the `tasks` that has it."""
        super().__init__()
        task_of = {label: task for task, labels in enumerate(tasks) for label in labels}
        groups = [[label for label in task_of if task_of[label] == task] for task in sorted(set(task_of.values()))]
        scores = torch.stack([logits[:, labels].cpu().double().logsumexp(1) for labels in groups], 1)
        wanted = scores.new_tensor([len(logits) * len(labels) / len(task_of) for labels in groups]).log()
        shifts = torch.zeros_like(wanted)
        for _ in range(BALANCING_ROUNDS):  # Sinkhorn's iteration
            excess = (scores + shifts).log_softmax(1).logsumexp(0) - wanted
            shifts -= excess
            if excess.abs().max() < BALANCED_WITHIN:
                break
        self.register_buffer("offsets", torch.zeros_like(logits[0]))
        self.register_buffer("known", torch.zeros_like(logits[0], dtype=torch.bool))
        for labels, shift in zip(groups, shifts.tolist(), strict=True):
            self.offsets[labels], self.known[labels] = shift, True

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        return (logits + self.offsets).where(self.known, -torch.inf)


def rotations(images: Tensor) -> list[Tensor]:
    """The images turned by 90, 180 and 270 degrees, or only by 180 if they are not square."""
    return [images.rot90(turns, (2, 3)) for turns in ((1, 2, 3) if images.shape[2] == images.shape[3] else (2,))]
