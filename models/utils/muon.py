"""Muon (Jordan et al., 2024): momentum whose matrix is orthogonalised before it is applied.

`torch.optim.Muon` cannot serve: it refuses convolutions and vectors, and always computes in bfloat16.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from backbone.inference import suits_onednn

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 3
ONEDNN_ROWS = 256  # a smaller matrix gains too little from a call of its own


class Muon(torch.optim.SGD):
    """Muon for the hidden layers' weights of `net`, and SGD with `options` for the other parameters.

    The scale of a convolution that feeds a BatchNorm in train mode has no effect on the net. Its weight is set to the
    norm √(output channels) before each step, as in Jordan's airbench, which fixes the step's relative size.
    """

    def __init__(
        self, params: Iterable[Any], net: nn.Module, muon_lr: float, muon_momentum: float, **options: Any
    ) -> None:
        super().__init__(params, **options)
        hidden = hidden_weights(net)
        taken = [p for group in self.param_groups for p in group["params"] if p in hidden]
        for group in self.param_groups:
            group["params"] = [p for p in group["params"] if p not in hidden]
        plain_step = {"lr": muon_lr, "momentum": 0, "nesterov": False, "weight_decay": 0}
        for rescaled in (True, False):
            if weights := [p for p in taken if hidden[p] == rescaled]:
                self.add_param_group(
                    plain_step | {"params": weights, "muon_momentum": muon_momentum, "rescaled": rescaled}
                )

    def step(self, closure: Any = None) -> Any:
        """SGD's step, with Muon's direction in place of the gradient of each hidden weight."""
        loss = closure() if closure else None
        gradients: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            if "muon_momentum" in group and (taken := {p: p.grad for p in group["params"] if p.grad is not None}):
                gradients |= taken
                self._redirect(list(taken), list(taken.values()), group["muon_momentum"], group["rescaled"])
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _redirect(self, weights: list[Tensor], gradients: list[Tensor], momentum: float, rescaled: bool) -> None:
        for weight in weights:
            if "velocity" not in self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_mul_(velocities, momentum)
        torch._foreach_add_(velocities, gradients)
        updates = torch._foreach_add(gradients, velocities, alpha=momentum)  # Nesterov's

        by_shape = defaultdict(list)
        for weight, update in zip(weights, updates, strict=True):
            by_shape[weight.shape].append((weight, update.movedim(1, -1)))  # contiguous, if channels-last
        for pairs in by_shape.values():
            stacked = torch.stack([update for _, update in pairs])
            for (weight, _), direction in zip(pairs, orthogonalise(stacked.flatten(2)), strict=True):
                weight.grad = direction.reshape(stacked.shape[1:]).movedim(-1, 1)
        if rescaled:
            norms = torch._foreach_div(torch._foreach_norm(weights), [len(weight) ** 0.5 for weight in weights])
            torch._foreach_clamp_min_(norms, 1e-7)
            torch._foreach_div_(weights, norms)


def hidden_weights(net: nn.Module) -> dict[Tensor, bool]:
    """The weights of convolutions and linear layers before the head, and whether the next layer is a live BatchNorm."""
    layers = [layer for layer in net.modules() if hasattr(layer, "weight")]
    head = set(getattr(net, "classifier", layers[-1]).modules())
    return {
        layer.weight: isinstance(after, nn.BatchNorm2d) and after.training
        for layer, after in pairwise([*layers, nn.Identity()])
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer not in head
    }


@contextmanager
def _tf32_products() -> Iterator[None]:
    """On a GPU, float32 matrices are multiplied in TF32, as convolutions are. Muon's author uses bfloat16."""
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


@_tf32_products()
def orthogonalise(matrices: Tensor) -> Tensor:
    """For each of a stack: Z ← Z/‖Z‖, then three times Z ← (a + bA + cA²)Z with A = ZZᵀ, which nears singular values 1.

    The iteration runs on the small square A, and Z is multiplied once, at the end.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    z = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    gram, product = _times(z, z.mT), None
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else _times(factor, product)
        if remaining:
            gram = _times(_times(factor, gram), factor)
    assert product is not None
    return _times(product, z)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two stacks. On AMD's Zen 5, oneDNN's product is over twice as fast as `@`."""
    if left.shape[1] < ONEDNN_ROWS or left.requires_grad or not suits_onednn(left):
        return left @ right
    linear = torch.ops.mkldnn._linear_pointwise
    return torch.stack([linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)])
