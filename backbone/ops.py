"""The operations that backbones are made of, in plain PyTorch, and the switch that hands them to faster kernels.

Nothing of the project is imported here, so this file can be copied into Mammoth along with the ResNets.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Segments = Sequence[int] | None
"""Sizes of consecutive parts of a batch that stand for separate passes, in order. None is one pass."""


class Selection(NamedTuple):
    """An activation as a kernel sees it: which of a pixel's channels stay."""

    k: int | None  # the k largest values stay, ties included; None sets no limit
    relu: bool  # negative values never stay


class Kernels(Protocol):
    """Faster forms of the operations below. Each declines a call by returning None, which is the default."""

    name: str

    def convolve(self, x: Tensor, conv: nn.Conv2d) -> Tensor | None:
        """`conv(x)`."""
        return None

    def normalise(
        self, x: Tensor, norm: nn.BatchNorm2d, segments: Segments, residual: Tensor | None, selection: Selection
    ) -> Tensor | None:
        """`norm` on each segment of `x`, plus `residual`, then `selection`."""
        return None

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        """`k_winners(x, k, relu)`."""
        return None

    def integer_linear(self, layer: nn.Linear) -> Callable[[Tensor], Tensor] | None:
        """`integer_linear(layer)`."""
        return None


@dataclasses.dataclass(frozen=True)
class Execution:
    """How backbones run. None of it changes the mathematics, but for rounding."""

    kernels: Kernels | None = None  # None is the plain path, the only one that can be differentiated twice
    precision: str = "fp32"  # "bf16" lets the trunk compute in bfloat16
    shared_pass: bool = True  # `passes` sends its batches through the convolutions together


_execution = Execution()


@contextlib.contextmanager
def execution(**changes: Any) -> Iterator[Execution]:
    """Change fields of `Execution` for every net in this process; those left out keep their present value."""
    global _execution
    outer = _execution
    _execution = dataclasses.replace(outer, **changes)
    try:
        yield _execution
    finally:
        _execution = outer


def autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    """The context for a backbone's trunk on the input `x`: bfloat16 if `execution` asks for it."""
    if _execution.precision != "bf16" or not torch.amp.is_autocast_available(x.device.type):
        return contextlib.nullcontext()
    # Cached casts would outlive a change of the weights, and cannot be captured in a CUDA graph.
    return torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)


def passes(net: nn.Module, *batches: Tensor, returnt: str = "out") -> list[Any]:
    """`[net(batch, returnt=returnt) for batch in batches]`, in one call if the net takes `segments`.

    The results then share one graph: add their losses, and call `backward` once.
    """
    sizes = [len(batch) for batch in batches]
    alike = len({(batch.shape[1:], batch.dtype) for batch in batches}) == 1
    if not (_execution.shared_pass and len(batches) > 1 and alike and all(sizes) and _takes_segments(net)):
        return [net(batch, returnt=returnt) for batch in batches]
    return _split(net(torch.cat(batches), returnt=returnt, segments=sizes), sizes)


def _split(result: Any, sizes: list[int]) -> list[Any]:
    if isinstance(result, Tensor):
        return list(result.split(sizes))
    return [type(result)(parts) for parts in zip(*(_split(item, sizes) for item in result), strict=True)]


def _takes_segments(module: nn.Module) -> bool:
    return "forward" not in vars(module) and _has_segments_parameter(type(module).forward)


@functools.cache
def _has_segments_parameter(forward: Callable[..., Any]) -> bool:
    return "segments" in inspect.signature(forward).parameters


def by_segment(module: nn.Module, x: Tensor, segments: Segments) -> Tensor:
    """`module` applied to each segment of `x` in turn."""
    if segments is None:
        return module(x)
    if _takes_segments(module):
        return module(x, segments=segments)
    return torch.cat([module(part) for part in x.split(list(segments))])


def k_winners(x: Tensor, k: int, relu: bool = True) -> Tensor:
    """Zero what lies below the k-th largest value along dimension 1, or below 0 if `relu`.

    Ties stay. So does NaN, which takes no other value's place.
    """
    if (kernels := _execution.kernels) and (out := kernels.k_winners(x, k, relu)) is not None:
        return out
    values = x.detach().movedim(1, -1)
    if relu and x.device.type == "cpu":
        # Count first: where fewer than k values are positive, the threshold is 0 and needs no selection.
        crowded = (values > 0).sum(-1, dtype=torch.int32) >= k
        threshold = values.new_zeros(crowded.shape)
        threshold[crowded] = _kth_largest(values[crowded], k)
    else:
        threshold = _kth_largest(values, k).clamp(min=0) if relu else _kth_largest(values, k)
    return torch.where(x < threshold.unsqueeze(1), 0, x)


