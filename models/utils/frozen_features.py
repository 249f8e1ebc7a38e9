"""The base class of methods that take no gradient steps, and fit a classifier to the features of a frozen net."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from models.utils.continual_model import ContinualModel

NO_STEPS = "it takes no gradient steps"


class FrozenFeatureModel(ContinualModel):
    """One pass gathers a task's features. A subclass defines `fit` and `scores`; only seen classes can be predicted."""

    REFUSED_SWITCHES = dict.fromkeys(("optimizer", "average_weights", "logit_adjustment"), NO_STEPS)

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.set_defaults(freeze="all", augment=False, n_epochs=1, lr_steps=[], batch_size=64, drop_last=False)
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        if args.freeze != "all":
            raise ValueError(f"--model {args.model} needs --freeze all: {NO_STEPS}")
        if args.n_epochs != 1:
            yield f"--n_epochs is ignored: {args.model} sees each image once"
            args.n_epochs = 1
        if args.backbone == "resnet18" and not args.loadcheck:
            yield f"{args.model} never trains its net, which is random: try --backbone timm/resnet18.a1_in1k"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batches: list[tuple[Tensor, Tensor]] = []  # the features and labels of the current task
        self.seen = torch.zeros(self.num_classes, dtype=torch.bool, device=self.device)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Learn a task from all of its features, which are in float64."""
        raise NotImplementedError

    def scores(self, features: Tensor) -> Tensor:
        """(images, classes), from features in float64. The scores of classes not yet seen are not used."""
        raise NotImplementedError

    @torch.no_grad()
    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        self.batches.append((self.features(inputs), labels))
        return inputs.new_zeros(())  # there is no loss

    def end_task(self, dataset: Any) -> None:
        features, labels = map(torch.cat, zip(*self.batches, strict=True))
        self.batches = []
        self.fit(features.double(), labels)
        self.seen[labels] = True

    def scored_net(self) -> torch.nn.Module:
        return self.net

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(self.features(x).double()).to(x.dtype).where(self.seen, -torch.inf)
