"""X-DER (Boschini et al., TPAMI 2023): DER++ whose stored logits are revised, and whose future logits are prepared."""

from argparse import ArgumentParser
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone.ops import passes
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.views import Recipe, Views
from models.utils.contrastive import supervised_contrastive
from models.utils.exemplars import balanced_sample, require_slot_per_class
from models.utils.rehearsal import RehearsalModel
from models.utils.side_pass import side_pass
from models.utils.task_memory import keep_first_of_each
from models.utils.training import descend
from utils.flag_types import non_negative_float, positive_float, positive_int, share, whole


class XDer(RehearsalModel):
    """X-DER, extended dark experience replay (Boschini et al., TPAMI 2023).

    Cost: four passes: the stream, two replay batches, and two views each of the stream and of a third replay batch. The
    first task has no replay, and the last has no views.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem of five
    tasks, after that code is changed to skip empty buffer slots. A task there has two steps, so chance plays no part in
    the revision of stored logits; the random revision is tested separately.

    Choices:
    - The loss is that tag's. Today's Mammoth leaves out the constraint on the old classes by default.
    - The defaults are the values published for CIFAR-100 with a buffer of 500.
    - The stream's cross-entropy covers only the current task's classes, so it teaches nothing in a task of one class.
    - A buffer with fewer slots than classes is refused.
    """

    NAME = "xder"
    COMPATIBILITY = ["class-il", "task-il"]
    CAPTURABLE = True
    REFUSED_SWITCHES = {"logit_adjustment": "each of its cross-entropies covers only some of the classes"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--alpha", type=non_negative_float, default=0.3, help="weight of the loss on the stored logits")
        add("--beta", type=non_negative_float, default=0.8, help="weight of the loss on the stored labels")
        add("--gamma", type=share, default=0.85, help="caps revised logits at this share of the true class's")
        add("--lambd", type=non_negative_float, default=0.05, help="weight of the contrastive loss on future logits")
        add("--eta", type=non_negative_float, default=0.001, help="weight of the constraints on old and future logits")
        add("--m", type=non_negative_float, default=0.7, help="margin of the constraints on old and future logits")
        add("--simclr_temp", type=positive_float, default=5.0, help="temperature of the contrastive loss")
        add(
            "--simclr_batch_size", type=positive_int, default=64, help="most stream and most replay images in that loss"
        )
        add("--simclr_num_aug", type=whole(2, 64), default=2, help="views of each image in the contrastive loss")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require_slot_per_class(self.args, self.dataset)
        self.views = Views(self.dataset, Recipe())
        self.task_of_class = torch.full((self.num_classes,), -1, device=self.device)
        self.replays = torch.zeros(
            self.args.buffer_size, dtype=torch.long, device=self.device
        )  # per slot, in this task
        self.future_tasks: list[tuple[int, int]] = []  # each one's first class, and one past its last

    def begin_task(self, dataset: ContinualDataset) -> None:
        self.task_of_class[self.n_past_classes : self.n_seen_classes] = self.current_task
        self.future_tasks = [dataset.get_offsets(task) for task in range(self.current_task + 1, self.n_tasks)]
        self.replays.zero_()

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args, old, seen, terms = self.args, self.n_past_classes, self.n_seen_classes, {}
        if self.buffer.is_empty():
            outputs = all_outputs = self.net(inputs)
            all_labels, distinct = labels, torch.ones_like(labels)
        else:
            (slots1, x1, y1, z1), (slots2, x2, y2, _) = self.draw(), self.draw()
            outputs, outputs1, outputs2 = passes(self.net, inputs, x1, x2)
            terms["replay_logits"] = args.alpha * F.mse_loss(outputs1, z1)
            terms["replay"] = args.beta * self.loss(outputs2[:, :old], y2)
            terms["past_constraint"] = args.eta * self.past_constraint(outputs)
            not_drawn_twice = (slots2[:, None] != slots1).all(1)
            self.revise_at_random(slots1, outputs1, torch.ones_like(slots1, dtype=torch.bool))
            self.revise_at_random(slots2, outputs2, not_drawn_twice)
            all_outputs, all_labels = torch.cat([outputs, outputs1, outputs2]), torch.cat([labels, y1, y2])
            distinct = F.pad(not_drawn_twice, (len(labels) + len(y1), 0), value=True)
        if self.future_tasks:
            terms["future_preparation"] = args.lambd * self.future_preparation(not_aug_inputs, labels)
            terms["future_constraint"] = args.eta * self.future_constraint(all_outputs, all_labels, distinct)
        return descend(self, stream=self.loss(outputs[:, old:seen], labels - old), **terms)

    def draw(self) -> tuple[Tensor, ...]:
        """Slots, augmented images, labels and stored logits."""
        return self.buffer.get_data(self.args.minibatch_size, self.transform, return_index=True)

    def past_constraint(self, outputs: Tensor) -> Tensor:
        """On the stream, the most probable current class should lead the most probable old one by the margin."""
        old, current = outputs[:, : self.n_seen_classes].softmax(1).tensor_split([self.n_past_classes], dim=1)
        return mean_of_positive(old.amax(1).detach() + self.args.m - current.amax(1))

    def future_constraint(self, outputs: Tensor, labels: Tensor, distinct: Tensor) -> Tensor:
        """The largest logit of an image's own task should lead the largest future logit by the margin."""
        own = outputs.masked_fill(self.task_of_class != self.task_of_class[labels, None], -torch.inf)
        return mean_of_positive(distinct * (outputs[:, self.n_seen_classes :].amax(1) + self.args.m - own.amax(1)))

    def future_preparation(self, images: Tensor, labels: Tensor) -> Tensor:
        """A supervised contrastive loss on the logits of each later task."""
        args = self.args
        images, labels = images[: args.simclr_batch_size], labels[: args.simclr_batch_size]
        if not self.buffer.is_empty():
            old_images, old_labels, _ = self.buffer.get_data(args.simclr_batch_size)
            images, labels = torch.cat([old_images, images]), torch.cat([old_labels, labels])
        outputs = side_pass(self.net, self.views(torch.cat([images] * args.simclr_num_aug)))
        labels = labels.repeat(args.simclr_num_aug)
        heads = (F.normalize(outputs[:, first:end]) for first, end in self.future_tasks)
        return torch.stack([supervised_contrastive(z @ z.T / args.simclr_temp, labels) for z in heads]).mean()

    def revise_at_random(self, slots: Tensor, outputs: Tensor, distinct: Tensor) -> None:
        """The n-th time that a slot is replayed in a task, revise it with probability 1/n."""
        self.replays[slots] += distinct
        self.revise(slots, outputs, distinct & (torch.rand(len(slots), device=self.device) * self.replays[slots] < 1))

    @torch.no_grad()
    def revise(self, slots: Tensor, outputs: Tensor, chosen: Tensor) -> None:
        """In the chosen slots, store the net's present logits for the current and the future classes."""
        old, stored = self.n_past_classes, self.buffer.logits[slots]
        revised = self.capped(outputs[:, old:], stored.gather(1, self.buffer.labels[slots, None]))
        self.buffer.logits[slots, old:] = torch.where(chosen[:, None], revised, stored[:, old:])

    def capped(self, logits: Tensor, true_logits: Tensor) -> Tensor:
        """Rows that exceed the true class's logit are scaled so that their maximum is γ times that logit."""
        largest = logits.amax(1, keepdim=True)
        return torch.where(largest > true_logits, logits * self.args.gamma * true_logits / largest, logits)

    @torch.no_grad()
    def end_task(self, dataset: ContinualDataset) -> None:
        """Make room, store the new classes, and revise the logits of all old ones."""
        buffer, data, old, size = self.buffer, dataset.train_loader.dataset, self.n_past_classes, self.args.batch_size
        keep_first_of_each(buffer, "labels", buffer.buffer_size // self.n_seen_classes)
        count = buffer.buffer_size - len(buffer)
        # Whole batches are passed, as the logits depend on a batch's statistics.
        for rows in balanced_sample(data.targets, -(-count // size) * size).split(size):
            inputs, labels, raw = data.batch(rows)[:3]
            logits = side_pass(self.net, inputs)
            if old:
                logits[:, :old] = self.capped(logits[:, :old], logits.gather(1, labels[:, None]))
            buffer.add_data(raw[: buffer.buffer_size - len(buffer)], labels, logits)
        if old:
            for slots in torch.randperm(len(buffer), device=self.device).split(size):
                inputs, labels, _ = buffer.get_data_by_index(slots, self.transform)
                self.revise(slots, side_pass(self.net, inputs), labels < old)


def mean_of_positive(values: Tensor) -> Tensor:
    """0 if no value is positive."""
    return values.relu().sum() / (values > 0).sum().clamp(min=1)
