"""Training on all tasks at once: the upper bound. It is scored once, at the end."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from models.sgd import Sgd


class Joint(Sgd):
    """Training on the union of all tasks: the upper bound.

    Cost: one pass.

    Verified: its weights equal those of `sgd` trained on the same data as a single task.

    Choices:
    - The net is the ordinary ResNet-18. The joint baseline of the SARL release uses k-WTA.
    - It is evaluated only at the end, so metrics that need earlier accuracies are n/a.
    """

    NAME = "joint"
    CAPTURABLE = True

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.set_defaults(joint=True)
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> Iterable[str]:
        if not args.joint:
            raise ValueError("--model joint with --joint 0 is --model sgd")
        return ()
