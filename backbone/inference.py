"""Savings for a long pass without gradients, during which no weight changes. They alter only the rounding."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.ops import integer_linear

ROWS = 1024  # the number of input rows that oneDNN lays the weights out for; any other number works too


@contextmanager
def streamlined(body: nn.Module) -> Iterator[None]:
    """Let `body` skip work that is the same for every batch, or that its output does not depend on."""
    with _replacing_linear(body, lambda layer: _PackedLinear(layer) if suits_onednn(layer.weight) else None) as undo:
        if (norm := _norm_before_last_mlp(body)) is not None:
            # The MLP treats each token alone. Its one result is added to all tokens, of which only the first is read.
            undo.enter_context(norm.register_forward_hook(lambda _layer, _inputs, tokens: tokens[:, :1]))
        yield


def in_integers(body: nn.Module) -> ExitStack:
    """A context in which the linear layers of `body` multiply in 16-bit integers. Enter it before `streamlined`."""
    return _replacing_linear(body, integer_linear)


def _replacing_linear(body: nn.Module, make: Callable[[nn.Linear], Callable[[Tensor], Tensor] | None]) -> ExitStack:
    with ExitStack() as undo:
        for layer in body.modules():
            if type(layer) is nn.Linear and "forward" not in vars(layer) and (forward := make(layer)):
                layer.forward = forward  # type: ignore[method-assign, assignment]
                undo.callback(delattr, layer, "forward")
        return undo.pop_all()


class _PackedLinear:
    """A linear layer whose weights are cast and laid out for oneDNN once, and not at every call."""

    def __init__(self, layer: nn.Linear) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        self.packed = functools.cache(self.pack)

    def pack(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().to(dtype), ROWS)
        return weight, None if self.bias is None else self.bias.detach().to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return F.linear(x, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(x.to(dtype), *self.packed(dtype), "none", [], "")


def suits_onednn(weight: Tensor) -> bool:
    """Where AVX2 is the widest instruction set, PyTorch's usual product is the faster one."""
    gains = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() != "AVX2"
    return gains and weight.is_cpu and weight.dtype == torch.float32


def _norm_before_last_mlp(body: Any) -> nn.Module | None:
    """Of timm's plain vision transformer, if its features are the class token."""
    if not _is_timms(body, "VisionTransformer") or body.global_pool != "token" or not len(blocks := body.blocks):
        return None
    return blocks[-1].norm2 if _is_timms(blocks[-1], "Block") and _is_timms(blocks[-1].mlp, "Mlp") else None


def _is_timms(module: nn.Module, name: str) -> bool:
    return type(module).__module__.startswith("timm.") and type(module).__name__ == name
