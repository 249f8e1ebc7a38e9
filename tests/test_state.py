"""The state keeper, on the kinds of things that methods hold."""

import collections
import copy
import io

import numpy as np
import torch
from torch import nn

from utils.engine.state import StateKeeper


class Method(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.scale, self.gone = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.ones(2), 1
        self.history, self.table = [], collections.defaultdict(lambda: 7)
        self.scaled = lambda x, scale=self.scale: x * scale


def anchored(method):
    keeper = StateKeeper(torch.device("cpu"))
    keeper.anchor("model", method)
    return keeper


def through_a_file(keeper, fresh):
    file = io.BytesIO()
    torch.save(keeper.save(), file)
    anchored(fresh).restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return fresh


def test_values_modes_and_shared_references_survive():
    method = Method()
    keeper = anchored(method)
    method.teacher = copy.deepcopy(method.net).eval().requires_grad_(False)
    method.scale.mul_(3)
    method.table["a"] += 1
    method.history += [method.teacher, method.history, {1, 2}, (np.float32(0.5), np.arange(3)), range(4), torch.int8]
    method.recent, method.random = collections.deque([1, 2], maxlen=2), np.random.RandomState(5)
    method.generator = torch.Generator().manual_seed(3)
    del method.gone

    restored = through_a_file(keeper, Method())
    torch.testing.assert_close(restored.state_dict(), method.state_dict(), rtol=0, atol=0)
    assert not restored.teacher[1].training and not restored.teacher[0].weight.requires_grad and restored.net.training
    assert restored.history[0] is restored.teacher and restored.history[1] is restored.history
    assert repr(restored.history[2:]) == repr(method.history[2:]) and repr(restored.recent) == repr(method.recent)
    assert restored.scaled(1).tolist() == [3, 3] and (restored.table["a"], restored.table["b"]) == (8, 7)
    assert restored.random.rand() == method.random.rand() and not hasattr(restored, "gone")
    assert torch.rand(1, generator=restored.generator) == torch.rand(1, generator=method.generator)


def test_an_optimiser_and_its_scheduler_go_on_with_the_restored_weights():
    def step(method):
        method.net(torch.tensor([[0.0, 1], [2, 5], [1, 1]])).pow(3).sum().backward()  # gradients add up on purpose
        method.opt.step()
        method.scheduler.step()

    method = Method()
    keeper = anchored(method)
    method.opt = torch.optim.Adam(method.net.parameters(), 0.1)
    method.scheduler = torch.optim.lr_scheduler.MultiStepLR(method.opt, [2])
    step(method)
    restored = through_a_file(keeper, Method())
    for each in (method, restored, method, restored):
        step(each)
    torch.testing.assert_close(restored.state_dict(), method.state_dict(), rtol=0, atol=0)


def test_what_a_later_release_adds_keeps_its_constructed_value():
    later = Method()
    later.register_buffer("added", torch.ones(1))
    later.option = "new"
    restored = through_a_file(anchored(Method()), later)
    assert (restored.added, restored.option) == (1, "new")
