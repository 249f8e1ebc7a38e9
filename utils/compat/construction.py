"""What a method that was written for Mammoth is constructed with, and what is asked of the run for it."""

from argparse import Namespace

from torch import nn

from datasets.utils.continual_dataset import ContinualDataset
from utils.compat import evidence
from utils.compat.benchmark import adapted_args, view_of
from utils.compat.catalogue import load_sources
from utils.compat.model_bases import AdaptedModel
from utils.errors import Failure, Refusal
from utils.plugins.catalogue import Found
from utils.plugins.code import place_of


def as_expected(
    method: Found, net: nn.Module, args: Namespace, dataset: ContinualDataset
) -> tuple[Namespace, ContinualDataset]:
    """The flags and the dataset as this method expects them. Refuses a run that Mammoth's code would fail on."""
    if not issubclass(method.entry, AdaptedModel):
        return args, dataset
    if program := method.program:
        _check_scenario(program.root.path.name, evidence.uses(program.sources.values()), args, dataset)
    view = view_of(dataset)
    vars(net).setdefault("device", dataset.device)
    return adapted_args(args, view), view


def _check_scenario(file: str, uses: set[str], args: Namespace, dataset: ContinualDataset) -> None:
    takes_lists = any(f"isinstance({name}" in uses for name in evidence.EQUAL_TASKS)
    if isinstance(dataset.N_CLASSES_PER_TASK, list) and uses & evidence.EQUAL_TASKS and not takes_lists:
        raise Refusal(
            f"{file} assumes that all tasks have the same number of classes, and these have "
            f"{', '.join(map(str, dataset.N_CLASSES_PER_TASK))}: use an --n_tasks that divides the "
            f"{dataset.N_CLASSES} classes"
        )
    classes = dataset.layout.seen_after(dataset.stages[-1][-1])
    if uses & {"fill_buffer", "icarl_replay"} and getattr(args, "buffer_size", classes) < classes:
        raise Refusal(f"{file} keeps images of every class: raise --buffer_size to the number of classes, {classes}")


def refuse_if_lacking(error: Exception, args: Namespace) -> None:
    """One line for a part of Mammoth that a file finds missing in training. Other errors keep their tracebacks."""
    for program in load_sources(args).values():
        if needed := program.lack(error):
            raise Failure(f"{place_of(error, program.files)} needs {needed}") from error


def may_be_fast(args: Namespace) -> bool:
    """Every run may try the fast paths; it leaves one when a step cannot use it."""
    return True
