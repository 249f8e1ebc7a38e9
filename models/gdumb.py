"""GDumb (Prabhu et al., ECCV 2020): keep a sample of the stream, and train a fresh net on that sample alone."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.exemplars import no_replay_batch, raw_images, replace_task
from models.utils.rehearsal import RehearsalModel
from models.utils.training import descend
from utils.args import MAX_EPOCHS
from utils.flag_types import non_negative_float, positive_float, whole


class GDumb(RehearsalModel):
    """GDumb, a greedy sampler and a dumb learner (Prabhu et al., ECCV 2020).

    Cost: one pass. An epoch covers only the buffer. A copy of the initial weights is kept.

    Verified: the last net's weights agree with Mammoth's code (tag tpami2023) to 1e-8 in float64, on a small problem
    without CutMix, given the same initial weights. CutMix is tested against a literal formula.

    Choices:
    - A net is trained from the initial weights after every task, so that all metrics are defined. Mammoth trains only
      the last one, and scores an untrained net until then.
    - The buffer is a reservoir, as in Mammoth, and is not balanced by class. Each image is offered to it once.
    - `--n_epochs` and `--lr` apply to the training on the buffer. Mammoth ignores them, and uses `--fitting_epochs` and
      `--maxlr`; when given, those take precedence here too.
    - The `cosine` schedule is GDumb's own: an epoch at a tenth of the rate, then cycles of 1, 2, 4, … epochs.
    - CutMix is on by default, as in today's Mammoth.
    """

    NAME = "gdumb"
    REFUSED_SWITCHES = {"average_weights": "it trains a new net in every task"}

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = RehearsalModel.get_parser(parser).add_argument
        add("--fitting_epochs", type=whole(1, MAX_EPOCHS), help="Mammoth's name for --n_epochs")
        add("--maxlr", type=positive_float, help="Mammoth's name for --lr")
        add("--minlr", type=non_negative_float, default=5e-4, help="the learning rate that each cycle falls toward")
        add("--cutmix_alpha", type=non_negative_float, default=1.0, help="α of CutMix's Beta(α, α); 0 turns it off")
        parser.set_defaults(lr=0.05, n_epochs=256, lr_scheduler="cosine", lr_steps=[])
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterator[str]:
        args.n_epochs, args.lr = args.fitting_epochs or args.n_epochs, args.maxlr or args.lr
        args.fitting_epochs = args.maxlr = None
        yield from no_replay_batch(args)
        if args.lr_scheduler == "cosine" and args.n_epochs == 1:
            yield "with --n_epochs 1, gdumb trains on its buffer for one warm-up epoch only; the usual number is 256"
        if args.lr_scheduler == "cosine" and args.minlr > args.lr:
            yield f"--minlr {args.minlr} is above --lr {args.lr}, so the learning rate rises within each cycle"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial_state = {name: values.clone() for name, values in self.net.state_dict().items()}

    def begin_task(self, dataset: ContinualDataset) -> None:
        """The task's images only reach the buffer, which then takes their place."""
        data = dataset.train_loader.dataset
        for rows in torch.arange(len(data), device=self.device).split(1024):
            self.buffer.add_data(raw_images(data, rows), data.targets[rows])
        replace_task(dataset, *self.buffer.get_all_data())
        self.net.load_state_dict(self.initial_state)

    def observe(self, inputs: Tensor, labels: Tensor, not_aug_inputs: Tensor) -> Tensor:
        if not self.args.cutmix_alpha:
            return descend(self, replay=self.loss(self.net(inputs), labels))
        mixed, partners, pasted = cutmix(inputs, self.args.cutmix_alpha)
        outputs = self.net(mixed)
        return descend(
            self, replay=(1 - pasted) * self.loss(outputs, labels) + pasted * self.loss(outputs, labels[partners])
        )

    def images_per_epoch(self, task: int) -> int:
        return min(self.args.buffer_size, sum(len(self.dataset.training_rows(each)) for each in range(task + 1)))

    def lr_factor(self, elapsed: int, length: int) -> float | None:
        if self.args.lr_scheduler != "cosine":
            return super().lr_factor(elapsed, length)
        epoch, floor = elapsed * self.args.n_epochs / length, self.args.minlr / self.args.lr
        if epoch < 1:
            return 0.1
        cycle = 2 ** int(math.log2(epoch))  # its length, and also its first epoch
        return floor + (1 - floor) * (1 + math.cos(math.pi * (epoch - cycle) / cycle)) / 2


def cutmix(images: Tensor, alpha: float) -> tuple[Tensor, Tensor, float]:
    """Paste one random box into each image from a partner. Returns the images, the partners and the box's share."""
    side = math.sqrt(1 - torch.distributions.Beta(alpha, alpha).sample().item())
    spans = []
    for size in images.shape[2:]:
        centre, reach = int(torch.randint(size, ())), int(size * side) // 2
        spans.append(slice(max(centre - reach, 0), centre + reach))
    rows, columns = spans
    partners, mixed = torch.randperm(len(images), device=images.device), images.clone()
    mixed[:, :, rows, columns] = box = images[partners, :, rows, columns]
    return mixed, partners, box.numel() / images.numel()
