"""A-GEM (Chaudhry et al., ICLR 2019): a step may not raise the mean loss of one replay batch."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.utils.gradients import descend_along, flat_gradient
from models.utils.rehearsal import RehearsalModel
from models.utils.task_memory import random_samples, room, share_per_task, too_few_slots
from utils.flag_types import boolean


def without_conflict(gradient: Tensor, reference: Tensor) -> Tensor:
    """g − (g·r / r·r)·r if g·r < 0, else g."""
    squared_length = reference.dot(reference).clamp(min=torch.finfo(reference.dtype).tiny)
    return gradient.addcmul(reference, gradient.dot(reference).clamp(max=0) / squared_length, value=-1)


class AGem(RehearsalModel):
    """Averaged Gradient Episodic Memory (Chaudhry et al., ICLR 2019).

    Cost: two passes, each with its own backward pass.

    Verified: the weights agree with Mammoth's code (tag neurips2020) to 1e-8 in float64, on a small problem of three
    tasks.

    Choices:
    - Each task stores ⌊buffer size / number of tasks⌋ random images, as in that tag. Later versions store just one
      batch.
    - With fewer slots than tasks, the earliest tasks store one image each.
    - `--protocol online` sets `--reservoir 1`, as in VR-MCL's code, which produced the published online figures.
    """

    NAME = "agem"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--reservoir", type=boolean, default=False, help="use reservoir sampling, not a fixed share per task")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if not args.reservoir:
            yield from too_few_slots(args)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {"stream": self.loss(self.net(inputs), labels)}
        gradient = flat_gradient(self.net, terms["stream"])
        if not self.buffer.is_empty():
            old_inputs, old_labels = self.replay()
            terms["replay"] = self.loss(self.net(old_inputs), old_labels)
            gradient = without_conflict(gradient, flat_gradient(self.net, terms["replay"]))
        descend_along(self, gradient, **terms)
        if self.args.reservoir:
            self.buffer.add_data(not_aug_inputs, labels)
        return terms["stream"].detach()

    def end_task(self, dataset: Any) -> None:
        if not self.args.reservoir and (count := room(self.buffer, share_per_task(self.buffer, self.n_tasks))):
            _, labels, raw = random_samples(dataset, count)
            self.buffer.add_data(raw, labels)
