"""Tiny ImageNet in ten tasks of twenty classes, in the order of wnids.txt."""

from typing import Any

from datasets import register_dataset
from datasets.utils.class_names import TINY_IMAGENET_CLASSES
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source
from datasets.utils.tiny_imagenet import load_tiny_imagenet


@register_dataset("seq-tinyimg")
class SequentialTinyImagenet(ContinualDataset):
    """Tiny ImageNet in 10 tasks; its validation images are the test set."""

    CLASSES, CLASS_NAMES = 200, TINY_IMAGENET_CLASSES
    MEAN, STD = (0.4802, 0.4480, 0.3975), (0.2770, 0.2691, 0.2821)

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        return {"n_tasks": 10, "n_epochs": 100}

    def load(self) -> Source:
        return load_tiny_imagenet(self.base_path, self.cache_path)
