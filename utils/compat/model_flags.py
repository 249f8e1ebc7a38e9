"""The flags of files whose `get_parser` takes no parser, but makes one."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from utils.args import add_rehearsal_args

_STAND_IN = "one of the flags that every run has"


def _stand_ins(*names: str) -> Callable[[ArgumentParser], None]:
    def add(parser: ArgumentParser) -> None:
        for name in names:
            parser.add_argument(f"--{name}", help=_STAND_IN)

    return add


# Files look for a shared flag only to remove it. Any other they may define anew, which replaces ours.
ADD_ARGS_2020 = {
    "add_management_args": _stand_ins(),
    "add_gcil_args": _stand_ins(),
    "add_experiment_args": _stand_ins("lr", "batch_size"),
    "add_rehearsal_args": _stand_ins("buffer_size", "minibatch_size"),
}


def adopt_parser(model: Any, theirs: ArgumentParser) -> None:
    """Give the class a `get_parser` of our kind, which adds the flags of the parser that its file made."""
    shared = {action.dest for action in theirs._actions if action.help == _STAND_IN}
    own = [action for action in theirs._actions if action.help != _STAND_IN and action.dest != "help"]

    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        if "buffer_size" in shared:
            add_rehearsal_args(parser)
        for action in own:
            parser._add_action(action)
        parser.set_defaults(**theirs._defaults | ({"batch_size": 1} if model.ONE_IMAGE else {}))
        return parser

    def check_args(args: Namespace) -> list[str]:
        if args.batch_size != 1:
            raise ValueError(f"--model {args.model} takes one image at a time: leave --batch_size out")
        return []

    model.get_parser, model.ONE_IMAGE = staticmethod(get_parser), "lr" in shared and "batch_size" not in shared
    if model.ONE_IMAGE:
        model.check_args = staticmethod(check_args)
