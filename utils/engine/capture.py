"""Capturing one training step, and checking it against the eager step."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from datasets.utils.loader import Batch
from models.utils.continual_model import ContinualModel
from utils.engine import cost
from utils.engine.cuda_graphs import Recorder
from utils.engine.snapshot import Snapshot
from utils.engine.state import reachable

# A replay may miss the eager step by this share of what the step changes, plus this many times what two eager steps
# differ by: a GPU adds gradients up in no fixed order, and Adam can magnify that.
TOLERANCE, NOISE_FACTOR = 0.02, 4


@dataclass
class CapturedStep:
    """A graph with the tensors that it reads its batch from and writes its losses to."""

    replay: Callable[[], None]
    batch: Batch
    loss: Tensor
    terms: dict[str, Tensor]

    def __call__(self, batch: Batch, model: ContinualModel) -> Tensor:
        for fixed, values in zip(self.batch, batch, strict=True):
            fixed.copy_(values)
        self.replay()
        model.loss_terms = self.terms
        return self.loss


def capture(
    model: ContinualModel,
    eager: Callable[[Batch], Any],
    batch: Batch,
    recorder: Recorder,
    checked: set[tuple[str, ...]],
) -> CapturedStep:
    """The graph of `eager` on batches like this one. Whether it succeeds or raises, the model is left as it was.

    Unless a step with the same loss terms is in `checked`, the graph is compared with the eager step and added there.
    """
    fixed, terms = tuple(values.clone() for values in batch), model.loss_terms
    with _uncounted(model):
        before = Snapshot(model, values=False)
        try:
            replay, loss = recorder.record(partial(eager, fixed))
            if change := before.change_on_host():
                raise RuntimeError(f"the step changes {change}, which a replay would not do")
        except BaseException:
            before.restore()
            raise
        graph = CapturedStep(replay, fixed, loss.detach(), model.loss_terms)
        model.loss_terms = terms
        if tuple(graph.terms) not in checked:
            copied = partial(eager, tuple(values.clone() for values in batch))
            _compare(model, partial(recorder.aside, copied), partial(graph, batch, model))
            checked.add(tuple(graph.terms))
    return graph


def _compare(model: ContinualModel, eager: Callable[[], Tensor], replay: Callable[[], Tensor]) -> None:
    """Take both steps from the same state, and go back to it. Raises unless they give the same loss and tensors."""
    start = Snapshot(model, values=True)
    start.restore()  # if there is a tensor that cannot be written, this raises while nothing has changed

    def distances(step: Callable[[], Tensor]) -> Tensor:
        start.restore()
        return _distances([step(), *start.tensors], expected)

    try:
        expected = [tensor.detach().clone() for tensor in (eager(), *start.tensors)]
        change = distances(lambda: torch.zeros_like(expected[0]))
        allowed = TOLERANCE * change * torch.tensor([t.is_floating_point() for t in expected])
        allowed += NOISE_FACTOR * distances(eager)
        wrong = ~(distances(replay) <= allowed)
    finally:
        start.restore()
    if wrong.any():
        what = "the loss and " * bool(wrong[0]) + f"{int(wrong[1:].sum())} of {len(start.tensors)} tensors"
        raise ArithmeticError(f"a replay differs from the eager step in {what}")


@torch.no_grad()
def _distances(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    """For each pair, the norm of the differences beyond rounding; for whole numbers, how many differ."""
    distances = []
    for tensor, other in zip(tensors, others, strict=True):
        if tensor.is_floating_point():
            close = tensor.isclose(other, rtol=4 * torch.finfo(tensor.dtype).eps, atol=0, equal_nan=True)
            distances.append(float((tensor - other).masked_fill_(close, 0).norm()))
        else:
            distances.append(float((tensor != other).count_nonzero()))
    return torch.tensor(distances, dtype=torch.float64)


@contextmanager
def _uncounted(model: ContinualModel) -> Iterator[None]:
    """Hide passes and FLOPs from `PassCounter`, which has seen those of the warm-up step."""
    tables = [net._forward_pre_hooks for net in cost.networks(model)]
    hooks = [(table, key, hook) for table in tables for key, hook in table.items()]
    counters = [(table, key, hook) for table, key, hook in hooks if hook.__module__ == cost.__name__]
    for table, key, _ in counters:
        table[key] = lambda *_: None
    try:
        with _disable_current_modes():
            yield
    finally:
        for table, key, hook in counters:
            table[key] = hook


def capturable_optimisers(model: ContinualModel) -> Callable[[], AbstractContextManager[None]]:
    """A context in which optimisers such as Adam count their steps on the device.

    The setting does not last, as a checkpoint that held it could not be resumed on a CPU.
    """
    held = reachable(model, skip=(model.dataset, model.dataset.train_loader, *cost.networks(model)))
    optimisers = [o for o in held if isinstance(o, torch.optim.Optimizer) and o.defaults.get("capturable") is False]
    for optimiser in optimisers:
        for parameter, state in optimiser.state.items():
            if "step" in state:
                state["step"] = state["step"].to(parameter.device)
    return partial(_capturable, [group for optimiser in optimisers for group in optimiser.param_groups])


@contextmanager
def _capturable(groups: list[dict[str, Any]]) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        for group in groups:
            group["capturable"] = True
        try:
            yield
        finally:
            for group in groups:
                group["capturable"] = False
