"""A real method in the last task of Seq-CIFAR100, with its real loader, on synthetic images."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from backbone import ops
from benchmarks.synthetic import CLASSES, make_images
from benchmarks.timing import Contender, timed
from datasets.seq_cifar100 import SequentialCIFAR100
from datasets.utils.source import Source, Split, make_source
from models.utils.continual_model import ContinualModel
from utils.engine.acceleration import StepPath, accelerated
from utils.engine.steps import Steps, steps_for_epoch
from utils.experiments.building import build_model
from utils.experiments.configuration import resolve

CPU_IMAGES, GPU_IMAGES = 320, 10_000  # in the last task; a GPU gets the real number, as it captures once per epoch
REAL_STREAM = 2_000_000  # the samples that the main job's buffer has been offered before its last task


class SyntheticCifar100(SequentialCIFAR100):
    """One image for each class of the earlier tasks, which only have to leave their state behind."""

    def load(self) -> Source:
        new = CLASSES // self.args.n_tasks
        images = CPU_IMAGES if self.device.type == "cpu" else GPU_IMAGES
        train, test = make_images([1] * (CLASSES - new) + [images // new] * new), make_images([1] * CLASSES, 1)
        return make_source(Split(*train), Split(*test), [f"class {label}" for label in range(CLASSES)])


def as_in_a_run(device: torch.device) -> AbstractContextManager[StepPath]:
    """The default path, with its checks."""
    return accelerated(device, "fp32", fast=True)


def last_task(device: torch.device, *flags: object) -> ContinualModel:
    """The model that `flags` describe, with a full buffer and past any warm-up."""
    args = resolve(["--dataset", "seq-cifar100", "--device", str(device), *map(str, flags)]).args
    dataset = SyntheticCifar100(args)
    model = build_model(args, dataset)[0]
    for task in range(args.n_tasks - 1):
        _begin_task(model, task)
        Steps(model, 0)(next(iter(dataset.train_loader)))
        model.meta_end_task(dataset)
    _begin_task(model, args.n_tasks - 1)
    if (buffer := getattr(model, "buffer", None)) is not None:
        samples = dict(zip(buffer.fields, buffer.get_all_data(), strict=True))
        while not buffer.is_full():
            buffer.add_data(**samples)
        buffer.num_seen_examples = REAL_STREAM
    model.meta_end_epoch(getattr(args, "warmup_epochs", 0), dataset)
    model.task_iteration = getattr(args, "warmup_iters", 0)
    return model


def _begin_task(model: ContinualModel, task: int) -> None:
    model.dataset.start_task(task)
    model.net.train()
    model.meta_begin_task(model.dataset)


def twin(model: ContinualModel) -> ContinualModel:
    """A copy on the same data."""
    return copy.deepcopy(model, {id(model.dataset): model.dataset})


def endless_steps(model: ContinualModel, path: StepPath) -> Iterator[Any]:
    """Trains as the loop does, from making a batch to the buffer's write, and yields each loss."""
    epoch = getattr(model.args, "warmup_epochs", 0) + 1
    while True:
        step = steps_for_epoch(model, epoch, path)
        for batch in model.dataset.train_loader:
            loss = step(batch)
            model.count_step()
            yield loss


def training(model: ContinualModel, steps: int, path: StepPath, **execution: Any) -> Contender:
    """The model's steps, under these changes to `ops.execution`. A run that fell back or diverged is not timed."""
    losses = endless_steps(model, path)
    timed_steps = timed(lambda: next(losses), steps, model.device)

    def turn() -> float:
        with ops.execution(**execution):
            seconds = timed_steps()
        if path.fallbacks or not all(term.isfinite() for term in model.loss_terms.values()):
            raise SystemExit(f"not the step that was meant: {'; '.join(path.fallbacks) or 'its loss is not finite'}")
        return seconds

    return turn


class KthValue(ops.Kernels):
    """k-WTA as it is usually written. Convolutions are those of `others`."""

    name = "kthvalue"

    def __init__(self, others: ops.Kernels | None = None) -> None:
        self.others = others

    def convolve(self, x: torch.Tensor, conv: torch.nn.Conv2d) -> torch.Tensor | None:
        return self.others.convolve(x, conv) if self.others else None

    def k_winners(self, x: torch.Tensor, k: int, relu: bool) -> torch.Tensor:
        threshold = x.detach().kthvalue(x.shape[1] - k + 1, dim=1, keepdim=True).values
        return torch.where(x < (threshold.clamp(min=0) if relu else threshold), 0, x)
