"""Giving a trained model room for more classes and one more task, with no code in the method for it.

The model is compared with one that was just constructed for the new sizes. A new class's row of a head is the mean of
the old rows, and its stored logit is the mean of the old logits. So stored logits stay true, and no prediction changes.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.utils.continual_model import ContinualModel
from utils.buffer import Buffer
from utils.engine.state import entries_of, reachable


@torch.no_grad()
def grow(model: ContinualModel, larger: ContinualModel) -> None:
    """Enlarge, in place, whatever `model` holds that is larger in `larger`."""
    held = reachable(model, skip=(model.dataset, model.args))
    sizes = {(model.num_classes, larger.num_classes), (model.n_tasks, larger.n_tasks)}
    classes, before = model.num_classes, [weight.detach().clone() for weight in model.net.parameters()]
    met = {id(model.dataset), id(model.args)}

    for net in (each for each in held if type(each) is type(model.net)):  # teachers and averages too
        for tensor, fresh in _enlarged(net, larger.net, sizes, met):
            _put(tensor, _padded_with_mean(tensor, fresh.shape))
    for tensor, fresh in _enlarged(model, larger, sizes, met):
        _put(tensor, _inside(fresh.detach().clone(), tensor))

    for each in held:
        if isinstance(each, Buffer) and "logits" in each.fields and each.stored_logits.shape[1] == classes:
            each.stored_logits = _padded_with_mean(each.stored_logits, (len(each.stored_logits), larger.num_classes))
        elif isinstance(each, torch.optim.Optimizer):
            for weight, state in each.state.items():
                for moment in (value for value in state.values() if getattr(value, "ndim", 0) == weight.ndim):
                    moment.data = _inside(moment.new_zeros(weight.shape), moment)
    _grow_flat_vectors(held, before, list(model.net.parameters()))


def _enlarged(old: Any, new: Any, sizes: set[tuple[int, int]], met: set[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """The tensors in `old` whose counterparts in `new` differ by `sizes`. Numbers that do are replaced on the way."""
    if id(old) in met or type(old) is not type(new):
        return
    if isinstance(old, Tensor):
        met.add(id(old))
        pairs = {pair for pair in zip(old.shape, new.shape, strict=False) if pair[0] != pair[1]}
        if old.ndim == new.ndim and pairs and pairs <= sizes:
            yield old, new
    elif isinstance(old, list | tuple) and len(old) == len(new):
        for first, second in zip(old, new, strict=True):
            yield from _enlarged(first, second, sizes, met)
    elif (own := entries_of(old)) and (others := entries_of(new)):
        met.add(id(old))
        for key in [key for key in own if key in others]:
            if type(own[key]) is int and type(others[key]) is int and (own[key], others[key]) in sizes:
                (old if isinstance(old, dict) else vars(old))[key] = others[key]
            yield from _enlarged(own[key], others[key], sizes, met)


def _grow_flat_vectors(held: list[Any], before: list[Tensor], after: list[Tensor]) -> None:
    """Values for all weights in one vector, as EWC and SI keep them. A copy of the weights stays a copy."""
    pairs = list(zip(before, after, strict=True))
    old = torch.cat([_inside(torch.zeros_like(b, dtype=torch.bool), torch.ones_like(a)).flatten() for a, b in pairs])
    flat_before, flat_after = (torch.cat([weight.flatten() for weight in weights]) for weights in (before, after))
    for vector in (each for each in held if isinstance(each, Tensor) and each.shape == flat_before.shape):
        values = flat_after.clone() if vector.equal(flat_before) else vector.new_zeros(old.shape)
        values[old] = vector
        _put(vector, values)


def _inside(outer: Tensor, inner: Tensor) -> Tensor:
    outer[tuple(map(slice, inner.shape))] = inner
    return outer


def _padded_with_mean(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    axes = [axis for axis, size in enumerate(shape) if size != values.shape[axis]]
    return (
        _inside(values.double().mean(axes, keepdim=True).to(values).expand(shape).clone(), values) if axes else values
    )


def _put(tensor: Tensor, values: Tensor) -> None:
    tensor.grad = None
    tensor.data = values
