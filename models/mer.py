"""MER (Riemer et al., ICLR 2019): experience replay inside two Reptile updates."""

from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.flag_types import boolean, share, whole


class Mer(RehearsalModel):
    """Meta-Experience Replay (Riemer et al., ICLR 2019).

    Cost: one net; a pass and an optimiser step for each image of the draw and of the batch, so 33 for each image of
    the stream.

    Verified: steps on both sides of a task boundary match a literal version of the algorithm in float64.

    Choices:
    - One step per image, the stream's last, as in the code of VR-MCL. `--per_sample 0` takes one step on all of them,
      as Mammoth does; with `--beta 1 --gamma 1` that is ER.
    - The stream comes one image at a time, with a draw of 32. Under a larger `--batch_size` the whole batch takes that
      image's place: it follows one draw, which then has `--batch_size` images unless `--minibatch_size` is given.
    - Values are published for MNIST only. We keep their `--beta`, `--gamma` and `--batch_num` and their single epoch.
    - Reptile moves the parameters. BatchNorm's running statistics stay as the passes leave them.
    """

    NAME = "mer"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--beta", type=share, default=1.0, help="the share of the progress on one draw that is kept")
        add("--gamma", type=share, default=1.0, help="the share of the progress on all draws that is kept")
        add("--batch_num", type=whole(1, 1000), default=1, help="draws from the buffer for each batch of the stream")
        add("--per_sample", type=boolean, default=True, help="0 takes one step on a draw and the batch together")
        parser.set_defaults(batch_size=1)
        return parser

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        losses = []
        with self.reptile(self.args.gamma):
            for _ in range(self.args.batch_num):
                x, y = inputs, labels
                if not self.buffer.is_empty():
                    old_inputs, old_labels = self.replay()
                    x, y = torch.cat([old_inputs, inputs]), torch.cat([old_labels, labels])
                size = 1 if self.args.per_sample else len(x)
                with self.reptile(self.args.beta):
                    for images, targets in zip(x.split(size), y.split(size), strict=True):
                        losses.append(descend(self, stream_and_replay=self.loss(self.net(images), targets)))
        self.buffer.add_data(not_aug_inputs, labels)
        self.loss_terms["stream_and_replay"] = loss = torch.stack(losses).mean()
        return loss

    @contextmanager
    def reptile(self, rate: float) -> Iterator[None]:
        """θ ← θ₀ + rate·(θ − θ₀), where θ₀ is the weights on entering."""
        weights = [weight.detach() for weight in self.net.parameters()]
        start = [weight.clone() for weight in weights]
        yield
        torch._foreach_lerp_(weights, start, 1 - rate)
