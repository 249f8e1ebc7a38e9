"""CIFAR-10 in five tasks of two classes."""

from datasets import register_dataset
from datasets.utils.cifar import load_cifar
from datasets.utils.class_names import CIFAR10_CLASSES
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source


@register_dataset("seq-cifar10")
class SequentialCIFAR10(ContinualDataset):
    """CIFAR-10 in 5 tasks."""

    CLASSES, CLASS_NAMES = 10, CIFAR10_CLASSES

    def load(self) -> Source:
        return load_cifar(10, self.base_path)
