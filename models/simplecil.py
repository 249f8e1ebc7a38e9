"""SimpleCIL (Zhou et al., IJCV 2024): the class whose mean feature has the largest cosine with the image's."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from models.utils.class_statistics import ClassStatistics
from models.utils.frozen_features import FrozenFeatureModel


class SimpleCil(FrozenFeatureModel):
    """SimpleCIL: class means of a frozen, pretrained net's features (Zhou et al., IJCV 2024).

    Cost: one pass over each image, without gradient; one mean per class.

    Verified: against a literal formula, and beside its published accuracy on Split CIFAR-100 (docs/pretrained.md).
    """

    NAME = "simplecil"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.statistics = ClassStatistics(self.num_classes, self.net.feature_dim, self.device, covariance=False)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.add(features, labels)

    def scores(self, features: Tensor) -> Tensor:
        return F.normalize(features) @ F.normalize(self.statistics.means).T
