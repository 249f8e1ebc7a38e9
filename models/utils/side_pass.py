"""A forward pass that leaves no trace in the net."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call


def side_pass(net: nn.Module, inputs: Tensor, weights: Mapping[str, Tensor] | None = None, **options: Any) -> Tensor:
    """`net(inputs, **options)`, in which BatchNorm uses the batch's statistics but does not update its running ones.

    `weights` take the place of the net's parameters of the same names.
    """
    statistics = {name: values.clone() for name, values in net.named_buffers()}
    return functional_call(net, {**statistics, **(weights or {})}, (inputs,), options)
