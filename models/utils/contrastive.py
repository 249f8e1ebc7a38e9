"""Losses on the similarities within a batch. They have fixed shapes and read nothing back to the host."""

import torch
from torch import Tensor


def same_class(labels: Tensor) -> Tensor:
    """(N, N): whether two samples share their label."""
    return labels[:, None] == labels


def _diagonal(scores: Tensor) -> Tensor:
    return torch.eye(len(scores), dtype=torch.bool, device=scores.device)


def log_softmax_over_others(scores: Tensor) -> Tensor:
    """Each row's log-softmax without its diagonal entry, which comes back as 0."""
    diagonal = _diagonal(scores)
    return scores.masked_fill(diagonal, -torch.inf).log_softmax(1).masked_fill(diagonal, 0)


def attraction(log_probabilities: Tensor, positives: Tensor) -> Tensor:
    """For each row, the mean of −log p over its positives."""
    return -(log_probabilities * positives).sum(1) / positives.sum(1)


def supervised_contrastive(scores: Tensor, labels: Tensor) -> Tensor:
    """SupCon's term for each anchor, from cosines over a temperature. Each label occurs at least twice."""
    return attraction(log_softmax_over_others(scores), same_class(labels) & ~_diagonal(scores))


def relation_distillation(scores: Tensor, old_scores: Tensor) -> Tensor:
    """The mean cross-entropy between a sample's old and new softmax over its similarities to the others."""
    return -(log_softmax_over_others(old_scores).exp() * log_softmax_over_others(scores)).sum(1).mean()


def multi_similarity(directions: Tensor, labels: Tensor) -> Tensor:
    """The multi-similarity loss of unit vectors, without mining: scales 2 and 10 about the cosine 0.5."""
    margins, same = directions @ directions.T - 0.5, same_class(labels)
    pull = ((-2 * margins).exp() * (same & ~_diagonal(margins))).sum(1).log1p() / 2
    push = ((10 * margins).exp() * ~same).sum(1).log1p() / 10
    return (pull + push).mean()
