"""Co2L: contrastive learning of the task, distillation of the relations between samples, then a linear classifier."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.views import Recipe, Views
from models.utils.contrastive import relation_distillation, supervised_contrastive
from models.utils.exemplars import append_to_task, balanced_sample, raw_images, refill
from models.utils.extra_epochs import DEBUG_STEPS
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, evaluating, frozen_copy
from utils.args import MAX_EPOCHS
from utils.flag_types import non_negative_float, positive_float, positive_int, probability, share, whole

BASE_TEMPERATURE, WARMUP_LR, FINAL_LR_SHARE = 0.07, 0.01, 0.001


class Co2l(RehearsalModel):
    """Co2L, contrastive continual learning (Cha et al., ICCV 2021).

    Cost: one pass over two views of the batch, and from the second task one more through a frozen copy. An epoch covers
    the task and the buffer. Each task ends with `--linear_epochs` epochs that train only a linear classifier.

    Scored: the backbone with that classifier, which is fitted from scratch on the task and the buffer. `--eval_epochs`
    therefore uses the previous task's classifier.

    Verified: a step, the schedule, the linear evaluation and the buffer are tested against a slow, literal version of
    the algorithm. The weights have not been compared with those of the authors' code.

    Choices:
    - The backbone's initialisation and the handling of a short last batch (`--drop_last`) are the same as for the other
      methods here. Both differ from the authors' code.
    - The 500 epochs of the first task, the 10 of warm-up and the 100 of linear evaluation are scaled by `--n_epochs` /
      `--full_epochs`. The linear classifier's learning rate decays after 60, 75 and 90% of its epochs.
    - The learning rate changes once per epoch, also in the warm-up; `--scheduler_mode iter` changes it at each step.
      The warm-up rises to the rate that the schedule has at its end.
    - The projection head's hidden layer is as wide as the features.
    - If the buffer does not divide evenly among the classes, randomly chosen classes get one more image.
    - Where classes recur (GCIL), the anchors are the images of all classes in the current task.
    """

    NAME = "co2l"
    COMPATIBILITY = ["class-il", "task-il", "general-continual"]  # the anchors are the new classes
    CAPTURABLE = True
    REFUSED_SWITCHES = {
        "augment": "it makes views of its own",
        "average_weights": "its head is fitted to the features of the net that trains",
        "logit_adjustment": "its steps have no cross-entropy",
    }

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add, epochs = RehearsalModel.get_parser(parser).add_argument, whole(1, 500 * MAX_EPOCHS)
        add("--temp", type=positive_float, default=0.5, help="temperature of the contrastive loss")
        add("--current_temp", type=positive_float, default=0.2, help="the trained net's temperature in distillation")
        add("--past_temp", type=positive_float, default=0.01, help="the frozen net's temperature in distillation")
        add("--distill_power", type=non_negative_float, default=1.0, help="weight of the distillation")
        add("--min_area", type=share, default=0.2, help="smallest share of an image's area that a crop keeps")
        add("--blur", type=probability, default=0.0, help="probability that a view is blurred")
        add("--full_epochs", type=epochs, default=100, help="the --n_epochs at which all phases have full length")
        add("--start_epoch", type=epochs, help="epochs of the first task (default: 500, scaled)")
        add("--warmup_epochs", type=whole(0, MAX_EPOCHS), help="epochs of rising learning rate (default: 10, scaled)")
        add("--linear_epochs", type=epochs, help="epochs of the linear evaluation (default: 100, scaled)")
        add("--linear_lr", type=positive_float, default=1.0, help="learning rate of the linear evaluation")
        add("--linear_batch_size", type=positive_int, default=256, help="batch size of the linear evaluation")
        parser.set_defaults(optim_mom=0.9, optim_wd=1e-4, lr_scheduler="cosine")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        for name, full, least in (("start_epoch", 500, 1), ("warmup_epochs", 10, 0), ("linear_epochs", 100, 1)):
            if getattr(args, name) is None:
                setattr(args, name, max(least, full * args.n_epochs // args.full_epochs))
        if args.warmup_epochs >= (shortest := min(args.n_epochs, args.start_epoch)):
            yield f"--warmup_epochs {args.warmup_epochs} never ends in a task of {shortest} epochs"
        if args.minibatch_size != args.batch_size:
            yield "--minibatch_size is ignored: co2l shuffles its buffer into the task"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        width = self.net.feature_dim
        self.projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        self.old_net: Any = None
        self.old_projection: Any = None
        self.views = Views(self.dataset, Recipe(min_area=self.args.min_area, blur=self.args.blur))
        self.is_current = torch.zeros(self.num_classes, dtype=torch.bool, device=self.device)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args, views, labels = self.args, self.views.pair(not_aug_inputs), labels.repeat(2)
        similarity = cosines(self.net, self.projection, views)
        anchors = supervised_contrastive(similarity / args.temp, labels) * self.is_current[labels]
        terms = {"contrastive": args.temp / BASE_TEMPERATURE * anchors.mean()}
        if self.old_net is not None:
            old_similarity = cosines(self.old_net, self.old_projection, views)
            distillation = relation_distillation(similarity / args.current_temp, old_similarity / args.past_temp)
            terms["distillation"] = args.distill_power * distillation
        return descend(self, **terms)

    def begin_task(self, dataset: ContinualDataset) -> None:
        self.is_current.zero_().index_fill_(0, dataset.train_loader.dataset.targets, True)
        append_to_task(dataset, self.buffer)

    def end_task(self, dataset: ContinualDataset) -> None:
        data = dataset.train_loader.dataset
        self.fit_classifier(data)
        refill(self.buffer, data, balanced_sample(data.targets, self.args.buffer_size))
        self.old_net, self.old_projection = frozen_copy(self.net).train(), frozen_copy(self.projection)

    def fit_classifier(self, data: Any) -> None:
        """The linear evaluation: a new classifier on frozen features, with each class drawn equally often."""
        args, classifier = self.args, self.net.classifier
        classifier.reset_parameters()
        optimiser = torch.optim.SGD(classifier.parameters(), args.linear_lr, momentum=0.9)
        chances = 1 / data.targets.bincount()[data.targets]
        for epoch in range(args.linear_epochs):
            decays = sum(100 * epoch >= percent * args.linear_epochs for percent in (60, 75, 90))
            optimiser.param_groups[0]["lr"] = args.linear_lr * 0.2**decays
            batches = chances.multinomial(len(data), replacement=True).split(args.linear_batch_size)
            for rows in batches[: DEBUG_STEPS if args.debug_mode else None]:
                with evaluating(self.net):
                    features = self.features(self.views(raw_images(data, rows)))
                self.loss(classifier(features), data.targets[rows]).backward()
                optimiser.step()
                optimiser.zero_grad()

    def get_parameters(self) -> Iterable[Tensor]:
        return [*self.net.parameters(), *self.projection.parameters()]

    def epochs_in_task(self, task: int) -> int:
        return self.args.n_epochs if task else self.args.start_epoch

    def lr_factor(self, elapsed: int, length: int) -> float:
        """A linear warm-up that leads into the schedule. The cosine ends above zero."""
        warmup = self.args.warmup_epochs * length // self.epochs_in_task(self.current_task)
        factor = super().lr_factor(max(elapsed, min(warmup, length)), length)
        if factor is None:
            factor = 1.0
        elif self.args.lr_scheduler == "cosine":
            factor = FINAL_LR_SHARE + (1 - FINAL_LR_SHARE) * factor
        start = min(WARMUP_LR / self.args.lr, 1)
        return start + (factor - start) * elapsed / warmup if elapsed < warmup else factor


def cosines(net: nn.Module, projection: nn.Module, views: Tensor) -> Tensor:
    """Between the projections of every two views."""
    z = F.normalize(projection(net(views, returnt="features")))
    return z @ z.T
