"""LUCIR (Hou et al., CVPR 2019): a cosine classifier, features held near the old ones, and a margin for old classes."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from models.utils import exemplars
from models.utils.rehearsal import RehearsalModel
from models.utils.side_pass import side_pass
from models.utils.training import descend, frozen_copy
from utils.args import MAX_EPOCHS
from utils.flag_types import boolean, non_negative_float, positive_float, positive_int, whole

FITTING_DECAY_STEP = 10


class CosineClassifier(nn.Module):
    """σ·cos(features, a class's weights). Only σ and the weights of the classes of `task` take a gradient."""

    def __init__(self, weight: Tensor, task_starts: Sequence[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(rows.clone() for rows in weight.detach().tensor_split(list(task_starts[1:])))
        self.sigma = nn.Parameter(weight.new_ones(1))
        self.task = 0

    def cosines(self, features: Tensor) -> Tensor:
        weight = torch.cat([rows if task == self.task else rows.detach() for task, rows in enumerate(self.weights)])
        return F.normalize(features) @ F.normalize(weight).T

    def forward(self, features: Tensor) -> Tensor:
        return self.sigma * self.cosines(features)


class Lucir(RehearsalModel):
    """LUCIR, learning a unified classifier incrementally via rebalancing (Hou et al., CVPR 2019).

    Cost: one pass, and from the second task one more through a frozen copy. An epoch covers the task and the buffer.
    Each task ends with `--fitting_epochs` epochs over the buffer that train only the classifier.

    Verified: the weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem in which
    herding has to choose. That code was changed to skip empty buffer slots.

    Choices:
    - As in Mammoth, the classes of later tasks take part in the softmax and the margin, and the fine-tuning's learning
      rate falls to a tenth after 10 steps.
    - The feature distillation is weighted by √(old classes / new classes). With equal tasks, that is Mammoth's weight.
    - The cosine classifier starts from the weights of the backbone's linear one.
    - A buffer with fewer slots than classes is refused.
    """

    NAME = "lucir"
    COMPATIBILITY = ["class-il", "task-il"]
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--lamda_base", type=non_negative_float, default=5.0, help="base weight of the feature distillation")
        add("--lamda_mr", type=non_negative_float, default=1.0, help="weight of the margin ranking loss")
        add("--k_mr", type=positive_int, default=2, help="how many hard negatives the margin loss uses")
        add("--mr_margin", type=non_negative_float, default=0.5, help="margin between cosines in the margin loss")
        add("--fitting_epochs", type=whole(0, MAX_EPOCHS), default=20, help="epochs of fine-tuning on the buffer")
        add("--lr_finetune", type=positive_float, default=0.01, help="learning rate of the fine-tuning")
        add("--imprint_weights", type=boolean, default=True, help="start a new class's weights at its mean features")
        parser.set_defaults(optim_mom=0.9)
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        return exemplars.no_replay_batch(args)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        exemplars.require_slot_per_class(self.args, self.dataset)
        task_starts = [self.dataset.get_offsets(task)[0] for task in range(self.n_tasks)]
        self.net.classifier = CosineClassifier(self.net.classifier.weight, task_starts)
        self.old_net: Any = None

    def begin_task(self, dataset: ContinualDataset) -> None:
        self.net.classifier.task = self.current_task
        if self.current_task > 0 and self.args.imprint_weights:
            self.imprint(dataset.train_loader.dataset)
        exemplars.append_to_task(dataset, self.buffer)

    @torch.no_grad()
    def imprint(self, data: Any) -> None:
        """Point each new class's weights along its mean unit feature, with the mean length of the old weights."""
        weights = list(self.net.classifier.weights)
        length = torch.cat(weights[: self.current_task]).norm(dim=1).mean()
        for rows in exemplars.rows_by_class(data.targets):
            mean = F.normalize(exemplars.features_of(self.net, data, rows, self.transform)).mean(0)
            weights[self.current_task][data.targets[rows[0]] - self.n_past_classes] = length * F.normalize(mean, dim=0)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        features = self.net(inputs, returnt="features")
        terms = self.classifier_terms(features, labels)
        if self.old_net is not None:  # the less-forget constraint
            weight = self.args.lamda_base * math.sqrt(self.n_past_classes / self.n_classes_current_task)
            similarity = F.cosine_similarity(features, self.old_net(inputs, returnt="features"))
            terms["distillation"] = weight * (1 - similarity).mean()
        return descend(self, **terms)

    def classifier_terms(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The cross-entropy, and for images of old classes a margin over the closest other classes that are not old."""
        args, cosines, old = self.args, self.net.classifier.cosines(features), self.n_past_classes
        terms = {"stream_and_replay": self.loss(self.net.classifier.sigma * cosines, labels)}
        if old:
            rivals = cosines[:, old:].topk(min(args.k_mr, self.num_classes - old)).values
            shortfall = (args.mr_margin - cosines.gather(1, labels[:, None]) + rivals).relu().mean(1)
            is_old = labels < old
            terms["margin"] = args.lamda_mr * (shortfall * is_old).sum() / is_old.sum().clamp(min=1)
        return terms

    def end_task(self, dataset: ContinualDataset) -> None:
        self.old_net = frozen_copy(self.net)
        exemplars.keep_herded(self, dataset)
        self.fine_tune()

    def fine_tune(self) -> None:
        """Train the classifier alone on the buffer, where the classes are balanced."""
        args, stored = self.args, self.buffer.get_all_data()
        optimiser = torch.optim.SGD(
            self.net.classifier.parameters(), args.lr_finetune, momentum=args.optim_mom, weight_decay=args.optim_wd
        )
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [FITTING_DECAY_STEP], gamma=0.1)
        for _ in range(args.fitting_epochs):
            for inputs, labels in exemplars.shuffled_batches(self, *stored):
                with torch.no_grad():
                    features = side_pass(self.net, inputs, returnt="features")
                torch.stack([*self.classifier_terms(features, labels).values()]).sum().backward()
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
