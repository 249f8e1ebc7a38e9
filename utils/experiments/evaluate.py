"""`main.py evaluate CHECKPOINT`: the accuracy of a saved model on each task."""

from pathlib import Path

from tabulate import tabulate

from utils.args import READOUTS
from utils.errors import Failure
from utils.parser import Parser
from utils.results.metrics import mean


def checkpoint_parser(command: str, description: str | None) -> Parser:
    """What `evaluate` and `predict` share."""
    parser = Parser(prog=f"main.py {command}", description=description)
    parser.add_argument("checkpoint", type=Path, help="a checkpoint, or a run's folder")
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, mps; auto is the best one present")
    parser.add_argument(
        "--models_dir", metavar="DIR", action="append", help="the folder of the run's own files, if it had one"
    )
    return parser


def run(argv: list[str]) -> int:
    parser = checkpoint_parser("evaluate", "Score a checkpoint on each task that it has seen.")
    parser.add_argument("--base_path", help="where the datasets are (default: where they were in training)")
    parser.add_argument("--data_dir", help="the images of seq-folder (default: where they were in training)")
    parser.add_argument("--readout", choices=READOUTS, help="fit this read-out on the buffer, and score with it")
    args = parser.parse(argv)

    from utils.engine.display import accuracy_line, percent
    from utils.experiments.trained import open_trained

    with open_trained(args.checkpoint, args.device, args.base_path, args.data_dir, args.models_dir) as trained:
        if args.readout:
            trained.attempt(lambda: trained.model.use_readout(args.readout))
        try:
            scores = trained.scores()
        except FloatingPointError as error:
            raise Failure(f"{args.checkpoint}: {error}") from error
    config = trained.result["config"]
    print(f"{config['model']} on {config['dataset']}, {'validation split' if config['validation'] else 'test set'}")
    rows = [*enumerate(zip(scores.class_il, scores.task_il, strict=True), 1)]
    table = [
        [task, *map(percent, pair)] for task, pair in [*rows, ("mean", map(mean, (scores.class_il, scores.task_il)))]
    ]
    headers = ["task", "Domain-IL"] if trained.dataset.domain_il else ["task", "Class-IL", "Task-IL"]
    print(tabulate([row[: len(headers)] for row in table], headers, disable_numparse=True, stralign="right"))
    print(accuracy_line(scores.class_il, scores.task_il, trained.dataset.domain_il))
    return 0
