"""Which calls a device's kernels can take. All others are left to PyTorch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from backbone.ops import Selection

MAP_TYPES = (torch.float32, torch.bfloat16)


@dataclasses.dataclass(frozen=True)
class Eligibility:
    device_type: str

    def is_ordinary(self, x: Any, dtypes: tuple[torch.dtype, ...] = MAP_TYPES) -> bool:
        """Whether `x` is values on the device, and no tracer or `torch.func` transform must see what happens to it."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
            return False
        if forward_ad._current_level >= 0:
            return False
        is_dense = type(x) in (Tensor, nn.Parameter) and x.device.type == self.device_type and x.layout == torch.strided
        return is_dense and x.dtype in dtypes and x.numel() > 0

    def are_maps(self, x: Tensor, dtypes: tuple[torch.dtype, ...] = MAP_TYPES) -> bool:
        return self.is_ordinary(x, dtypes) and x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last)

    def can_fuse(
        self, x: Tensor, norm: nn.BatchNorm2d, sizes: Sequence[int], residual: Tensor | None, selection: Selection
    ) -> bool:
        """Whether BatchNorm on segments of these sizes, the sum and the activation are of the usual kind."""
        if not (self.are_maps(x) and self._is_standard(norm, x.shape[1])):
            return False
        if residual is not None and not (self.is_ordinary(residual, (x.dtype,)) and residual.shape == x.shape):
            return False
        if sum(sizes) != len(x) or min(sizes) * x.shape[2] * x.shape[3] < (2 if norm.training else 1):
            return False
        return selection.k is None or 1 <= selection.k <= x.shape[1]

    def _is_standard(self, norm: nn.BatchNorm2d, channels: int) -> bool:
        """Whether `norm` is affine and keeps running statistics with a momentum, all in float32."""
        state: tuple[Any, ...] = norm.weight, norm.bias, norm.running_mean, norm.running_var
        fit = (self.is_ordinary(t, (torch.float32,)) and t.shape == (channels,) and t.is_contiguous() for t in state)
        return all(fit) and norm.track_running_stats and norm.momentum is not None


ON_CPU = Eligibility("cpu")
