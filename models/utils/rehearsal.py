"""The base of the baselines that replay from one reservoir."""

from argparse import ArgumentParser
from typing import Any

from torch import Tensor

from models.utils.continual_model import ContinualModel
from utils.args import add_rehearsal_args
from utils.buffer import Buffer


class RehearsalModel(ContinualModel):
    """A method with a `buffer` of `--buffer_size` raw images."""

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add_rehearsal_args(parser)
        return parser

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.buffer = Buffer(self.args.buffer_size, self.device)

    def replay(self) -> tuple[Tensor, ...]:
        """A new draw from the buffer: augmented images, then the other stored fields."""
        return self.buffer.get_data(self.args.minibatch_size, self.transform)
