"""What La-MAML and VR-MCL share: an inner loop with a learned step size for each weight, and its gradient."""

from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import clip_grad_norm_

from backbone.ops import execution
from models.utils.rehearsal import RehearsalModel
from models.utils.side_pass import side_pass
from utils.flag_types import boolean, positive_float, positive_int, whole


class Episode(NamedTuple):
    """The data of one meta-update."""

    chunks: list[tuple[Tensor, Tensor]]  # the stream's batch, shuffled and cut up: images and labels
    inputs: Tensor  # the query set: the stream's batch, then a draw from the buffer
    labels: Tensor
    from_stream: int  # how many of the query set


class LookAheadModel(RehearsalModel):
    """A subclass defines `query_loss` and `meta_update`. The optimiser, with `--lr`, trains the step sizes."""

    COMPATIBILITY = ["class-il", "task-il"]  # the inner loop needs a task's own logits
    REFUSED_SWITCHES = {
        "optimizer": "its optimiser trains step sizes, not weights",
        "logit_adjustment": "each of its cross-entropies covers only some of the classes",
    }

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha_init", type=positive_float, default=0.1, help="initial step size of each weight; --lr trains it")
        add("--inner_batch_size", type=positive_int, default=8, help="images per step of the inner loop")
        add("--grad_clip_norm", type=positive_float, default=1.0, help="clips inner gradients by value, outer by norm")
        add("--second_order", type=boolean, default=True, help="differentiate through the inner loop's gradients")
        add("--meta_update_per_batch", type=whole(1, 1000), default=1, help="meta-updates for each stream batch")
        parser.set_defaults(lr=0.25)
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.step_sizes = nn.ParameterList(torch.full_like(weight, self.args.alpha_init) for weight in self.weights())

    def query_loss(self, outputs: Tensor, episode: Episode) -> Tensor:
        """The loss of the logits for the query set."""
        raise NotImplementedError

    def meta_update(self, episode: Episode) -> Tensor:
        """Update the weights, the step sizes and BatchNorm's statistics, and return the meta-loss."""
        raise NotImplementedError

    def get_parameters(self) -> Iterable[Tensor]:
        return self.step_sizes

    def weights(self) -> list[Tensor]:
        """θ, to be changed in place."""
        return [weight.detach() for weight in self.net.parameters()]

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, epoch: int = 0) -> Tensor:
        losses = [self.meta_update(self.episode(inputs, labels)) for _ in range(self.args.meta_update_per_batch)]
        if epoch == 0:  # each image is offered once
            self.buffer.add_data(not_aug_inputs, labels)
        self.loss_terms["query"] = loss = torch.stack(losses).mean()
        return loss

    def episode(self, inputs: Tensor, labels: Tensor) -> Episode:
        order = torch.rand(len(inputs), device=self.device).argsort()
        chunks = [(inputs[rows], labels[rows]) for rows in order.split(self.args.inner_batch_size)]
        if self.buffer.is_empty():
            return Episode(chunks, inputs, labels, len(inputs))
        old_inputs, old_labels = self.replay()
        return Episode(chunks, torch.cat([inputs, old_inputs]), torch.cat([labels, old_labels]), len(inputs))

    def look_ahead(self, weights: Sequence[Tensor], episode: Episode) -> tuple[Tensor, list[Tensor]]:
        """The meta-loss of the inner loop from `weights`, and its clipped gradient with respect to them.

        The gradient of the step sizes adds to what they hold, and is then clipped.
        """
        start = fast = [weight.detach().requires_grad_() for weight in weights]
        names = [name for name, _ in self.net.named_parameters()]
        first, end, limit = self.n_past_classes, self.n_seen_classes, self.args.grad_clip_norm

        def logits(at: Sequence[Tensor], inputs: Tensor) -> Tensor:
            return side_pass(self.net, inputs, dict(zip(names, at, strict=True)))

        losses = []
        for inputs, labels in episode.chunks:
            with execution(kernels=None), sdpa_kernel(SDPBackend.MATH):  # only this pass is differentiated twice
                inner_loss = self.loss(logits(fast, inputs)[:, first:end], labels - first)
            gradients = torch.autograd.grad(
                inner_loss, fast, create_graph=self.args.second_order, materialize_grads=True
            )
            fast = [w - a * g.clamp(-limit, limit) for w, a, g in zip(fast, self.step_sizes, gradients, strict=True)]
            losses.append(self.query_loss(logits(fast, episode.inputs), episode))

        meta_loss = torch.stack(losses).mean()
        meta_loss.backward()
        clip_grad_norm_(start, limit)
        clip_grad_norm_(self.step_sizes, limit)
        return meta_loss.detach(), [torch.zeros_like(w) if w.grad is None else w.grad for w in start]

    def update_step_sizes(self) -> None:
        self.opt.step()
        self.opt.zero_grad()

    def decay(self) -> float:
        """What the schedule leaves of `--lr`. The weights' update shrinks alike."""
        return self.opt.param_groups[0]["lr"] / self.args.lr

    @torch.no_grad()
    def track_statistics(self, episode: Episode) -> None:
        """An ordinary pass over the query set, for BatchNorm's running statistics."""
        self.net(episode.inputs)
