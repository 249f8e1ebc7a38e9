"""The lean SGD is PyTorch's."""

import copy

import pytest
import torch

from models.utils.sgd import SGD


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9}, {"weight_decay": 0.1}, {"maximize": True}], ids=str)
@pytest.mark.parametrize("hooked", [False, True])
def test_steps_hooks_and_schedules_are_pytorchs(options, hooked):
    start, x, outcomes = torch.nn.Linear(5, 3), torch.randn(4, 5), []
    start.unused = torch.nn.Parameter(torch.ones(2))
    for kind in (torch.optim.SGD, SGD):
        net, calls = copy.deepcopy(start), []
        optimiser = kind(net.parameters(), lr=0.1, **options)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 1)
        if hooked:
            optimiser.register_step_post_hook(lambda *_, calls=calls: calls.append(None))
        for set_to_none in (True, False, True):
            net(x).square().sum().backward()
            optimiser.step()
            optimiser.zero_grad(set_to_none)
            schedule.step()
            assert (net.weight.grad is None) == set_to_none
        outcomes.append((len(calls), [parameter.tolist() for parameter in net.parameters()]))
    assert outcomes[0] == outcomes[1]
