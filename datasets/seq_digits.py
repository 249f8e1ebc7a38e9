"""The quick start: the 1,797 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI, 1998)."""

from typing import Any

import numpy as np

from datasets import register_dataset
from datasets.utils.class_names import DIGITS as NAMES
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.source import Source, Split, make_source


@register_dataset("seq-digits")
class SequentialDigits(ContinualDataset):
    """scikit-learn's digits in 5 tasks, on a narrow net; needs no download."""

    CLASSES, CLASS_NAMES = 10, NAMES
    MEAN, STD = (0.305,) * 3, (0.376,) * 3
    PADDING, FLIP = 1, False

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        return {"n_tasks": 5, "n_epochs": 10, "num_filters": 16}

    def load(self) -> Source:
        """Every fifth image of a class is for testing. Pixels are doubled, so that a ResNet's last map is 2×2."""
        from sklearn.datasets import load_digits  # slow to import, and no other benchmark needs it

        digits = load_digits()
        grey = (digits.images * 255 / 16).round().astype(np.uint8).repeat(2, axis=1).repeat(2, axis=2)
        images, labels = grey[..., None].repeat(3, axis=3), digits.target
        test = np.zeros(len(labels), bool)
        for label in range(10):
            test[np.flatnonzero(labels == label)[::5]] = True
        return make_source(Split(images[~test], labels[~test]), Split(images[test], labels[test]), NAMES)
