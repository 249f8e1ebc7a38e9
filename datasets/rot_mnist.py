"""Rotated MNIST: Domain-IL in which each task, the first too, turns the digits by its own angle."""

import numpy as np
from PIL import Image

from datasets import register_dataset
from datasets.perm_mnist import PermutedMNIST
from datasets.utils.mnist import SIDE


@register_dataset("rot-mnist")
class RotatedMNIST(PermutedMNIST):
    """Domain-IL: MNIST in 20 tasks, each rotated by its own angle from 0° to 180°."""

    def draw_origins(self, random: np.random.Generator) -> np.ndarray:
        """Anticlockwise, by nearest neighbour. Rotating an image of the pixels' numbers shows where each comes from."""
        numbers = Image.fromarray(np.arange(SIDE * SIDE, dtype=np.int32).reshape(SIDE, SIDE))
        return np.asarray(numbers.rotate(random.uniform(0, 180), Image.Resampling.NEAREST, fillcolor=-1)).ravel()
