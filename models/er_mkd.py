"""ER with Momentum Knowledge Distillation (Michel et al., ICML 2024): the teacher is a moving average of the net."""

from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from backbone.ops import passes
from datasets.utils.views import Recipe, Views
from models.utils.moving_average import averaged_copy, move_toward
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend, distillation, frozen_copy
from utils.flag_types import non_negative_float, number, positive_float


class ErMkd(RehearsalModel):
    """ER with Momentum Knowledge Distillation (Michel et al., ICML 2024).

    Cost: two passes over stream and replay together, and one of the teacher without gradient; three nets.

    Scored: the mean of the student's and the teacher's parameters, with the student's BatchNorm statistics.

    Verified: steps on both sides of a task boundary match a literal version of the algorithm in float64.

    Choices:
    - The student sees the image without augmentation, as in the authors' code. Their Eq. 3 gives it to the teacher.
    - Images are normalised, as for every method here. The authors' code leaves them in [0, 1].
    - Their code divides `--ema_alpha` by a factor that is 0.99 in the first 20 steps and then 1. It is left out.
    """

    NAME = "er_mkd"
    CAPTURABLE = True
    REFUSED_SWITCHES = {"augment": "it always makes strong views of its own"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add, rate = (
            RehearsalModel.get_parser(parser).add_argument,
            number(float, "a number between 0 and 1", lambda x: 0 < x < 1),
        )
        add("--kd_lambda", type=non_negative_float, default=5.5, help="weight of the distillation")
        add("--kd_temperature", type=positive_float, default=4.0, help="temperature of the distillation")
        add("--ema_alpha", type=rate, default=0.01, help="how far the teacher moves toward the student in a step")
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.views = Views(self.dataset, Recipe())
        self.teacher, self.midpoint = averaged_copy(self.net), frozen_copy(self.net)
        for weight in self.teacher.parameters():  # it starts near zero, as in the authors' code
            weight.mul_(self.args.ema_alpha / (1 - self.args.ema_alpha))

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        args, loss = self.args, inputs.new_zeros(())
        if not self.buffer.is_empty():
            old_images, old_labels = self.buffer.get_data(args.minibatch_size)
            images = torch.cat([old_images, not_aug_inputs])
            views = self.views(images)
            outputs, plain_outputs = passes(self.net, views, self.views.normalize(images))
            target = self.teacher(views)
            distances = [distillation(student, target, args.kd_temperature) for student in (outputs, plain_outputs)]
            loss = descend(
                self,
                stream_and_replay=self.loss(outputs, torch.cat([old_labels, labels])),
                distillation=args.kd_lambda / 2 * (distances[0] + distances[1]),
            )
            move_toward(self.teacher.parameters(), self.net.parameters(), args.ema_alpha)
        self.buffer.add_data(not_aug_inputs, labels)
        return loss

    def get_optimizer(self, params: Iterable[Any] | None = None, lr: float | None = None) -> Any:
        """One optimiser serves all tasks."""
        return self.opt if self.opt and params is None else super().get_optimizer(params, lr)

    def scored_net(self) -> nn.Module:
        self.midpoint.load_state_dict(self.net.state_dict())
        move_toward(self.midpoint.parameters(), self.teacher.parameters(), 0.5)
        return self.midpoint
