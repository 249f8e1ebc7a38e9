"""Running the command line from tests, and building a model as a run does."""

import dataclasses
import json
import re
import shlex
from pathlib import Path

import torch

import main
from datasets import get_dataset
from utils.experiments.building import build_model
from utils.experiments.configuration import resolve

ROOT = Path(__file__).resolve().parents[1]
TINY = "--dataset seq-cifar10 --num_filters 2 --n_epochs 1 --batch_size 8 --stop_after 2 --device cpu"


def words(*parts):
    """Strings are split as a shell would; anything else is one word."""
    return [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def folder(self):
        return Path(re.search(r"^Result: (.*)$", self.out, re.MULTILINE)[1]).parent

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def checkpoint(self):
        return torch.load(self.folder / "checkpoint.pt", weights_only=True)


@dataclasses.dataclass
class Runner:
    tmp_path: Path
    base_path: Path
    capsys: object

    def __call__(self, *parts):
        """Any command line."""
        self.capsys.readouterr()
        status = main.main(words(*parts))
        return Outcome(status, *self.capsys.readouterr())

    def command(self, *parts, results="results"):
        """A tiny run on the small data; later flags beat earlier ones."""
        return words(TINY, "--base_path", self.base_path, "--results_path", self.tmp_path / results, *parts)

    def attempt(self, *parts, results="results"):
        return self(shlex.join(self.command(*parts, results=results)))

    def train(self, *parts, results="results"):
        outcome = self.attempt(*parts, results=results)
        assert outcome.status == 0, outcome.err
        return outcome

    def refused(self, *parts, results="results"):
        """The one line with which a tiny run is refused."""
        outcome = self.attempt(*parts, results=results)
        (line,) = [line for line in outcome.err.splitlines() if not line.startswith("warning: ")]
        assert outcome.status == 2 and line.startswith("error: ")
        return line

    def build(self, *parts):
        """A tiny run's model before its first task; `model.dataset` is its benchmark."""
        args = resolve(self.command(*parts)).args
        return build_model(args, get_dataset(args))[0]


def begin_task(model):
    model.dataset.start_task(model.current_task)
    model.meta_begin_task(model.dataset)


def train_task(model):
    """The next task, by hand."""
    begin_task(model)
    data = model.dataset.train_loader.dataset
    for epoch in range(model.epochs_in_task(model.current_task)):
        model.meta_begin_epoch(epoch, model.dataset)
        for batch in model.dataset.train_loader:
            model.meta_observe(*batch[:3], epoch=epoch, **dict(zip(data.extra_return_fields, batch[3:], strict=True)))
            model.count_step()
        model.meta_end_epoch(epoch, model.dataset)
    model.meta_end_task(model.dataset)


def assert_same_run(first, second):
    """Weights, losses and accuracies, bit for bit."""
    weights, others = first.checkpoint["model"], second.checkpoint["model"]
    assert weights.keys() == others.keys()
    assert [key for key in weights if not torch.equal(weights[key], others[key])] == []
    for key in ("class_il", "task_il", "metrics", "sparsity", "method"):
        assert first.result[key] == second.result[key]
    losses = [[(e["task"], e["epoch"], e["steps"], e["loss"]) for e in run.result["epochs"]] for run in (first, second)]
    assert losses[0] == losses[1]
