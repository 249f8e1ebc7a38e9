"""Class means and the pooled covariance of features, gathered batch by batch in float64."""

import torch
from torch import Tensor, nn


class ClassStatistics(nn.Module):
    """The result is that of all features at once, whatever the batches and their order.

    A class that has not been seen has the count 0 and the mean 0. With `covariance=False`, only these two are kept.
    """

    counts: Tensor  # (classes,)
    means: Tensor  # (classes, dimensions)
    scatter: Tensor | None  # the sum of (φ − μ_y)(φ − μ_y)ᵀ over all features φ, with y the class of φ

    def __init__(
        self, classes: int, dimensions: int, device: torch.device | str = "cpu", covariance: bool = True
    ) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(classes, dtype=torch.float64, device=device))
        self.register_buffer("means", self.counts.new_zeros(classes, dimensions))
        self.register_buffer("scatter", self.counts.new_zeros(dimensions, dimensions) if covariance else None)

    @property
    def seen(self) -> Tensor:
        """For each class, whether it has a feature."""
        return self.counts > 0

    @torch.no_grad()
    def add(self, features: Tensor, labels: Tensor) -> None:
        """Merge a batch in (Chan, Golub and LeVeque, 1979). Shapes are fixed, and nothing is read back to the host."""
        features, labels = features.to(self.means), labels.to(self.means.device)
        members = (labels[:, None] == torch.arange(len(self.counts), device=labels.device)).to(features)
        counts = members.sum(0)
        means = members.T @ features / counts.clamp(min=1)[:, None]
        shifts, shares = means - self.means, counts / (self.counts + counts).clamp(min=1)
        if self.scatter is not None:
            centred = features - means[labels]
            self.scatter.addmm_(centred.T, centred).addmm_(shifts.T * (self.counts * shares), shifts)
        self.means += shares[:, None] * shifts
        self.counts += counts

    def covariance(self) -> Tensor:
        """The pooled covariance within classes: `scatter`, divided by the number of features."""
        assert self.scatter is not None, "these statistics were made with covariance=False"
        return self.scatter / self.counts.sum().clamp(min=1)

    def discriminant(self, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias of LDA with equal priors, for `F.linear`: class c scores φᵀΣ⁻¹μ_c − ½μ_cᵀΣ⁻¹μ_c.

        Σ may be singular. A class that has not been seen scores 0, so mask it with `seen`.
        """
        weight = self.means @ torch.linalg.pinv(covariance, hermitian=True)
        return weight, -(weight * self.means).sum(1) / 2
