"""MIR (Aljundi et al., NeurIPS 2019): replay the stored images that the coming step would harm most."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from models.utils.rehearsal import RehearsalModel
from models.utils.side_pass import side_pass
from utils.flag_types import positive_int


class Mir(RehearsalModel):
    """ER-MIR, experience replay with maximally interfered retrieval (Aljundi et al., NeurIPS 2019).

    Cost: two passes, each with its own backward pass, and two without gradient over `--subsample` candidates. The
    first task has one pass.

    Verified: the weights agree with the authors' code to 1e-8 in float64, on a small problem in which every stored
    image of an earlier task is a candidate. A step with a random draw also matches a literal formula.

    Choices:
    - Candidates come from earlier tasks only, as in the authors' code, so the first task has no replay.
    - Scoring the candidates leaves BatchNorm's running statistics alone. In the authors' code it updates them.
    - The score is the rise of the loss. On MNIST the authors measure it from an image's lowest loss so far.
    - A candidate is augmented once, for both its score and its replay.
    - The virtual step is plain SGD at the current learning rate, whatever `--optimizer` is.
    """

    NAME = "mir"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--subsample", type=positive_int, default=50, help="candidates, of which --minibatch_size are replayed")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.subsample <= args.minibatch_size:
            yield (
                f"--subsample {args.subsample} is not above --minibatch_size {args.minibatch_size}, "
                "so mir replays all of its candidates and selects nothing"
            )

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        terms = {"stream": self.loss(self.net(inputs), labels)}
        terms["stream"].backward()
        if len(slots := self.draw_candidates()):
            old_inputs, old_labels = self.most_interfered(slots)
            terms["replay"] = self.loss(self.net(old_inputs), old_labels)
            terms["replay"].backward()
        self.opt.step()
        self.opt.zero_grad()
        self.buffer.add_data(not_aug_inputs, labels, task_labels=torch.full_like(labels, self.current_task))
        self.loss_terms = {name: term.detach() for name, term in terms.items()}
        return torch.stack([*self.loss_terms.values()]).sum()

    def draw_candidates(self) -> Tensor:
        """Up to `--subsample` random slots that hold images of earlier tasks."""
        slots = torch.randperm(len(self.buffer), device=self.device)
        return slots[self.buffer.task_labels[slots] < self.current_task][: self.args.subsample] if len(slots) else slots

    @torch.no_grad()
    def most_interfered(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates whose loss rises most under a virtual step along the stream's gradient."""
        inputs, labels, _ = self.buffer.get_data_by_index(slots, self.transform)
        lr = self.opt.param_groups[0]["lr"]
        virtual = {name: p - lr * p.grad for name, p in self.net.named_parameters() if p.grad is not None}
        before = F.cross_entropy(side_pass(self.net, inputs), labels, reduction="none")
        after = F.cross_entropy(side_pass(self.net, inputs, virtual), labels, reduction="none")
        top = (after - before).topk(min(self.args.minibatch_size, len(slots))).indices
        return inputs[top], labels[top]
