"""RanPAC (McDonnell et al., NeurIPS 2023): ridge regression on a wide random projection of frozen features."""

from argparse import ArgumentParser
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from models.utils.frozen_features import FrozenFeatureModel
from utils.flag_types import whole

RIDGES = [10.0**power for power in range(-8, 9)]
FITTED_SHARE = 0.8  # of a task, in the search for λ


class Ranpac(FrozenFeatureModel):
    """RanPAC, without its adapter for the first task (McDonnell et al., NeurIPS 2023).

    Cost: one pass over each image, without gradient. It keeps the features until they outnumber `--rp_size`, and from
    then on their Gram matrix: 800 MB at the default size.

    Verified: against a literal formula, and beside its published accuracy on Split CIFAR-100 (docs/pretrained.md).

    Choices:
    - The net stays frozen. Mammoth's `ranpac` first trains an adapter, and so reaches a higher accuracy.
    - Sums and solutions are in float64. In the authors' float32, the small values of λ are lost to rounding.
    """

    NAME = "ranpac"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = FrozenFeatureModel.get_parser(parser).add_argument
        add("--rp_size", type=whole(0, 30_000), default=10_000, help="random features; 0 is plain ridge regression")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        dimensions = self.net.feature_dim
        self.projection = torch.randn(dimensions, self.args.rp_size, device="cpu").to(self.device)  # R
        self.weight = torch.zeros(self.num_classes, self.args.rp_size or dimensions, dtype=torch.float64).to(
            self.device
        )
        self.sums = torch.zeros_like(self.weight)  # Qᵀ
        self.gram: Tensor | None = None  # G
        self.earlier: list[tuple[Tensor, Tensor]] = []  # features and labels, while they stand in for G
        self.ridge = 0.0  # λ

    def project(self, features: Tensor) -> Tensor:
        """h = ReLU(φR)."""
        return (features.to(self.projection) @ self.projection).relu_().double() if self.args.rp_size else features

    def one_hot(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.num_classes).double()

    def fit(self, features: Tensor, labels: Tensor) -> None:
        order = torch.randperm(len(labels)).to(self.device)
        h, y = self.project(features[order]), self.one_hot(labels[order])
        self.ridge = best_ridge(h, y)
        self.sums += y.T @ h
        if self.gram is None:
            self.earlier.append((features, labels))
            features, labels = map(torch.cat, zip(*self.earlier, strict=True))
            h = self.project(features)
            if len(h) < h.shape[1]:  # (HᵀH + λI)⁻¹HᵀY = Hᵀ(HHᵀ + λI)⁻¹Y, and the second system is smaller
                self.weight = solve(h @ h.T, self.ridge, self.one_hot(labels)).T @ h
                return
            self.gram, self.earlier = h.new_zeros(h.shape[1], h.shape[1]), []
        self.gram.addmm_(h.T, h)
        self.weight = solve(self.gram, self.ridge, self.sums.T).T

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(self.project(features), self.weight)

    def task_report(self) -> dict[str, Any]:
        return {"ridge": self.ridge}


def solve(gram: Tensor, ridge: float, targets: Tensor) -> Tensor:
    """(gram + λI)⁻¹ targets. A λ below the rounding error of `gram` is raised to it."""
    system = gram.clone()
    system.diagonal().add_(max(ridge, float(gram.trace()) * torch.finfo(gram.dtype).eps))
    return torch.cholesky_solve(targets, torch.linalg.cholesky(system))


def best_ridge(h: Tensor, y: Tensor) -> float:
    """The λ with the least squared error on the last rows, when fitted on the first. One eigenbasis serves every λ."""
    cut = int(FITTED_SHARE * len(h))
    fitted, held_out = h[:cut], h[cut:]
    if cut < h.shape[1]:
        gram, left, right = fitted @ fitted.T, held_out @ fitted.T, y[:cut]
    else:
        gram, left, right = fitted.T @ fitted, held_out, fitted.T @ y[:cut]
    values, vectors = torch.linalg.eigh(gram)
    values, left, right = values.clamp(min=0)[:, None], left @ vectors, vectors.T @ right
    return min(RIDGES, key=lambda ridge: float(F.mse_loss(left @ (right / (values + ridge)), y[cut:])))
