"""FeCAM (Goswami et al., NeurIPS 2023): the nearest class mean, by each class's own Mahalanobis distance."""

from argparse import ArgumentParser
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from models.utils.class_statistics import ClassStatistics
from models.utils.frozen_features import FrozenFeatureModel
from utils.errors import Refusal
from utils.flag_types import non_negative_float


class Fecam(FrozenFeatureModel):
    """FeCAM: a covariance for each class of a frozen, pretrained net's features (Goswami et al., NeurIPS 2023).

    Cost: one pass over each image, without gradient; a mean and a square matrix per class.

    Verified: against a literal formula, and beside its published accuracy on Split CIFAR-100 (docs/pretrained.md).

    Choices:
    - This is the authors' version for pretrained transformers, without Tukey's transformation.
    - A class with a single image has no covariance, and gets the Euclidean distance.
    - Only each inverse is kept, so a class cannot come back in a later task.
    """

    NAME = "fecam"
    COMPATIBILITY = ["class-il", "task-il"]

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = FrozenFeatureModel.get_parser(parser).add_argument
        add("--gamma1", type=non_negative_float, default=1.0, help="how much of their mean is added to the variances")
        add("--gamma2", type=non_negative_float, default=0.0, help="the same for the entries off the diagonal")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.classes: dict[int, tuple[Tensor, Tensor]] = {}  # by label: the mean, and the inverse correlation matrix

    def fit(self, features: Tensor, labels: Tensor) -> None:
        for label in labels.unique().tolist():
            if label in self.classes:
                raise Refusal(
                    f"fecam cannot learn more of the class {self.dataset.get_class_names()[label]!r}: use slda"
                )
            z = F.normalize(features[labels == label])
            statistics = ClassStatistics(1, z.shape[1], self.device)
            statistics.add(z, labels.new_zeros(len(z)))
            # The covariance's divisor cancels in the correlation.
            inverse = torch.linalg.pinv(correlation(self.shrunk(statistics.covariance())), hermitian=True)
            self.classes[label] = statistics.means[0], inverse.to(torch.get_default_dtype())

    def shrunk(self, covariance: Tensor) -> Tensor:
        """Σ + γ₁v₁I + γ₂v₂(11ᵀ − I), where v₁ and v₂ are the means on and off Σ's diagonal."""
        diagonal = torch.eye(len(covariance), dtype=torch.bool, device=self.device)
        v1, v2 = covariance[diagonal].mean(), covariance[~diagonal].mean()
        return covariance + torch.where(diagonal, self.args.gamma1 * v1, self.args.gamma2 * v2)

    def scores(self, features: Tensor) -> Tensor:
        z, distances = F.normalize(features), features.new_zeros(len(features), self.num_classes)
        for label, (mean, inverse) in self.classes.items():
            offsets = (z - mean).to(inverse.dtype)
            distances[:, label] = (offsets @ inverse * offsets).sum(1)
        return -distances


def correlation(covariance: Tensor) -> Tensor:
    """A feature that never varies is correlated with no other."""
    deviations = covariance.diagonal().sqrt()
    products = deviations[:, None] * deviations
    return (covariance / products).where(products > 0, 0).fill_diagonal_(1)
