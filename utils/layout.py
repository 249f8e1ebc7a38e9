"""How a run's images and weights lie in memory: channels-last, which is faster, or as PyTorch does by default."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_channels_last = True


def is_channels_last() -> bool:
    return _channels_last


def memory_format() -> torch.memory_format:
    """For the weights of a new net."""
    return torch.channels_last if _channels_last else torch.contiguous_format


def laid_out(images: Tensor) -> Tensor:
    """A batch on its way to a method: as it is, or contiguous inside `contiguous_layout`."""
    return images if _channels_last else _contiguous(images)


@contextmanager
def contiguous_layout() -> Iterator[None]:
    """Inside, batches and new nets are contiguous, and so are their feature maps and gradients: `view` works on all."""
    global _channels_last
    outer, _channels_last = _channels_last, False
    try:
        yield
    finally:
        _channels_last = outer


def lay_out_in_place(values: Iterable[Any]) -> None:
    """`laid_out` for the 4-D tensors among `values`, and their gradients. Aliases of one tensor stay aliases."""
    if _channels_last:
        return
    tensors = [value for value in values if isinstance(value, Tensor) and value.dim() == 4]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    places = [(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]
    copies = {place: _contiguous(tensor.data) for place, tensor in zip(places, tensors, strict=True)}
    for place, tensor in zip(places, tensors, strict=True):
        tensor.data = copies[place]


def rows_at(store: Any, index: Any) -> Tensor:
    """`store[index]`. On a CPU, `index_select` copies whole rows, which is many times faster."""
    if not all(type(x) is Tensor and x.is_cpu for x in (store, index)) or (index.dtype, index.ndim) != (torch.long, 1):
        return store[index]
    try:
        if store.is_contiguous():
            return store.index_select(0, index)
        return store.movedim(1, -1).index_select(0, index).movedim(-1, 1)
    except (IndexError, RuntimeError):  # it takes no negative index
        return store[index]


def _contiguous(x: Tensor) -> Tensor:
    """Not `contiguous()`: that leaves one-channel images with strides from which a convolution infers channels-last."""
    return x.contiguous().view(-1).view(x.shape)
