"""Generalised class-incremental learning (Mi et al., 2020) on CIFAR-100: classes recur, in varying numbers."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import Any

import numpy as np

from datasets import register_dataset
from datasets.seq_cifar100 import SequentialCIFAR100
from datasets.utils import scenario
from datasets.utils.tasks import Task
from utils.errors import Refusal, notice
from utils.flag_types import whole

LONGTAIL_DECAY = 0.984
MAX_REDRAWS = 10_000


@register_dataset("gcil-cifar100")
class GCILCIFAR100(SequentialCIFAR100):
    """20 tasks of up to 1,000 CIFAR-100 images, whose classes recur."""

    SETTING = "general-continual"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = parser.add_argument
        add("--weight_dist", default="unif", choices=["unif", "longtail"], help="the classes' shares within a task")
        add("--gil_seed", type=whole(0, 2**32 - 1), default=1993, help="decides the tasks; --seed has no part in them")
        add("--epoch_size", type=whole(1, 50_000), default=1000, help="images drawn for a task")
        add("--phase_class_upper", type=whole(1, 100), default=50, help="the most classes in a task")
        return parser

    @classmethod
    def defaults(cls, protocol: str) -> dict[str, Any]:
        return {"n_tasks": 20, "n_epochs": 100, "normalisation": "cifar10"}

    @classmethod
    def settle_scenario(cls, args: Namespace, typed: Collection[str]) -> list[str]:
        if flags := scenario.given(args, (*scenario.SIZE_FLAGS, *scenario.ORDER_FLAGS)):
            raise Refusal(f"gcil-cifar100 draws its own tasks, so --{flags[0]} does not apply: --gil_seed changes them")
        return super().settle_scenario(args, typed)

    @classmethod
    def check_args(cls, args: Namespace) -> None:
        if args.permute_classes:
            raise Refusal("gcil-cifar100 draws its own class order: use --gil_seed in place of --permute_classes")
        if args.epoch_size < args.phase_class_upper:
            raise Refusal(f"--epoch_size {args.epoch_size} cannot hold --phase_class_upper {args.phase_class_upper}")

    def make_tasks(self, labels: np.ndarray, rows: np.ndarray) -> list[Task]:
        """All tasks are drawn first, from a private generator, so that every method meets the same ones."""
        random = np.random.RandomState(self.args.gil_seed)
        pools = [rows[labels[rows] == c] for c in range(100)]
        tasks: list[Task] = []
        while len(tasks) < self.args.n_tasks:
            if not (available := [c for c, pool in enumerate(pools) if len(pool)]):
                notice(f"the training images are used up after {len(tasks)} of {self.args.n_tasks} tasks")
                break
            n_classes = 1 + random.randint(min(len(available), self.args.phase_class_upper))
            classes = random.choice(available, n_classes, replace=False)
            taken = []
            for c, count in zip(classes, self._counts(classes, random), strict=True):
                taken.append(random.choice(pools[c], min(count, len(pools[c])), replace=False))
                pools[c] = np.setdiff1d(pools[c], taken[-1])
            tasks.append(Task(classes.tolist(), np.concatenate(taken)))
        return tasks

    def _counts(self, classes: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """How often each class occurs among `epoch_size` labels, drawn again until all do."""
        weights = LONGTAIL_DECAY**classes if self.args.weight_dist == "longtail" else np.ones(len(classes))
        for _ in range(MAX_REDRAWS):
            drawn = random.choice(len(classes), self.args.epoch_size, p=weights / weights.sum())
            if (counts := np.bincount(drawn, minlength=len(classes))).all():
                return counts
        raise Refusal(
            f"--epoch_size {self.args.epoch_size} is too small for a task of {len(classes)} classes: "
            "raise it, or lower --phase_class_upper"
        )
