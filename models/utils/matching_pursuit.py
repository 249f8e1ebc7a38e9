"""Choosing a few weighted vectors whose sum is close to that of all. Only their inner products are needed."""

from collections.abc import Callable

import torch
from torch import Tensor

RIDGE = 0.5
MAX_PICKS_PER_PLACE = 10  # dropped vectors can be picked again, so the pursuit might go round in a circle


def matching_pursuit(gram: Tensor, budget: int) -> tuple[list[int], Tensor]:
    """Non-negative orthogonal matching pursuit: at most `budget` indices, and their positive weights."""
    target = gram.sum(1)  # each vector's product with the sum of all
    chosen: list[int] = []
    weights = gram.new_zeros(0)
    for _ in range(MAX_PICKS_PER_PLACE * budget):
        pick = int((target - gram[:, chosen] @ weights).argmax())
        if len(chosen) == budget or pick in chosen:
            break
        kept, kept_weights = _positive_fit(gram, target, [*chosen, pick])
        if pick not in kept:
            break
        chosen, weights = kept, kept_weights
    return chosen, weights


def _positive_fit(gram: Tensor, target: Tensor, chosen: list[int]) -> tuple[list[int], Tensor]:
    """Ridge regression on the chosen vectors. While a weight is not positive, the lowest one's vector is dropped."""
    while True:
        ridge = RIDGE * torch.eye(len(chosen), dtype=gram.dtype, device=gram.device)
        weights = torch.linalg.solve(gram[chosen][:, chosen] + ridge, target[chosen])
        if (weights > 0).all():
            return chosen, weights
        chosen.pop(int(weights.argmin()))


def select_by_class(gram_of: Callable[[Tensor], Tensor], labels: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """`budget` rows, or all if there are fewer, and their weights. `gram_of` gives the products of some rows' vectors.

    Each class has a share of the budget by its size. At random, a gap is filled with weight 1, or an excess is cut.
    """
    weights = torch.zeros(len(labels), dtype=torch.float64)
    for label in labels.unique():
        rows = (labels == label).nonzero().flatten()
        chosen, found = matching_pursuit(gram_of(rows), max(1, round(budget * len(rows) / len(labels))))
        weights[rows[chosen]] = found
    order = torch.randperm(len(labels))
    rows = torch.cat([order[weights[order] > 0], order[weights[order] == 0]])[:budget]
    return rows, weights.where(weights > 0, 1)[rows]
