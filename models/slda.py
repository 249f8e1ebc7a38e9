"""Deep SLDA (Hayes and Kanan, CVPR Workshops 2020): class means, and one covariance that all classes share."""

from argparse import ArgumentParser
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from models.utils.class_statistics import ClassStatistics
from models.utils.frozen_features import FrozenFeatureModel
from utils.flag_types import probability


class Slda(FrozenFeatureModel):
    """Streaming linear discriminant analysis of a frozen, pretrained net's features (Hayes and Kanan, CVPRW 2020).

    Cost: one pass over each image, without gradient; one mean per class and one covariance.

    Verified: against a literal formula.

    Choices:
    - The covariance is the exact pooled one of all images so far, so their order does not matter. The authors' code
      estimates it on the first task, and then keeps it or updates it with a formula that depends on the order.
    - Classes that have not been seen are never predicted. In the authors' code they score 0, and can win.
    """

    NAME = "slda"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = FrozenFeatureModel.get_parser(parser).add_argument
        add("--shrinkage", type=probability, default=1e-4, help="the identity matrix's share in the covariance")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.statistics = ClassStatistics(self.num_classes, self.net.feature_dim, self.device)
        self.weight, self.bias = torch.zeros_like(self.statistics.means), torch.zeros_like(self.statistics.counts)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.add(features, labels)
        covariance = self.statistics.covariance()
        shrunk = covariance.lerp(torch.eye(len(covariance)).to(covariance), self.args.shrinkage)
        self.weight, self.bias = self.statistics.discriminant(shrunk)

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)
