"""Scoring a model. Nothing here changes what it goes on to learn: modes, statistics and generators are left alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from backbone.ops import Activation
from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from models.utils.training import evaluating
from utils.conf import forked_randomness

SPARSITY_IMAGES = 256


@dataclass(frozen=True)
class Scores:
    """Per task so far, in percent; None for a task without test images."""

    class_il: list[float | None]
    task_il: list[float | None]
    task_probability: list[float] | None  # the softmax mass on the classes that each task brought


@contextmanager
def inference(model: ContinualModel) -> Iterator[None]:
    with forked_randomness(model.device), evaluating(model):
        yield


def evaluate(model: ContinualModel, dataset: ContinualDataset, last_task: int) -> Scores:
    """Scores on tasks 0..`last_task`, from one pass over the test images of their classes."""
    layout, tasks = dataset.layout, range(last_task + 1)
    seen = layout.seen_after(last_task)
    loader = dataset.test_loader_of(range(seen))
    if not len(loader):
        return Scores([None] * len(tasks), [None] * len(tasks), None)
    with inference(model):
        logits = torch.cat([model(inputs).cpu() for inputs, _ in loader])
    if not logits.amax(1).isfinite().all():  # a method may mask classes with -inf
        raise FloatingPointError("the net's outputs on the test set are not finite")
    labels = loader.dataset.targets.cpu()
    logits = logits[:, :seen] if dataset.args.class_il_over == "seen" else logits
    predictions, probabilities = logits.argmax(1), logits.double().softmax(1).mean(0)

    class_il, task_il = [], []
    for task in tasks:
        classes = torch.tensor(dataset.tested_classes(task))
        rows = torch.isin(labels, classes)
        class_il.append(_accuracy(predictions[rows], labels[rows]))
        task_il.append(None if dataset.nested else _accuracy(classes[logits[rows][:, classes].argmax(1)], labels[rows]))
    mass = [probabilities[layout.seen_after(task - 1) : layout.seen_after(task)].sum().item() for task in tasks]
    return Scores(class_il, task_il, mass)


def _accuracy(predictions: Tensor, labels: Tensor) -> float | None:
    return 100 * int((predictions == labels).sum()) / len(labels) if len(labels) else None


def sparsity(model: ContinualModel, dataset: ContinualDataset, classes: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Per stage of the trained net, the share of activations that are zero, and of positive ones that were removed.

    ReLU removes none. Measured on `SPARSITY_IMAGES` test images, spread evenly over `classes`.
    """
    totals: dict[str, Any] = defaultdict(int)

    def count(stage: str, _: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        positive, zero = inputs[0] > 0, output == 0
        counts = [mask.count_nonzero() for mask in (zero, ~zero, positive & zero, positive)]
        totals[stage] = totals[stage] + torch.stack(counts)

    loader = dataset.test_loader_of(classes)
    data = loader.dataset
    rows = torch.linspace(0, len(data) - 1, min(len(data), SPARSITY_IMAGES)).round().long().to(model.device)
    with inference(model), ExitStack() as hooks:
        for name, module in model.net.named_modules():
            if isinstance(module, Activation):
                stage = name.partition(".")[0] if "." in name else "stem"
                hooks.enter_context(module.register_forward_hook(partial(count, stage)))
        for part in islice(rows.split(loader.batch_size), len(rows)):
            model.net(data.batch(part)[0])
    counted = {stage: counts.tolist() for stage, counts in totals.items()}
    return {
        stage: {"zeros": zero / (zero + other), "removed": removed / positive if positive else None}
        for stage, (zero, other, removed, positive) in counted.items()
    }
