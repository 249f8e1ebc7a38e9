"""SARL for one pass over the data (the paper's appendix): prototypes are gathered from the stream as it goes by."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.sarl import Sarl, add_sarl_args, quotient
from utils.errors import notice
from utils.flag_types import non_negative_int


class SarlOnline(Sarl):
    """SARL with running prototypes, for the online protocol (Sarfraz, Arani and Zonooz, ICLR 2025).

    Cost: two passes, and after the warm-up one of the teacher without gradient.

    Verified: against the weights reached by the authors' code on a small problem, to 1e-8 in float64.

    Choices:
    - A class's similar set is formed at the first step after the warm-up at which it has been seen. The authors' code
      fails for a class that is missing from the very first such batch.
    - The online protocol's width is 20. The authors' code uses 64, which is --num_filters 64.
    """

    NAME = "sarl_online"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add_sarl_args(parser)
        parser.add_argument("--warmup_iters", type=non_negative_int, default=10, help="warm-up steps in each task")
        parser.set_defaults(n_epochs=1, lr_steps=[])
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        return iter(())  # whether the warm-up ends depends on the size of each task

    def begin_task(self, dataset: Any) -> None:
        super().begin_task(dataset)
        if (steps := len(dataset.train_loader) * self.args.n_epochs) <= self.args.warmup_iters:
            notice(
                f"task {self.current_task + 1} has {steps} steps, all within --warmup_iters {self.args.warmup_iters}: "
                f"its classes get no prototypes, and {self.terms_after_warmup(self.args) or 'L_SM'} will never be on"
            )

    def past_warmup(self, epoch: int) -> bool:
        return self.step_phase()

    def step_phase(self) -> bool:
        return self.task_iteration >= self.args.warmup_iters

    def note_features(self, a: Tensor, labels: Tensor) -> None:
        sums, counts = self.class_sums(a, labels)
        self.sums += sums
        self.counts += counts
        if self.current_task > 0:
            self.find_similar(self.sums, self.counts)

    def end_epoch(self, epoch: int, dataset: Any) -> None:
        """There is no pass over the task."""

    def store_prototypes(self, dataset: Any) -> None:
        """O_c for the new classes; a class that recurs keeps its first."""
        self.prototypes.copy_(torch.where(self.old[:, None], self.prototypes, quotient(self.sums, self.counts)))
