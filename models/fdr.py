"""FDR (Benjamin et al., ICLR 2019): keep the net's function near what it was when each task ended."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.utils.rehearsal import RehearsalModel
from models.utils.task_memory import keep_first_of_each, random_samples, room, share_per_task, too_few_slots
from models.utils.training import descend
from utils.flag_types import non_negative_float


class Fdr(RehearsalModel):
    """Function Distance Regularisation (Benjamin et al., ICLR 2019).

    Cost: two passes and two optimiser steps per batch.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of three
    tasks. The shrinking of old tasks' shares of the buffer is tested separately.

    Choices:
    - `--alpha` is ignored, with a warning. Mammoth's code, which produced the published figures, never uses it.
    - The stored logits come from train-mode passes over the augmented new images, in batches of `--batch_size`, and
      these passes update BatchNorm's running statistics. Mammoth passes one more batch and stores nothing of it; we
      skip that batch.
    - With fewer slots than tasks, the earliest tasks keep one image each. Mammoth would empty the buffer.
    """

    NAME = "fdr"
    CAPTURABLE = True
    REFUSED_SWITCHES = {"readout": "its buffer holds no labels"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha", type=non_negative_float, help="has no effect; accepted so that Mammoth's commands run")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.alpha is not None:
            args.alpha = None
            yield "--alpha is ignored: fdr takes a separate, unweighted step on its replay loss"
        yield from too_few_slots(args)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {"stream": descend(self, stream=self.loss(self.net(inputs), labels))}
        if not self.buffer.is_empty():
            old_inputs, old_logits, _ = self.replay()
            change = self.net(old_inputs).softmax(1) - old_logits.softmax(1)
            terms["distance"] = descend(self, distance=change.norm(dim=1).mean())
        self.loss_terms = terms
        return torch.stack([*terms.values()]).sum()

    @torch.no_grad()
    def end_task(self, dataset: Any) -> None:
        share = share_per_task(self.buffer, self.current_task + 1)
        self.shrink_old_tasks(share)
        if count := room(self.buffer, share):
            size = self.args.batch_size  # the batches are whole, since the logits depend on their statistics
            inputs, labels, raw = random_samples(dataset, math.ceil(count / size) * size)
            logits = torch.cat([self.net(batch) for batch in inputs.split(size)])
            tasks = torch.full_like(labels[:count], self.current_task)
            self.buffer.add_data(raw[:count], logits=logits[:count], task_labels=tasks)

    def shrink_old_tasks(self, share: int) -> None:
        """Each keeps its first `share` entries."""
        keep_first_of_each(self.buffer, "task_labels", share)
