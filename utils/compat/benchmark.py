"""One of our benchmarks, as Mammoth's model files see it."""

import copy
from argparse import Namespace
from typing import Any

from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.loader import Loader
from datasets.utils.transforms import Normalize
from utils.compat.task_data import ArrayData, ContiguousNormalize, HostLoader
from utils.engine.evaluation import evaluate


class MammothView(ContinualDataset):
    """Goes in front of a benchmark's own class."""

    def __deepcopy__(self, memo: Any) -> "MammothView":
        return self

    def start_task(self, stage: int) -> None:
        super().start_task(stage)
        task = self.train_loader.dataset
        data = ArrayData(task.data.cpu().numpy(), task.targets.cpu().numpy(), task.transform, self.device)
        self.train_loader = HostLoader(data, self.args.batch_size, self.args.drop_last)

    def get_normalization_transform(self) -> Normalize:
        return ContiguousNormalize(self.layout.mean, self.layout.std, self.device)

    def not_aug_dataloader(self, batch_size: int) -> Loader:
        """The current task, shuffled and normalised, without augmentation."""
        task = self.train_loader.dataset
        return HostLoader(
            ArrayData(task.data, task.targets, self.get_normalization_transform(), self.device), batch_size
        )

    @property
    def test_loaders(self) -> list[Loader]:
        return [HostLoader(loader.dataset, loader.batch_size) for loader in super().test_loaders]

    @property
    def i(self) -> int:
        """How many classes have been handed out so far."""
        return self.layout.seen_after(self.last_task)

    @property
    def last_task(self) -> int:
        return self.stages[self.c_task][-1] if self.c_task >= 0 else -1

    def evaluate(self, model: Any, dataset: Any = None) -> tuple[list[Any], list[Any]]:
        """The Class-IL and the Task-IL accuracy on each task so far."""
        scores = evaluate(model, self, self.last_task)
        return scores.class_il, scores.task_il


class ModelArgs(Namespace):
    """A run's flags, with the values that Mammoth's other flags have when they ask for nothing."""

    __slots__ = ("benchmark",)  # not among the flags; it is what `get_dataset(args)` gives
    benchmark: MammothView

    label_perc = label_perc_by_class = 1
    noise_rate = num_workers = code_optimization = 0
    nowand, eval_future, distributed, fitting_mode = True, False, "no", "epochs"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __deepcopy__(self, memo: Any) -> "ModelArgs":
        return adapted_args(Namespace(**copy.deepcopy(vars(self), memo)), self.benchmark)

    @property
    def lr_milestones(self) -> list[int]:
        return vars(self).get("lr_milestones", self.lr_steps)

    @lr_milestones.setter
    def lr_milestones(self, steps: list[int]) -> None:
        vars(self)["lr_milestones"] = steps


def adapted_args(args: Namespace, benchmark: MammothView) -> ModelArgs:
    adapted = ModelArgs(**vars(args))
    adapted.benchmark = benchmark
    return adapted


def view_of(dataset: ContinualDataset) -> MammothView:
    """It shares what `dataset` has read."""
    view: Any = copy.copy(dataset)
    view.__class__ = type(type(dataset).__name__, (MammothView, type(dataset)), {"__module__": __name__})
    return view


def evaluate_tasks(model: Any, dataset: MammothView, last: bool = False) -> tuple[list[Any], list[Any]]:
    """Mammoth's `utils.training.evaluate`. With `last`, only the current task is scored."""
    class_il, task_il = dataset.evaluate(model)
    return (class_il[-1:], task_il[-1:]) if last else (class_il, task_il)


def get_dataset(args: ModelArgs) -> MammothView:
    """The run's own benchmark, where Mammoth would read the files again."""
    return args.benchmark
