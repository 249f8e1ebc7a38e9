"""Choosing a few weighted vectors whose sum is close to that of all. Only their inner products are needed."""

from collections.abc import Callable

import torch
from torch import Tensor

RIDGE = 0.5
MAX_PICKS_PER_PLACE = 10  # dropped vectors can be picked again, so the pursuit might go round in a circle


def matching_pursuit(gram: Tensor, budget: int) -> tuple[list[int], Tensor]:
    """Non-negative orthogonal matching pursuit: at most `budget` indices, and their positive weights."""
    target = gram.sum(1)  # each vector's product with the sum of all
    first = int(target.argmax())
    if not budget or target[first] <= 0:
        return [], gram.new_zeros(0)
    chosen, weights = [first], target[[first]] / gram[first, first]  # the first pick has no ridge term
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

    Each class has a quota by its size. Random rows of the class, with weight 1, fill what the pursuit leaves of it.
    As the quotas are rounded, their sum can miss the budget: random rows are then added, or removed.
    """
    weights = torch.ones(len(labels), dtype=torch.float64)
    selected = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique():
        rows = (labels == label).nonzero().flatten()
        quota = max(1, round(budget * len(rows) / len(labels)))
        chosen, found = matching_pursuit(gram_of(rows), quota)
        weights[rows[chosen]], selected[rows[chosen]] = found, True
        selected[rows[_selected_first(selected[rows])[:quota]]] = True
    rows = _selected_first(selected)[:budget]
    return rows, weights[rows]


def _selected_first(selected: Tensor) -> Tensor:
    """The selected rows in a random order, and then the others in a random order."""
    order = torch.randperm(len(selected))
    return torch.cat([order[selected[order]], order[~selected[order]]])
