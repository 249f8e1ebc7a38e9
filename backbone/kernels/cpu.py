"""Decides which calls the compiled CPU kernels take. All others are left to PyTorch."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from backbone.kernels.convolution import GEOMETRIES, Convolution, saves_work
from backbone.kernels.library import Library, channels_last
from backbone.kernels.normalisation import Normalisation, Winners
from backbone.ops import Kernels, Segments, Selection

MAP_TYPES = (torch.float32, torch.bfloat16)


@dataclasses.dataclass
class CpuKernels(Kernels):
    """Winograd convolutions if `winograd`; one kernel for BatchNorm, the sum and the activation if `fused_norm`."""

    library: Library
    winograd: bool = True
    fused_norm: bool = True

    def __post_init__(self) -> None:
        self.name = "+".join(["cpu", *["winograd"] * self.winograd, *["fused_norm"] * self.fused_norm])

    def convolve(self, x: Tensor, conv: nn.Conv2d) -> Tensor | None:
        weight, autocast = conv.weight, torch.is_autocast_enabled("cpu")
        if not (
            self.winograd
            and (not autocast or _takes_autocast())
            and _are_maps(x, MAP_TYPES if autocast else (torch.float32,))
            and _is_ordinary(weight, (torch.float32,))
            and weight.shape[1:] == (x.shape[1], *conv.kernel_size)
            and (conv.kernel_size, conv.stride, conv.padding) in GEOMETRIES
            and (conv.bias is None, conv.dilation, conv.groups, conv.padding_mode) == (True, (1, 1), 1, "zeros")
            and saves_work(x, conv)
        ):
            return None
        return Convolution.apply(x.bfloat16() if autocast else x, weight, conv.stride[0], self.library)

    def normalise(
        self, x: Tensor, norm: nn.BatchNorm2d, segments: Segments, residual: Tensor | None, selection: Selection
    ) -> Tensor | None:
        if not (self.fused_norm and _are_maps(x, MAP_TYPES) and _is_standard(norm, x.shape[1])):
            return None
        if residual is not None and not (_is_ordinary(residual, (x.dtype,)) and residual.shape == x.shape):
            return None
        sizes = [len(x)] if segments is None else list(segments)
        if sum(sizes) != len(x) or min(sizes) * x.shape[2] * x.shape[3] < (2 if norm.training else 1):
            return None
        if selection.k is not None and not 1 <= selection.k <= x.shape[1]:
            return None
        if norm.training and norm.num_batches_tracked is not None:
            norm.num_batches_tracked.add_(len(sizes))
        residual = None if residual is None else channels_last(residual)
        sizes = sizes if norm.training else [len(x)]
        return Normalisation.apply(x, residual, norm.weight, norm.bias, norm, sizes, selection, self.library)

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        are_rows = _is_ordinary(x, MAP_TYPES) and x.dim() == 2 and x.is_contiguous()
        if not (self.fused_norm and (are_rows or _are_maps(x, MAP_TYPES)) and 1 <= k <= x.shape[1]):
            return None
        return Winners.apply(x, k, relu, self.library)


def _takes_autocast() -> bool:
    """AMX multiplies bfloat16 many times faster than float32, which is more than Winograd saves."""
    return torch.get_autocast_dtype("cpu") == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()


def _is_ordinary(x: Any, dtypes: tuple[torch.dtype, ...]) -> bool:
    """Whether `x` is values in main memory, and no tracer or `torch.func` transform needs to see what happens to it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    is_dense = type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.layout == torch.strided
    return is_dense and x.dtype in dtypes and x.numel() > 0


def _are_maps(x: Tensor, dtypes: tuple[torch.dtype, ...]) -> bool:
    return _is_ordinary(x, dtypes) and x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last)


def _is_standard(norm: nn.BatchNorm2d, channels: int) -> bool:
    """Whether `norm` is affine and keeps running statistics with a momentum, all in float32."""
    state: tuple[Any, ...] = norm.weight, norm.bias, norm.running_mean, norm.running_var
    fits = all(_is_ordinary(t, (torch.float32,)) and t.shape == (channels,) and t.is_contiguous() for t in state)
    return fits and norm.track_running_stats and norm.momentum is not None
