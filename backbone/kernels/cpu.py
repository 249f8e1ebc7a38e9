"""The compiled CPU kernels, for the calls that they take."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn

from backbone.kernels.convolution import GEOMETRIES, Convolution, saves_work
from backbone.kernels.eligibility import MAP_TYPES, ON_CPU
from backbone.kernels.integers import IntegerLinear
from backbone.kernels.library import Library, channels_last
from backbone.kernels.normalisation import Normalisation, Winners
from backbone.ops import Kernels, Segments, Selection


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
            and ON_CPU.are_maps(x, MAP_TYPES if autocast else (torch.float32,))
            and ON_CPU.is_ordinary(weight, (torch.float32,))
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
        sizes = [len(x)] if segments is None else list(segments)
        if not (self.fused_norm and ON_CPU.can_fuse(x, norm, sizes, residual, selection)):
            return None
        if norm.training and norm.num_batches_tracked is not None:
            norm.num_batches_tracked.add_(len(sizes))
        residual = None if residual is None else channels_last(residual)
        sizes = sizes if norm.training else [len(x)]
        return Normalisation.apply(x, residual, norm.weight, norm.bias, norm, sizes, selection, self.library)

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        are_rows = ON_CPU.is_ordinary(x) and x.dim() == 2 and x.is_contiguous()
        if not (self.fused_norm and (are_rows or ON_CPU.are_maps(x)) and 1 <= k <= x.shape[1]):
            return None
        return Winners.apply(x, k, relu, self.library)

    def integer_linear(self, layer: nn.Linear) -> Callable[[Tensor], Tensor] | None:
        """Without AVX2 the integers would be slower than PyTorch's floats."""
        suits = ON_CPU.is_ordinary(layer.weight, (torch.float32,)) and torch.cpu._is_avx2_supported()
        return IntegerLinear(layer, self.library) if suits else None


def _takes_autocast() -> bool:
    """AMX multiplies bfloat16 many times faster than float32, which is more than Winograd saves."""
    return torch.get_autocast_dtype("cpu") == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
