"""`--tensorboard`. Loss terms are added up on the device and read once per epoch."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from utils.engine.evaluation import Scores
from utils.errors import Refusal
from utils.results.metrics import mean
from utils.results.store import Result


class Board:
    """Logs into `folder`, or nowhere if that is None. The x axis counts the epochs of the whole run."""

    def __init__(self, folder: Path | None, epochs_done: int) -> None:
        self.writer: Any = None
        self.sums: dict[str, Any] = {}
        self.steps = 0
        if folder:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                raise Refusal("--tensorboard needs the package tensorboard: pip install tensorboard") from None
            self.writer = SummaryWriter(folder, purge_step=epochs_done + 1)

    @classmethod
    def for_run(cls, args: Namespace, folder: Path, result: Result) -> "Board":
        """The board that a run's flags ask for."""
        return cls(folder / "tensorboard" if args.tensorboard else None, len(result["epochs"]))

    def add_step(self, terms: Mapping[str, Any]) -> None:
        if self.writer:
            self.sums.update({name: self.sums.get(name, 0) + term for name, term in terms.items()})
            self.steps += 1

    def add_epoch(self, number: int, loss: float) -> None:
        terms = {f"loss/{name}": float(total) / self.steps for name, total in self.sums.items()}
        self._write(number, {"loss/total": loss, **terms})
        self.sums, self.steps = {}, 0

    def add_scores(self, number: int, scores: Scores) -> None:
        tasks = {f"class_il/task_{task + 1}": value for task, value in enumerate(scores.class_il)}
        means = {"accuracy/class_il": mean(scores.class_il), "accuracy/task_il": mean(scores.task_il)}
        self._write(number, means | tasks)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _write(self, number: int, values: Mapping[str, float | None]) -> None:
        for tag, value in values.items():
            if self.writer and value is not None:
                self.writer.add_scalar(tag, value, number)
