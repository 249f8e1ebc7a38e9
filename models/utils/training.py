"""Steps, frozen nets and passes over a task. Only Mammoth's interface is used, so this file can be copied there."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

Net = TypeVar("Net", bound=nn.Module)


def descend(model: Any, **terms: Tensor) -> Tensor:
    """One step of the model's optimiser on the sum of the named loss terms, which is returned detached."""
    first, *others = terms.values()
    loss = sum(others, first)
    model.opt.zero_grad()
    loss.backward()
    model.opt.step()
    model.opt.zero_grad()  # no gradient is left to fill memory and checkpoints
    model.loss_terms = {name: term.detach() for name, term in terms.items()}
    return loss.detach()


def distillation(logits: Tensor, target: Tensor, temperature: float) -> Tensor:
    """T² · KL(softmax(target / T) ‖ softmax(logits / T)), as a mean over the batch (Hinton et al., 2015)."""
    student, teacher = (F.log_softmax(values / temperature, 1) for values in (logits, target))
    return temperature**2 * F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def frozen_copy(net: Net) -> Net:
    """A copy in eval mode that takes no gradient."""
    return copy.deepcopy(net).requires_grad_(False).eval()


@contextmanager
def evaluating(net: nn.Module) -> Iterator[None]:
    """Eval mode without gradient. Afterwards each submodule is in the mode that it had."""
    modes = [(module, module.training) for module in net.modules()]
    net.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def whole_task(model: Any, dataset: Any) -> Iterator[list[Tensor]]:
    """(augmented images, labels, raw images) of the current task: all of them, in order, in batches for inference."""
    for batch in DataLoader(dataset.train_loader.dataset, batch_size=4 * max(model.args.batch_size, 16)):
        yield [values.to(model.device) for values in batch[:3]]