def _kth_largest(values: Tensor, k: int) -> Tensor:
    """Along the last dimension, approached from the nearer end. NaN is the lowest."""
    values = values.nan_to_num(-torch.inf, torch.inf, -torch.inf)
    rank_from_below = values.shape[-1] - k + 1
    if k <= rank_from_below:
        return values.topk(k, sorted=False).values.amin(-1)
    return values.topk(rank_from_below, largest=False, sorted=False).values.amax(-1)


def integer_linear(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
    """`layer` with its present weights, for passes without gradients. It rounds them and its input to int16."""
    if (kernels := _execution.kernels) and (compiled := kernels.integer_linear(layer)):
        return compiled
    weight = rounded_rows(layer.weight.detach())
    return lambda x: F.linear(rounded_rows(x), weight, layer.bias)


def rounded_rows(x: Tensor) -> Tensor:
    """Each row as 16-bit multiples of a step of its own.

    A row of integers is shorter than 2^15.5, so by the Cauchy-Schwarz inequality the product of two fits in 32 bits.
    """
    peak = x.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    room = 46300 - x.shape[-1] ** 0.5 / 2  # rounding may lengthen the row
    step = peak * ((x / peak).norm(dim=-1, keepdim=True) / room).clamp(min=1 / 32767)
    return (x / step).round() * step


class Activation(nn.Module):
    """The base of a block's activations, by which they can be found."""


class ReLU(Activation):
    """max(x, 0)."""

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class KWinners(Activation):
    """k-winners-take-all: the largest `share` of each pixel's channels stay, or of each image if not `local`."""

    def __init__(self, share: float, relu: bool = True, local: bool = True) -> None:
        super().__init__()
        self.share, self.relu, self.local = share, relu, local

    def k(self, rivals: int) -> int:
        """How many of that many values win."""
        if (k := round(rivals * self.share)) < 1:
            raise ValueError(f"--kw {self.share} leaves no winner among {rivals} units: raise --kw or --num_filters")
        return k

    def forward(self, x: Tensor) -> Tensor:
        if self.local:
            return k_winners(x, self.k(x.shape[1]), self.relu)
        pixels = x.movedim(1, -1)
        rows = pixels.flatten(1)
        return k_winners(rows, self.k(rows.shape[1]), self.relu).view_as(pixels).movedim(-1, 1)

    def extra_repr(self) -> str:
        return f"share={self.share}, relu={self.relu}, local={self.local}"


def conv_norm(
    x: Tensor,
    conv: nn.Module,
    norm: nn.Module,
    segments: Segments = None,
    residual: Tensor | None = None,
    activation: nn.Module | None = None,
) -> Tensor:
    """`activation(norm(conv(x)) + residual)`, with `norm` applied to each segment in turn."""
    kernels = _execution.kernels
    out = kernels.convolve(x, conv) if kernels and type(conv) is nn.Conv2d and _unwatched(conv) else None
    x = _convolve(x, conv) if out is None else out

    if kernels and type(norm) is nn.BatchNorm2d and _unwatched(norm):
        selection = _selection(activation, x.shape[1])
        out = kernels.normalise(x, norm, segments, residual, selection or Selection(None, False))
        if out is not None:
            return out if selection or activation is None else activation(out)
    x = by_segment(norm, x, segments)
    if residual is not None:
        x = x + residual
    return x if activation is None else activation(x)


def _convolve(x: Tensor, conv: nn.Module) -> Tensor:
    with safe_convolutions() if x.is_cpu and x.shape[1] % 16 else contextlib.nullcontext():
        return conv(x)


@contextlib.contextmanager
def safe_convolutions() -> Iterator[None]:
    """Take every `Conv2d` around a fault in oneDNN.

    On a CPU, the backward pass of a narrow, strided 1×1 convolution of channels-last maps corrupts memory.
    """
    usual = nn.Conv2d._conv_forward

    def convolve(conv: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        pointwise = (conv.kernel_size, conv.padding, conv.groups) == ((1, 1), (0, 0), 1)
        if pointwise and conv.stride != (1, 1) and x.is_cpu and conv.in_channels % 16:
            return F.conv2d(x[..., :: conv.stride[0], :: conv.stride[1]], weight, bias)
        return usual(conv, x, weight, bias)

    nn.Conv2d._conv_forward = convolve  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        nn.Conv2d._conv_forward = usual  # type: ignore[method-assign]


def _selection(activation: nn.Module | None, channels: int) -> Selection | None:
    """What a kernel must do in place of `activation`, or None if the module itself has to run."""
    if type(activation) is ReLU and _unwatched(activation):
        return Selection(None, True)
    if type(activation) is KWinners and activation.local and _unwatched(activation):
        return Selection(activation.k(channels), activation.relu)
    return None


def _unwatched(module: nn.Module) -> bool:
    """Whether nobody would notice if a kernel ran in place of a call to `module`."""
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not (hooked or "forward" in vars(module) or nn.modules.module._has_any_global_hook())
