"""Permuted MNIST: Domain-IL in which each task, the first too, shuffles the pixels in its own way."""

from functools import partial
from typing import Any

import numpy as np

from datasets import register_dataset
from datasets.seq_mnist import SequentialMNIST
from datasets.utils.mnist import SIDE
from datasets.utils.tasks import Task


@register_dataset("perm-mnist")
class PermutedMNIST(SequentialMNIST):
    """Domain-IL: MNIST in 20 tasks, each with its own permutation of the pixels."""

    SETTING = "domain-il"

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        return super().defaults(protocol) | {"n_tasks": 20, "batch_size": 128}

    def make_tasks(self, labels: np.ndarray, rows: np.ndarray) -> list[Task]:
        """All transforms are drawn first, from the seed alone, so that every method meets the same ones."""
        random = np.random.default_rng(self.args.seed)
        origins = [self.draw_origins(random) for _ in range(self.args.n_tasks)]
        return [Task(self.ordered_classes, rows, transform=partial(move_pixels, origin)) for origin in origins]

    def draw_origins(self, random: np.random.Generator) -> np.ndarray:
        """For each pixel of a task's images, the pixel of the original that it shows, or -1 for black."""
        return random.permutation(SIDE * SIDE)


def move_pixels(origins: np.ndarray, images: np.ndarray) -> np.ndarray:
    moved = images.reshape(len(images), len(origins)).take(origins, axis=1, mode="clip")
    moved *= origins >= 0
    return moved.reshape(images.shape)
