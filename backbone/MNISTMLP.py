"""The multilayer perceptron of the MNIST benchmarks, with Mammoth's parameter names."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from backbone import MammothBackbone, register_backbone
from backbone.ops import ReLU, Segments, autocast


class MLP(MammothBackbone):
    """Two hidden layers with ReLU, and a linear classifier. Weights are Xavier-uniform, and biases start at 0."""

    def __init__(self, inputs: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.num_classes, self.feature_dim = num_classes, hidden
        self.fc1, self.act1 = nn.Linear(inputs, hidden), ReLU()
        self.fc2, self.act2 = nn.Linear(hidden, hidden), ReLU()
        self.classifier = nn.Linear(hidden, num_classes)
        for layer in (self.fc1, self.fc2, self.classifier):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(
        self, x: Tensor, returnt: str = "out", return_activations: bool = False, segments: Segments = None
    ) -> Any:
        """As a ResNet's. `full` lists both hidden layers. No layer mixes images, so `segments` do not matter."""
        if returnt not in ("out", "features", "both", "full", "all"):
            raise ValueError(f"returnt must be out, features, both, full or all, not {returnt!r}")
        with autocast(x):
            hidden = self.act1(self.fc1(x.flatten(1)))
            features = self.act2(self.fc2(hidden)).to(x.dtype)
        if returnt == "features" and not return_activations:
            return features
        logits = self.classifier(features)
        if return_activations:
            return logits, {"feat": features}
        if returnt == "out":
            return logits
        return logits, [hidden.to(x.dtype), features] if returnt == "full" else features


@register_backbone("mnistmlp")
def mnistmlp(num_classes: int, mlp_hidden_size: int = 100, input_shape: Sequence[int] = (1, 28, 28)) -> MLP:
    """An MLP with two hidden layers, on the flattened image.

    Args:
        mlp_hidden_size: the units in each hidden layer
    """
    if mlp_hidden_size < 1:
        raise ValueError(f"--mlp_hidden_size must be at least 1, not {mlp_hidden_size}")
    return MLP(math.prod(input_shape), mlp_hidden_size, num_classes)
