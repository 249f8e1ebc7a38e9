"""BiC (Wu et al., CVPR 2019): replay with distillation, then two parameters correct the bias toward the new classes."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.exemplars import append_to_task, narrow_task, no_replay_batch, raw_images, shuffled_batches
from models.utils.rehearsal import RehearsalModel
from models.utils.task_memory import keep_first_of_each, random_samples, room, share_per_task, too_few_slots
from models.utils.training import descend, frozen_copy
from utils.args import MAX_EPOCHS
from utils.errors import Refusal
from utils.flag_types import boolean, positive_float, probability, whole

CORRECTION_LR = 0.001


class Bic(RehearsalModel):
    """BiC, bias correction (Wu et al., CVPR 2019).

    Cost: one pass, and from the second task one more through a frozen copy. An epoch covers the task and the buffer.
    Each task but the first ends with `--bic_epochs` epochs of forward passes over the held-out images.

    Scored: the net with a·logit + b in place of the logits of the latest task's classes. Within a task,
    `--eval_epochs` scores the net without this correction.

    Verified: the weights and the corrected outputs agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a
    small problem in which both hold out the same images. That code was changed to skip empty buffer slots.

    Choices:
    - As in Mammoth, the distillation has the weight 1 / (number of tasks so far), and a task's share of the buffer is
      drawn from all that it trained on, old exemplars included. PyCIL's weight is old classes / all classes so far.
    - If a small buffer yields no held-out image, that task is not corrected.
    - With fewer slots than tasks, the earliest tasks keep one image each.
    """

    NAME = "bic"
    COMPATIBILITY = ["class-il", "task-il"]
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--temp", type=positive_float, default=2.0, help="temperature of the distillation")
        add("--valset_split", type=probability, default=0.1, help="share of the buffer held out to fit the correction")
        add("--bic_epochs", type=whole(0, MAX_EPOCHS), default=250, help="epochs of fitting the correction")
        add("--distill_after_bic", type=boolean, default=True, help="distil from the corrected net, not the plain one")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        yield from no_replay_batch(args)
        yield from too_few_slots(args)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.net.classifier, nn.Linear) or self.net.classifier.bias is None:
            raise Refusal(f"--model bic needs a linear classifier with a bias, which {self.args.backbone} lacks")
        self.old_net: Any = None  # the teacher
        self.corrected_net: Any = None  # exists from the end of a task until the next one begins
        self.held_out: tuple[Tensor, ...] = ()  # raw images and labels
        self.correction = {"a": 1.0, "b": 0.0}

    def scored_net(self) -> nn.Module:
        return self.net if self.corrected_net is None else self.corrected_net

    def begin_task(self, dataset: ContinualDataset) -> None:
        if self.current_task > 0:
            self.old_net = self.corrected_net if self.args.distill_after_bic else frozen_copy(self.net)
            self.corrected_net = None
            append_to_task(dataset, self.buffer)
            data = dataset.train_loader.dataset
            held = self.draw_held_out(data)
            self.held_out = raw_images(data, held), data.targets[held]
            narrow_task(dataset, ~held)

    def draw_held_out(self, data: Any) -> Tensor:
        """A mask of the task and the buffer behind it: some of the buffer, and as many new images, but not all."""
        old = torch.rand(len(self.buffer), device=self.device) < self.args.valset_split
        n_new = len(data) - len(old)
        return torch.cat([torch.randperm(n_new, device=self.device) < old.sum().clamp(max=n_new - 1), old])

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        outputs = self.net(inputs)
        classification = self.loss(outputs[:, : self.n_seen_classes], labels)
        if self.old_net is None:
            return descend(self, stream=classification)
        weight, temp, old = 1 / (self.current_task + 1), self.args.temp, self.n_past_classes
        targets = (self.old_net(inputs)[:, :old] / temp).softmax(1)
        return descend(
            self,
            stream_and_replay=(1 - weight) * classification,
            distillation=weight * temp**2 * F.cross_entropy(outputs[:, :old] / temp, targets),
        )

    def end_task(self, dataset: ContinualDataset) -> None:
        self.corrected_net = net = frozen_copy(self.net)
        a, b = self.fit_correction(net)
        new = slice(self.n_past_classes, self.n_seen_classes)
        net.classifier.weight[new] *= a
        net.classifier.bias[new] = a * net.classifier.bias[new] + b
        self.correction, self.held_out = {"a": a, "b": b}, ()

        share = share_per_task(self.buffer, self.current_task + 1)
        keep_first_of_each(self.buffer, "task_labels", share)
        if count := room(self.buffer, share):
            _, labels, raw = random_samples(dataset, count)
            self.buffer.add_data(raw, labels, task_labels=torch.full_like(labels, self.current_task))

    def fit_correction(self, net: nn.Module) -> tuple[float, float]:
        """The a and b for the new classes' logits that minimise the loss on the held-out images."""
        a, b = (torch.tensor(start, device=self.device, requires_grad=True) for start in (1.0, 0.0))
        optimiser = torch.optim.Adam([a, b], lr=CORRECTION_LR)
        for _ in range(self.args.bic_epochs if self.held_out and len(self.held_out[0]) else 0):
            for inputs, labels in shuffled_batches(self, *self.held_out):
                old, new, _ = net(inputs).tensor_split([self.n_past_classes, self.n_seen_classes], dim=1)
                self.loss(torch.cat([old, a * new + b], dim=1), labels).backward()
                optimiser.step()
                optimiser.zero_grad()
        return a.item(), b.item()

    def task_report(self) -> dict[str, Any]:
        return dict(self.correction)
