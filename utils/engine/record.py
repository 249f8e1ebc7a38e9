"""A run's result as it grows, and the files that keep it: `result.json` and the checkpoints."""

import dataclasses
import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from utils.conf import random_state
from utils.engine.acceleration import StepPath
from utils.engine.checkpoint import CHECKPOINT_FILE, write_checkpoint
from utils.engine.environment import describe_environment
from utils.engine.evaluation import Scores
from utils.engine.plan import Plan
from utils.engine.state import StateKeeper, Unsaveable
from utils.errors import notice
from utils.results.metrics import compute_metrics, full_test_curve
from utils.results.settings import settings
from utils.results.store import FORMAT, Result, write_result


@dataclasses.dataclass
class Position:
    """Where training stands. Everything before it is done."""

    task: int = 0
    begun: bool = False  # `begin_task` has run
    epoch: int = 0
    losses: list[float] = dataclasses.field(default_factory=list)  # of the steps of an interrupted epoch
    seconds: float = 0.0  # what those took


def new_result(plan: Plan, dataset: ContinualDataset, run_id: str) -> Result:
    tasks = []
    for task in dataset.tasks[: plan.args.stop_after]:
        counts = Counter(dataset.source.train.labels[task.rows].tolist())
        tasks.append({str(label): counts[label] for label in task.classes})
    return {
        "format": FORMAT,
        "run_id": run_id,
        "status": "running",
        "error": None,
        "metrics": compute_metrics([], []),
        "seconds": 0.0,
        "config": plan.config,
        "presets": plan.presets,
        "default_settings": plan.default_settings,
        "flag_defaults": json.loads(json.dumps(settings(plan.declared), default=str)),
        "environment": describe_environment(dataset.device, dataset.source),
        "setting": dataset.SETTING,
        "class_il": [],
        "task_il": [],
        "full_test": [],
        "test_images": [],
        "task_probability": None,
        "cost": {},
        "sparsity": [],
        "method": [],
        "epochs": [],
        "tasks": tasks,
        "layout": dataclasses.asdict(dataset.layout),
    }


class Record:
    """Writes a run's folder."""

    def __init__(
        self, folder: Path, result: Result, model: ContinualModel, keeper: StateKeeper, path: StepPath
    ) -> None:
        self.folder, self.result, self.model, self.keeper, self.path = folder, result, model, keeper, path
        self.last_saved = time.monotonic()
        self._start = time.monotonic() - result["seconds"]
        self._warned = False

    def add_task(self, scores: Scores, sparsity: dict[str, Any], report: dict[str, Any]) -> None:
        """The rows of tasks that were not scored alone, as under `--joint`, are null."""
        result = self.result
        for task in range(len(result["class_il"]), len(scores.class_il) - 1):
            for name, blank in (("class_il", [None] * (task + 1)), ("task_il", [None] * (task + 1))):
                result[name].append(blank)
            result["sparsity"].append({})
            result["method"].append({})
        result["class_il"].append(scores.class_il)
        result["task_il"].append(scores.task_il)
        result["sparsity"].append(sparsity)
        result["method"].append(report)
        result["task_probability"] = scores.task_probability
        nested, result["test_images"] = self.model.dataset.nested, scores.test_images
        result["full_test"] = full_test_curve(result["class_il"], nested, scores.test_images)
        result["metrics"] = compute_metrics(result["class_il"], result["task_il"], nested, scores.test_images)

    def write(self, status: str = "running", error: str | None = None) -> None:
        self._update()
        self.result.update(status=status, error=error)
        write_result(self.folder, self.result)

    def save(self, position: Position, *copies: Path) -> None:
        """The checkpoint comes before the result, so a run can be resumed from the task that its result reports."""
        self._update()
        places = {name: self.result["config"].get(name) for name in ("base_path", "data_dir")}
        checkpoint: dict[str, Any] = {
            "model": self.model.state_dict(),
            "position": dataclasses.asdict(position),
            "random": random_state(self.model.device),
            "result": self.result,
            "paths": {name: str(Path(place).expanduser().absolute()) for name, place in places.items() if place},
        }
        try:
            checkpoint["state"] = self.keeper.save()
        except Unsaveable as error:
            checkpoint.update(state=error.state, unsaved=str(error))
            if not self._warned:
                notice(f"this run cannot be resumed, as a checkpoint cannot hold the method's state: {error}")
            self._warned = True
        write_checkpoint(checkpoint, *copies, self.folder / CHECKPOINT_FILE)
        write_result(self.folder, self.result)
        self.last_saved = time.monotonic()

    def _update(self) -> None:
        environment = self.result["environment"]
        fallbacks = list(dict.fromkeys([*environment.get("fallbacks", []), *self.path.fallbacks]))
        environment.update(step_path=str(self.path), fallbacks=fallbacks)
        self.result["seconds"] = time.monotonic() - self._start
