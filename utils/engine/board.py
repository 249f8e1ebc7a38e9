"""`--tensorboard` and `--wandb_project`. Loss terms are added up on the device and read once per epoch."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from utils.engine.evaluation import Scores
from utils.engine.wandb_writer import WandbWriter
from utils.errors import Refusal, notice
from utils.results.metrics import mean
from utils.results.store import Result


class Writer(Protocol):
    def write(self, epoch: int, values: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class _TensorBoard:
    def __init__(self, folder: Path, epochs_done: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise Refusal("--tensorboard needs the package tensorboard: pip install tensorboard") from None
        self.events = SummaryWriter(folder, purge_step=epochs_done + 1)

    def write(self, epoch: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.events.add_scalar(tag, value, epoch)

    def close(self) -> None:
        self.events.close()


class Board:
    """Logs to TensorBoard if there is a `folder`, and to any further `writers`. The x axis counts the run's epochs."""

    def __init__(self, folder: Path | None, epochs_done: int, accuracy: str = "class_il") -> None:
        events = _TensorBoard(folder, epochs_done) if folder else None
        self.writer = events and events.events
        self.writers: list[Writer] = [events] if events else []
        self.accuracy = accuracy
        self.sums: dict[str, Any] = {}
        self.steps = 0

    @classmethod
    def for_run(cls, args: Namespace, folder: Path, result: Result) -> "Board":
        """The board that a run's flags ask for."""
        accuracy = "domain_il" if result.get("setting") == "domain-il" else "class_il"
        board = cls(folder / "tensorboard" if args.tensorboard else None, len(result["epochs"]), accuracy)
        if getattr(args, "nowand", True):  # the arguments of an older run have no such flags
            return board
        if args.wandb_project:
            board.writers.append(WandbWriter(args, folder, result))
        elif args.wandb_entity or args.wandb_name:
            notice("nothing is logged to Weights & Biases without --wandb_project")
        return board

    def add_step(self, terms: Mapping[str, Any]) -> None:
        if self.writers:
            self.sums.update({name: self.sums.get(name, 0) + term for name, term in terms.items()})
            self.steps += 1

    def add_epoch(self, number: int, loss: float) -> None:
        terms = {f"loss/{name}": float(total) / self.steps for name, total in self.sums.items()}
        self._write(number, {"loss/total": loss, **terms})
        self.sums, self.steps = {}, 0

    def add_scores(self, number: int, scores: Scores) -> None:
        tasks = {f"{self.accuracy}/task_{task + 1}": value for task, value in enumerate(scores.class_il)}
        means = {f"accuracy/{self.accuracy}": mean(scores.class_il), "accuracy/task_il": mean(scores.task_il)}
        self._write(number, means | tasks)

    def close(self) -> None:
        for writer in self.writers:
            writer.close()

    def _write(self, number: int, values: Mapping[str, float | None]) -> None:
        for writer in self.writers:
            writer.write(number, {tag: value for tag, value in values.items() if value is not None})
