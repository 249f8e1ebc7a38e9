"""`sarl.run` and `sarl.sweep`."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from utils.conf import forked_randomness
from utils.errors import Failure, Refusal
from utils.experiments.configuration import Layers, resolve
from utils.experiments.execution import Outcome, carry_out
from utils.experiments.run_parser import RunParser
from utils.experiments.supplied import supplying
from utils.experiments.sweep import read_request
from utils.experiments.sweep.in_process import InProcess
from utils.experiments.sweep.launch import conduct
from utils.experiments.sweep.options import build_parser
from utils.experiments.sweep.planning import PARSER_FLAGS
from utils.results.store import RESULT_FILE, read_result

from .data import Data
from .keywords import KINDS, is_object, plain


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the content of its `result.json`, which docs/runs.md describes."""

    path: Path
    result: dict[str, Any] = field(repr=False)

    @classmethod
    def at(cls, folder: str | os.PathLike[str]) -> "Run":
        """The run that is stored in `folder`."""
        return cls(Path(folder).absolute(), read_result(Path(folder) / RESULT_FILE))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def metrics(self) -> dict[str, float | None]:
        """In percent, such as `class_il`, `task_il` and `forgetting`; None where one is undefined."""
        return self.result["metrics"]

    @property
    def class_il(self) -> list[list[float | None]]:
        """Row t is the accuracy on tasks 0 to t after task t."""
        return self.result["class_il"]

    @property
    def task_il(self) -> list[list[float | None]]:
        """Likewise, with each image's task given."""
        return self.result["task_il"]

    @property
    def config(self) -> dict[str, Any]:
        """The value of every flag."""
        return self.result["config"]


def run(**flags: Any) -> Run:
    """Train, resume, or return a run that is finished. The keywords are the command line's flags.

    `model` may also be a subclass of `ContinualModel`, `dataset` a `Data`, and `backbone` a module that ends in a
    linear layer or a function that makes one. Raises `Refusal` for bad input, and `Failure` if training fails.
    """
    with _with_data(flags.get("dataset")):
        values, parser = plain(flags), RunParser()
        if values.keys() >= {"model", "dataset"}:  # their own flags may be switches or lists
            parser = Layers(parser.words({name: values.get(name) for name in PARSER_FLAGS})).parser
        plan = resolve(parser.words(values))
        if idle := [name for name in ("dry_run", "inference_only") if getattr(plan.args, name)]:
            raise Refusal(f"sarl.run returns a finished run, so it does not take {idle[0]}; the command line does")
        return finished(carry_out(plan))


def sweep(
    file: str | os.PathLike[str] | None = None, *, grid: Mapping[str, Sequence[Any]] | None = None, **flags: Any
) -> list[Run]:
    """Many runs, as `sarl sweep` makes them. Finished runs are skipped, and the others resumed.

    `model`, `dataset`, `backbone`, `buffer_size` and `seed` may be lists, and `grid` gives other flags several values.
    If a run fails, the others go to their end, and then this raises `Failure`.
    """
    in_process = any(is_object(flags.get(kind)) for kind in KINDS)
    if in_process and (flags.get("slurm") or flags.get("jobs", 1) not in (None, 1)):
        raise Refusal("objects exist only in this process: for jobs or slurm, put them into files and use models_dir")
    with _with_data(flags.get("dataset")):
        values, axes = plain(flags), {name: plain({name: list(each)})[name] for name, each in (grid or {}).items()}
        if isinstance(values.get("backbone"), list):
            axes["backbone"] = values.pop("backbone")
        words = [*([os.fspath(file)] if file else []), *_sweep_words(values)]
        words += [f"--grid={name}={','.join(map(_text, items))}" for name, items in axes.items()]
        outcome = conduct(*read_request(words), InProcess() if in_process else None)
    _raise_if_stopped(outcome.status)
    if outcome.failures:
        raise Failure("\n".join(outcome.failures))
    return [Run.at(each.folder) for each in outcome.runs if (each.folder / RESULT_FILE).exists()]


def _text(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _sweep_words(values: Mapping[str, Any]) -> Iterator[str]:
    switches = {flag for flag, action in build_parser().flags().items() if action.nargs == 0}
    for name, value in values.items():
        if f"--{name}" in switches:
            yield from [f"--{name}"] * bool(value)
        elif value is not None:
            yield from [f"--{name}", *map(str, value)] if isinstance(value, list) else [f"--{name}={value}"]


@contextmanager
def _with_data(datasets: Any) -> Iterator[None]:
    """Inside, `own-data` is the `Data` among `datasets`. The caller's random generators are left as they were."""
    own = [each for each in (datasets if isinstance(datasets, list | tuple) else [datasets]) if isinstance(each, Data)]
    if len(own) > 1:
        raise Refusal("a sweep takes one sarl.Data: call it once for each")
    with forked_randomness(torch.device("cpu")), supplying(own[0]._source() if own else None):
        yield


def finished(outcome: Outcome) -> Run:
    _raise_if_stopped(outcome.status)
    assert outcome.folder
    return Run.at(outcome.folder)


def _raise_if_stopped(status: int) -> None:
    """The run has saved. The signal that stopped it now does what it would have done."""
    if status == 128 + signal.SIGTERM:
        signal.raise_signal(signal.SIGTERM)
    if status > 128:
        raise KeyboardInterrupt("the run has saved; the same call resumes it")
