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

    Cost: a pass and an optimiser step for each image of the replay batch and of the stream batch, which by default is
    33 for each image of the stream.

    Verified: steps before and after a task's end are tested in float64 against a slow, literal version of the
    algorithm.

    Choices:
    - It takes one step per image, with the stream's image last, as in VR-MCL's code. `--per_sample 0` takes one step on
      all of them, as Mammoth does; with `--beta 1 --gamma 1` that equals ER.
    - By default the stream comes one image at a time, with a replay batch of 32. With a larger `--batch_size`, the
      whole stream batch follows one replay batch, of the same size unless `--minibatch_size` is given.
    - Hyper-parameters are published for MNIST only. We use their `--beta`, `--gamma`, `--batch_num` and single epoch
      everywhere.
    - The Reptile updates apply to the parameters, not to BatchNorm's running statistics.
    """

    NAME = "mer"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--beta", type=share, default=1.0, help="rate of the Reptile update within a replay batch")
        add("--gamma", type=share, default=1.0, help="rate of the Reptile update across replay batches")
        add("--batch_num", type=whole(1, 1000), default=1, help="replay batches for each stream batch")
        add("--per_sample", type=boolean, default=True, help="one step per image; 0 takes one step per batch")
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
