"""Scoring a model. Nothing here changes what it goes on to learn: modes, statistics and generators are left alone."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backbone.ops import Activation
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.loader import Loader
from models.utils.continual_model import ContinualModel
from models.utils.training import evaluating
from utils.conf import forked_randomness

SPARSITY_IMAGES = 256
SPARSITY_TIMES = 20  # in one run, at most


@dataclass(frozen=True)
class Scores:
    """Per task so far, in percent; None for a task without test images. In Domain-IL, `class_il` is its accuracy."""

    class_il: list[float | None]
    task_il: list[float | None]
    task_probability: list[float] | None  # the softmax mass on the classes that each task brought
    test_images: list[int] | None = None  # how many each accuracy was measured on


@contextmanager
def inference(model: ContinualModel) -> Iterator[None]:
    with forked_randomness(model.device), evaluating(model):
        yield


def evaluate(model: ContinualModel, dataset: ContinualDataset, last_task: int) -> Scores:
    """Scores on tasks 0..`last_task`, from one pass over their test images."""
    layout, tasks = dataset.layout, range(last_task + 1)
    seen = layout.seen_after(last_task)
    width = seen if dataset.args.class_il_over == "seen" else None
    if dataset.domain_il:
        outputs = (_outputs(model, dataset.test_loader_of_task(task), seen, width) for task in tasks)
        hits = [logits.argmax(1) == labels for logits, labels in outputs]
        return Scores([*map(_accuracy, hits)], [None] * len(tasks), None, [*map(len, hits)])

    logits, labels = _outputs(model, dataset.test_loader_of(range(seen)), seen, width)
    correct = logits.argmax(1) == labels
    rows_of = np.split(labels.argsort(), np.bincount(labels, minlength=seen).cumsum()[:-1])
    class_il, task_il, counts = [], [], []
    for task in tasks:
        classes = np.array(dataset.tested_classes(task))
        rows = np.concatenate([rows_of[label] for label in classes])
        within_task = classes[logits[rows[:, None], classes].argmax(1)] == labels[rows]
        class_il.append(_accuracy(correct[rows]))
        task_il.append(None if dataset.nested else _accuracy(within_task))
        counts.append(len(rows))
    probabilities = torch.from_numpy(logits).softmax(1).mean(0)
    ends = [0, *accumulate((max(classes) + 1 for classes in layout.task_classes[: len(tasks)]), max)]
    mass = [probabilities[first:end].sum().item() for first, end in pairwise(ends)]
    return Scores(class_il, task_il, mass if len(labels) else None, counts)


def _outputs(model: ContinualModel, loader: Loader, seen: int, width: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The first `width` logits and the label of each image."""
    with inference(model):
        logits = torch.cat([model(inputs).cpu() for inputs, _ in loader] or [torch.empty(0, seen)])
    if not logits.amax(1).isfinite().all():  # a method may mask classes with -inf
        raise FloatingPointError("the net's outputs on the test set are not finite")
    return logits[:, :width].double().numpy(), loader.dataset.targets.cpu().numpy()


def _accuracy(correct: np.ndarray) -> float | None:
    return 100 * int(correct.sum()) / len(correct) if len(correct) else None


def sparsity_after_task(model: ContinualModel, dataset: ContinualDataset, last_task: int) -> dict[str, dict[str, Any]]:
    """`sparsity` on the classes so far. A run of many tasks skips it after most of them, but never after its last."""
    every = math.ceil(len(dataset.layout.task_classes) / SPARSITY_TIMES)
    if (last_task + 1) % every and last_task != dataset.stages[-1][-1]:
        return {}
    return sparsity(model, dataset, range(dataset.layout.seen_after(last_task)))


def sparsity(model: ContinualModel, dataset: ContinualDataset, classes: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Per stage of the trained net, the share of activations that are zero, and of positive ones that were removed.

    ReLU removes none. Measured on `SPARSITY_IMAGES` test images, spread evenly over `classes`.
    """
    totals: dict[str, Any] = defaultdict(int)

    def count(stage: str, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        positive, zero = inputs[0] > 0, output == 0
        zeros, removed, positives = (mask.count_nonzero() for mask in (zero, positive & zero, positive))
        totals[stage] = totals[stage] + torch.stack([zeros, output.numel() - zeros, removed, positives])

    modules = model.net.named_modules()  # --freeze wraps the net as `body`
    activations = {name.removeprefix("body."): module for name, module in modules if isinstance(module, Activation)}
    if not activations:
        return {}
    with inference(model), ExitStack() as hooks:
        for name, module in activations.items():
            stage = name.partition(".")[0] if "." in name else "stem"
            hooks.enter_context(module.register_forward_hook(partial(count, stage)))
        for inputs, _ in dataset.test_sample_of(classes, SPARSITY_IMAGES):
            model.net(inputs)
    counted = {stage: counts.tolist() for stage, counts in totals.items()}
    return {
        stage: {"zeros": zero / (zero + other), "removed": removed / positive if positive else None}
        for stage, (zero, other, removed, positive) in counted.items()
    }
