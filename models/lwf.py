"""LwF (Li and Hoiem, ECCV 2016): on the new images, the old classes keep the outputs that they had."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from models.utils.continual_model import ContinualModel
from models.utils.extra_epochs import epoch_batches
from models.utils.training import descend, evaluating, whole_task
from utils.args import MAX_EPOCHS
from utils.flag_types import non_negative_float, positive_float, whole


class Lwf(ContinualModel):
    """Learning without Forgetting (Li and Hoiem, ECCV 2016).

    Cost: one pass. The old classes' logits are kept for each image of the task. Each task but the first begins with
    `--head_epochs` epochs that train only the classifier.

    Verified: the weights agree with Mammoth's code (tags neurips2020 and tpami2023) to 1e-13 in float64, on a small
    problem of three tasks, after that code is changed to record logits on normalised images. Without the change they
    differ by up to 0.1. A step and a task's start are also tested against a slow, literal version of the algorithm.

    Choices:
    - The old logits are recorded on normalised images. Mammoth records them on raw images, which its net never sees in
      training.
    - `--wd_reg` is the weight penalty of the tag neurips2020. Later versions use `--optim_wd`, as does our preset for
      seq-cifar100.
    - `--softmax_temp` takes effect. Both of Mammoth's tags ignore it and use 2.
    - The classifier's warm-up uses plain SGD at a constant `--lr`, whatever the optimiser and the schedule.
    """

    NAME = "lwf"
    COMPATIBILITY = ["class-il", "task-il"]
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = parser.add_argument
        add("--alpha", type=non_negative_float, default=3.0, help="weight of the distillation")
        add("--softmax_temp", type=positive_float, default=2.0, help="temperature of the distillation")
        add("--wd_reg", type=non_negative_float, default=5e-4, help="weight of the sum of all squared parameters")
        add("--head_epochs", type=whole(0, MAX_EPOCHS), help="epochs of the head's warm-up (default: --n_epochs)")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        if args.head_epochs is None:
            args.head_epochs = args.n_epochs
        return ()

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor, logits: Tensor | None = None) -> Tensor:
        args, outputs = self.args, self.net(inputs)
        terms = {"stream": self.loss(outputs[:, : self.n_seen_classes], labels)}
        if logits is not None:
            old_outputs, targets = outputs[:, : self.n_past_classes], (logits / args.softmax_temp).softmax(1)
            terms["distillation"] = args.alpha * F.cross_entropy(old_outputs / args.softmax_temp, targets)
        if args.wd_reg:
            terms["decay"] = args.wd_reg * torch.stack([p.square().sum() for p in self.net.parameters()]).sum()
        return descend(self, **terms)

    def begin_task(self, dataset: Any) -> None:
        if self.current_task > 0:
            with evaluating(self.net):
                self.warm_up_head(dataset)
                normalise = dataset.get_normalization_transform()
                logits = torch.cat([self.net(normalise(raw)) for _, _, raw in whole_task(self, dataset)])
            dataset.train_loader.dataset.add_extra_return_field("logits", logits[:, : self.n_past_classes].clone())

    def warm_up_head(self, dataset: Any) -> None:
        """Fit the new classes' logits to the frozen features."""
        head, first, end = self.net.classifier, self.n_past_classes, self.n_seen_classes
        optimiser = torch.optim.SGD(head.parameters(), lr=self.args.lr)
        for _ in range(self.args.head_epochs):
            for inputs, labels, *_ in epoch_batches(self, dataset):
                features = self.net(inputs, returnt="features")
                with torch.enable_grad():
                    self.loss(head(features)[:, first:end], labels - first).backward()
                optimiser.step()
                optimiser.zero_grad()
