"""A forward pass that leaves no trace in the net."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call


def side_pass(net: nn.Module, inputs: Tensor, weights: Mapping[str, Tensor] | None = None, **options: Any) -> Tensor:
    """`net(inputs, **options)`, in which BatchNorm uses the batch's statistics but does not update its running ones.

    `weights` take the place of the net's parameters of the same names.
    """
    layers = [(prefix, layer) for prefix, layer in net.named_modules() if layer.training]  # frozen ones cannot change
    statistics = {
        name: values.clone() for prefix, layer in layers for name, values in layer.named_buffers(prefix, False)
    }
    return functional_call(net, {**statistics, **(weights or {})}, (inputs,), options)
