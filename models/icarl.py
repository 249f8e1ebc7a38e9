"""iCaRL (Rebuffi et al., CVPR 2017): distil the old classes' outputs, and classify by the nearest mean of exemplars."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.exemplars import append_to_task, features_of, keep_herded, no_replay_batch, require_slot_per_class
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, frozen_copy


class ICarl(RehearsalModel):
    """iCaRL, incremental classifier and representation learning (Rebuffi et al., CVPR 2017).

    Cost: one pass, and from the second task one more through a frozen copy. An epoch covers the task and the buffer.

    Scored: the negative squared distance from an image's features to the mean of each class's exemplars. The means
    are computed after each task, so `--eval_epochs` uses the previous task's.

    Verified: the weights and the class means agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small
    problem in which herding has to choose. That code was changed to skip empty buffer slots.

    Choices:
    - The loss and the features follow that tag. Today's Mammoth normalises the features and adds mirrored exemplars,
      and PyCIL uses a softmax loss.
    - The class means are exact. That tag gives later batches of exemplars more weight, and counts empty slots as
      black images of class 0.
    - A buffer with fewer slots than classes is refused.
    """

    NAME = "icarl"
    COMPATIBILITY = ["class-il", "task-il"]
    CAPTURABLE = True
    REFUSED_SWITCHES = {"logit_adjustment": "it trains with a sigmoid loss, not a softmax cross-entropy"}
    class_means: Tensor
    has_mean: Tensor

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        return no_replay_batch(args)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        require_slot_per_class(self.args, self.dataset)
        self.old_net: Any = None
        self.register_buffer("class_means", torch.zeros(self.num_classes, self.net.feature_dim))
        self.register_buffer("has_mean", torch.zeros(self.num_classes, dtype=torch.bool))

    def forward(self, x: Tensor) -> Tensor:
        distances = torch.cdist(self.net(x, returnt="features"), self.class_means)
        return (-distances.square()).where(self.has_mean, torch.finfo(distances.dtype).min)

    def begin_task(self, dataset: ContinualDataset) -> None:
        append_to_task(dataset, self.buffer)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        """The targets are the labels for the new classes, and the frozen net's outputs for the old."""
        old, seen = self.n_past_classes, self.n_seen_classes
        outputs = self.net(inputs)[:, :seen]
        targets = torch.zeros_like(outputs).scatter_(1, labels[:, None], 1)
        if self.old_net is not None:
            targets[:, :old] = self.old_net(inputs)[:, :old].sigmoid()
        return descend(self, labels_and_distillation=F.binary_cross_entropy_with_logits(outputs, targets))

    def end_task(self, dataset: ContinualDataset) -> None:
        self.old_net = frozen_copy(self.net)
        data, normalise = dataset.train_loader.dataset, dataset.get_normalization_transform()
        for rows in keep_herded(self, dataset):
            label = data.targets[rows[0]]
            self.class_means[label], self.has_mean[label] = features_of(self.net, data, rows, normalise).mean(0), True
