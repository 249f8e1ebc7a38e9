"""On the `meta` device, reading a value or taking a shape from one raises: a step that runs there needs no host."""

import copy

import pytest
import torch
from graph_fixtures import CAPTURABLE, register_small_net
from runs import begin_task, train_task
from torch import nn

from utils.buffer import Buffer
from utils.engine.state import reachable
from utils.engine.steps import Steps

META = torch.device("meta")
LATE = 1000  # an epoch or a step after any warm-up


def steady_model(sarl, *flags):
    """One step into its last task, with samples in its buffers; and a batch."""
    model = sarl.build("--buffer_size 8", *flags)
    if len(model.dataset.stages) > 1:
        train_task(model)
    begin_task(model)
    model.meta_begin_epoch(0, model.dataset)
    batch = next(iter(model.dataset.train_loader))
    Steps(model, 0)(batch)
    assert all(len(module) for module in model.modules() if isinstance(module, Buffer))
    return model, batch


def step_on_meta(model, batch, when):
    twins = {id(model.dataset): model.dataset}
    counts = [state.get("step") for state in model.opt.state.values()]  # Adam's; the engine moves them to a GPU
    for value in reachable(model, skip=[model.dataset, *counts]):
        if isinstance(value, torch.Tensor):
            twin = value.detach().to(META)
            twins[id(value)] = nn.Parameter(twin, value.requires_grad) if isinstance(value, nn.Parameter) else twin
        elif isinstance(value, torch.device):
            twins[id(value)] = META
    twin = copy.deepcopy(model, twins)
    twin.task_iteration = when
    loss = Steps(twin, when)(tuple(values.to(META) for values in batch))
    assert loss.is_meta and loss.shape == () and not loss.requires_grad
    return twin


@pytest.mark.slow
@pytest.mark.parametrize("name", CAPTURABLE)
def test_capturable_methods_observe_on_the_meta_device(sarl, monkeypatch, name):
    register_small_net(monkeypatch)
    model, batch = steady_model(sarl, "--backbone small --model", name)
    for when in (0, LATE):
        step_on_meta(model, batch, when)


@pytest.mark.slow
def test_so_does_sarl_on_its_own_backbone_with_every_term(sarl):
    twin = step_on_meta(*steady_model(sarl, "--model sarl"), LATE)
    assert twin.loss_terms.keys() == {"replay", "replay_logits", "prototype", "stream", "teacher", "semantic"}


def test_a_host_read_would_show(sarl, monkeypatch):
    register_small_net(monkeypatch)
    model, batch = steady_model(sarl, "--backbone small --model sgd")
    model.loss = lambda outputs, labels: outputs[:, int(labels[0])].sum()
    with pytest.raises(RuntimeError, match="meta tensor"):
        step_on_meta(model, batch, 0)
