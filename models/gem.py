"""GEM (Lopez-Paz and Ranzato, NeurIPS 2017): a step may not raise the loss on any old task's memory."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import quadprog
import torch
from torch import Tensor

from models.utils.gradients import descend_along, flat_gradient
from models.utils.rehearsal import RehearsalModel
from models.utils.task_memory import random_samples, room, share_per_task, too_few_slots
from utils.flag_types import boolean, non_negative_float

RIDGE = 1e-3  # part of the method
FALLBACK_RIDGE = 1e-9  # relative to each gradient's squared length
COLUMNS_AT_ONCE = 2**16  # so that no float64 copy of all gradients is ever held


def solve_dual(gram: np.ndarray, overlaps: np.ndarray, margin: float) -> tuple[np.ndarray, bool]:
    """The v ≥ margin that minimises ½·vᵀ(gram + RIDGE·I)v + overlapsᵀv, and whether that needed the fallback.

    quadprog's tolerances are absolute, so it is given the same problem in units where the diagonal is 1.
    """
    identity = np.eye(len(gram))
    matrix = (gram + gram.T) / 2 + RIDGE * identity
    lengths = np.sqrt(matrix.diagonal())
    matrix, linear, bounds = matrix / np.outer(lengths, lengths), -overlaps / lengths, margin * lengths
    try:
        return quadprog.solve_qp(matrix, linear, identity, bounds)[0] / lengths, False
    except ValueError:  # the gradients are dependent, and so long that RIDGE is lost in rounding
        return quadprog.solve_qp(matrix + FALLBACK_RIDGE * identity, linear, identity, bounds)[0] / lengths, True


def project(gradients: Tensor, margin: float) -> tuple[Tensor, bool]:
    """g + Gᵀv, from the rows of G followed by g, computed in float64; and whether v needed the fallback."""
    device = "cpu" if gradients.is_mps else gradients.device  # mps has no float64

    def parts() -> Iterator[Tensor]:
        return (part.to(device).double() for part in gradients.split(COLUMNS_AT_ONCE, dim=1))

    products = torch.stack([part @ part.T for part in parts()]).sum(0).cpu().numpy()
    if not np.isfinite(products).all():
        raise FloatingPointError("a gradient is not finite")
    v, fell_back = solve_dual(products[:-1, :-1], products[:-1, -1], margin)
    weights = torch.tensor([*v, 1], dtype=torch.float64, device=device)
    return torch.cat([(weights @ part).to(gradients.dtype) for part in parts()]).to(gradients.device), fell_back


class Gem(RehearsalModel):
    """Gradient Episodic Memory (Lopez-Paz and Ranzato, NeurIPS 2017).

    Cost: one pass over each old task's stored images and one over the stream, each with its own backward pass. A small
    quadratic program then runs on the CPU, so the step cannot use a CUDA graph.

    Verified: the weights agree with Mammoth's code (tag neurips2020) to 1e-8 in float64, on a small problem of three
    tasks. The projection is tested against an exhaustive solver, and on zero, repeated, opposite and badly scaled
    gradients.

    Choices:
    - Each task stores ⌊buffer size / number of tasks⌋ random images, as in that tag. The tag tpami2023 stores just one
      batch.
    - With fewer slots than tasks, the earliest tasks store one image each, and the others add no constraint.
    - If the quadratic program is singular in float64, it is solved again with a slightly larger ridge term. For each
      task, the result file counts these `fallbacks` and all `projections`.
    - `--protocol online` sets `--seen_classes_only 1` and `--one_batch_per_task 1`, as in VR-MCL's code, which produced
      the published online figures.
    """

    NAME = "gem"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add(
            "--gamma",
            type=non_negative_float,
            default=0.5,
            help="least weight of each old task's gradient in a projection",
        )
        add("--seen_classes_only", type=boolean, default=False, help="limit the stream's loss to the classes so far")
        add("--one_batch_per_task", type=boolean, default=False, help="store at most --batch_size samples of a task")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.minibatch_size != args.batch_size:
            args.minibatch_size = args.batch_size
            yield "--minibatch_size is ignored: gem passes its whole buffer in every step"
        yield from too_few_slots(args)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.memory_sizes: list[int] = []  # the buffer holds one task after another
        self.projections = self.fallbacks = 0  # in this task

    def begin_task(self, dataset: Any) -> None:
        self.projections = self.fallbacks = 0

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        constraints = [flat_gradient(self.net, self.loss(self.net(x), y)) for x, y in self.memories()]
        classes = self.n_seen_classes if self.args.seen_classes_only else None
        loss = self.loss(self.net(inputs)[:, :classes], labels)
        gradient = flat_gradient(self.net, loss)
        if any(gradient.dot(constraint) < 0 for constraint in constraints):
            gradient, fell_back = project(torch.stack([*constraints, gradient]), self.args.gamma)
            self.projections += 1
            self.fallbacks += fell_back
        descend_along(self, gradient, stream=loss)
        return loss.detach()

    def memories(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each old task's images, augmented anew, and labels."""
        if not self.buffer.is_empty():
            images, labels, _ = self.buffer.get_all_data(self.transform)
            yield from zip(images.split(self.memory_sizes), labels.split(self.memory_sizes), strict=True)

    def end_task(self, dataset: Any) -> None:
        share = share_per_task(self.buffer, self.n_tasks)
        if count := room(self.buffer, min(share, self.args.batch_size) if self.args.one_batch_per_task else share):
            _, labels, raw = random_samples(dataset, count)
            self.buffer.add_data(raw, labels, task_labels=torch.full_like(labels, self.current_task))
            self.memory_sizes.append(len(labels))

    def task_report(self) -> dict[str, Any]:
        return {"projections": self.projections, "fallbacks": self.fallbacks}
