"""CIFAR-100 in five tasks, as in the SARL paper, or in ten, as in Mammoth."""

from typing import Any

from datasets import register_dataset
from datasets.utils.cifar import load_cifar
from datasets.utils.class_names import CIFAR100_CLASSES
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source


@register_dataset("seq-cifar100")
class SequentialCIFAR100(ContinualDataset):
    """CIFAR-100 in 5 tasks; 10 under the mammoth and online protocols."""

    CLASSES, CLASS_NAMES = 100, CIFAR100_CLASSES
    MEAN, STD = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        split = {"n_tasks": 5, "normalisation": "cifar10"} if protocol == "paper" else {"n_tasks": 10}
        return split | {"lr_steps": [35, 45]}

    def load(self) -> Source:
        return load_cifar(100, self.base_path)
