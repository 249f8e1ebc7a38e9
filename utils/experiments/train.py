"""`main.py --model M --dataset D`: one run."""

from utils.args import add_rehearsal_args
from utils.engine.display import print_start
from utils.engine.streams import surviving_closed_pipes
from utils.experiments.run_parser import RunParser


def run(argv: list[str], description: str | None = None) -> int:
    if not argv or {"-h", "--help"} & set(argv):
        _print_help([word for word in argv if word not in ("-h", "--help")], description)
        return 0 if argv else 2

    with surviving_closed_pipes():
        print_start(RunParser().given(argv)[0])
        # Imported here, as they bring in torch, which --help and the first line do without.
        from utils.experiments.configuration import resolve
        from utils.experiments.execution import execute

        return execute(resolve(argv))


def _print_help(argv: list[str], description: str | None) -> None:
    parser = RunParser(description)
    given = parser.given(argv)[0]
    if given.keys() & {"model", "dataset", "backbone"}:
        from utils.experiments.configuration import Layers

        layers = Layers(["--model", "sgd", "--dataset", "seq-cifar10", *argv])
        parser = layers.parser
        parser.set_defaults(**vars(layers.arguments()))
    else:
        add_rehearsal_args(parser)
    parser.print_help()
