"""MNIST in five tasks of two digits, as in the DER paper (Buzzega et al., NeurIPS 2020)."""

from typing import Any

from datasets import register_dataset
from datasets.utils.class_names import DIGITS
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.mnist import load_mnist
from datasets.utils.source import Source


@register_dataset("seq-mnist")
class SequentialMNIST(ContinualDataset):
    """MNIST in 5 tasks, on an MLP."""

    CLASSES, CLASS_NAMES = 10, DIGITS
    MEAN, STD = (0.0,), (1.0,)
    PADDING, FLIP = 0, False

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        return {"n_tasks": 5, "n_epochs": 1, "batch_size": 10, "drop_last": False, "backbone": "mnistmlp"}

    def load(self) -> Source:
        return load_mnist(self.base_path)
