"""A fixed linear layer that multiplies in 16-bit integers. integers.cpp says how."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbone.kernels.eligibility import ON_CPU
from backbone.kernels.library import POOL, Library

WIDEST_PANEL = 32  # the panels of every processor divide it


class IntegerLinear:
    """`layer`, with the float32 weights that it has now. It gives no gradients."""

    def __init__(self, layer: nn.Linear, library: Library) -> None:
        self.layer, self.library = layer, library
        self.columns, self.depth = layer.weight.shape
        width = self.columns + -self.columns % WIDEST_PANEL
        self.panels = torch.zeros(width, self.depth + self.depth % 2, dtype=torch.int16, device="cpu")
        self.steps, self.bias = layer.weight.new_zeros(2, width)
        if layer.bias is not None:
            self.bias[: self.columns] = layer.bias.detach()
        library.call("round_weights", layer.weight.contiguous(), self.panels, self.steps, self.columns, self.depth)

    def __call__(self, x: Tensor) -> Tensor:
        if not (ON_CPU.is_ordinary(x, (torch.float32,)) and x.shape[-1:] == (self.depth,)):
            return F.linear(x, self.layer.weight, self.layer.bias)
        rows = x.reshape(-1, self.depth).contiguous()
        out = POOL.maps((len(rows), self.columns), torch.float32)
        self.library.call("integer_linear", rows, self.panels, self.steps, self.bias, out, *out.shape, self.depth)
        return out.view(*x.shape[:-1], self.columns)
