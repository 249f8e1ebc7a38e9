"""GCR: DER++ with a contrastive term, on a weighted buffer whose gradient stands for that of the data."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone.ops import passes
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.views import Recipe, Views
from models.utils.contrastive import supervised_contrastive
from models.utils.matching_pursuit import select_by_class
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, evaluating
from utils.args import MAX_BUFFER_SIZE
from utils.buffer import Buffer
from utils.flag_types import non_negative_float, whole

TEMPERATURE = 0.07


class Gcr(RehearsalModel):
    """GCR, gradient coreset replay (Tiwari et al., CVPR 2022).

    Cost: four passes: the stream, and three replay batches, the last in two views. Besides the buffer it keeps a pool
    of `--reservoir_size` images of the current task. Each task ends with a pass over both, and a matching pursuit for
    each class that selects the new buffer.

    Verified: a step and a task's end are tested against a slow, literal version of the algorithm, which takes each
    image's gradient from autograd. The authors' release does not run unchanged, and we have not compared weights with
    it.

    Choices:
    - `--gamma` is 0.1. The release's default of 0 would turn off the contrastive loss that the paper uses.
    - The learning rate is constant on every benchmark, as in the release.
    - The pool is as large as the buffer. The release's holds 200 images.
    - Images that all fit into their share of the buffer are kept with their weights, without a selection.
    - The gradients for the selection are computed in eval mode.
    - A class's quota is rounded to the nearest whole number. If the quotas then exceed the budget, random images are
      removed.
    - The pursuit drops an image whose weight is zero, as it does for a negative weight.
    """

    NAME = "gcr"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha", type=non_negative_float, default=0.1, help="weight of the loss on the stored logits")
        add("--beta", type=non_negative_float, default=0.5, help="weight of the loss on the stored labels")
        add("--gamma", type=non_negative_float, default=0.1, help="weight of the contrastive loss")
        add("--reservoir_size", type=whole(1, MAX_BUFFER_SIZE), help="images in the pool (default: --buffer_size)")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        args.reservoir_size = args.reservoir_size or args.buffer_size
        return ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pool = Buffer(self.args.reservoir_size, self.device)  # the current task; `buffer` is the coreset
        self.past_offers = 0
        self.views = Views(self.dataset, Recipe())

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args, terms = self.args, {}
        if self.buffer.is_empty() and self.pool.is_empty():
            outputs = self.net(inputs)
        else:
            (x1, _, z1, w1), (x2, y2, _, w2), (x3, y3, _, w3) = self.replay(), self.replay(), self.replay()
            draws = self.transform(x1), self.transform(x2), self.views.pair(x3)
            outputs, first, second, third = passes(self.net, inputs, *draws)
            directions = F.normalize(third)
            contrast = supervised_contrastive(directions @ directions.T / TEMPERATURE, y3.repeat(2))
            terms["replay_logits"] = args.alpha * w1 @ (first - z1).square().mean(1)
            terms["replay"] = args.beta * w2 @ self.loss(second, y2, reduction="none")
            terms["contrastive"] = args.gamma * w3.repeat(2) @ contrast
        loss = descend(self, stream=self.loss(outputs, labels), **terms)

        offered = (outputs.argmax(1) == labels) | (args.n_epochs == 1)
        tasks, weights = torch.full_like(labels, self.current_task), outputs.new_ones(len(labels))
        store(self.pool, *(values[offered] for values in (not_aug_inputs, labels, outputs, tasks, weights)))
        return loss

    def replay(self) -> tuple[Tensor, ...]:
        """Raw images, labels, logits, and weights that sum to 1. The pool's share is its share of all offers."""
        size, offers, parts = self.args.minibatch_size, self.pool.num_seen_examples, []
        reach = min(len(self.pool), -(-self.args.buffer_size // (self.current_task + 1)))
        from_pool = min(reach, size if self.buffer.is_empty() else size * offers // (offers + self.past_offers))
        if from_pool:
            parts.append(self.pool.get_data_by_index(torch.randperm(reach, device=self.device)[:from_pool]))
        if not self.buffer.is_empty():
            parts.append(self.buffer.get_data(size - from_pool))
        images, labels, logits, _, weights = map(torch.cat, zip(*parts, strict=True))
        return images, labels, logits, weights / weights.sum()

    def end_task(self, dataset: ContinualDataset) -> None:
        """Shrink each old task's part to an equal share, and fill the rest of the buffer from the pool."""
        size, parts = self.args.buffer_size, []
        if not self.buffer.is_empty():
            for task in self.buffer.task_labels[: len(self.buffer)].unique():
                slots = self.buffer.task_labels[: len(self.buffer)] == task
                part = self.buffer.get_data_by_index(slots.nonzero().flatten())
                parts.append(self.select(size // (self.current_task + 1), *part))
        if not self.pool.is_empty():
            parts.append(self.select(size - sum(len(part[0]) for part in parts), *self.pool.get_all_data()))
        self.past_offers += self.pool.num_seen_examples
        self.pool.empty()
        self.buffer.empty()
        for part in parts:
            store(self.buffer, *part)

    def select(
        self, budget: int, images: Tensor, labels: Tensor, logits: Tensor, tasks: Tensor, weights: Tensor
    ) -> tuple[Tensor, ...]:
        """The samples, with new weights, whose gradients for the classifier best add up to those of all."""
        if budget >= len(labels):
            return images, labels, logits, tasks, weights
        with evaluating(self.net):
            results = [self.net(self.transform(part), returnt="both") for part in images.split(128)]
        outputs, features = map(torch.cat, zip(*results, strict=True))
        errors = self.args.alpha * 2 * (outputs - logits) / self.num_classes
        errors += self.args.beta * (outputs.softmax(1) - F.one_hot(labels, self.num_classes))
        errors, features = (weights[:, None] * errors).cpu().double(), features.cpu().double()

        def gram_of(rows: Tensor) -> Tensor:
            """A sample's gradient is the outer product of its error with its features and a 1 for the bias."""
            return (errors[rows] @ errors[rows].T) * (features[rows] @ features[rows].T + 1)

        rows, found = select_by_class(gram_of, labels.cpu(), budget)
        found = found.to(weights).clamp(min=torch.finfo(weights.dtype).tiny)
        return images[rows], labels[rows], logits[rows], tasks[rows], found


def store(buffer: Buffer, images: Tensor, labels: Tensor, logits: Tensor, tasks: Tensor, weights: Tensor) -> None:
    if len(images):
        buffer.add_data(images, labels, logits, tasks, weights=weights)
