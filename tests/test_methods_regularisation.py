"""LwF and online EWC against slow, literal versions, and what SI's trace does not reach."""

import copy

import pytest
import torch
import torch.nn.functional as F
from literal_steps import assert_same_net, assert_step, flat, in_task, mean, sgd_step, twin_of
from runs import begin_task
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("float64")
LWF = "--model lwf --alpha 0.7 --softmax_temp 3 --wd_reg 0.01 --lr 0.05"


def lwf_terms(model, inputs, labels, _, recorded=None):
    outputs, old = model.net(inputs), 2 * model.current_task
    terms = {
        "stream": F.cross_entropy(outputs[:, : old + 2], labels),
        "decay": 0.01 * model.net.get_params().square().sum(),
    }
    if old:
        pairs = zip(recorded, outputs, strict=True)
        terms["distillation"] = 0.7 * mean(-(z[:old] / 3).softmax(0) @ (f[:old] / 3).softmax(0).log() for z, f in pairs)
    return terms


@pytest.mark.slow
@pytest.mark.parametrize("task", [0, 2])
def test_lwf_step(sarl, task):
    assert_step(in_task(sarl, LWF, task), lwf_terms)


def test_lwf_boundary(sarl):
    model = in_task(sarl, f"{LWF} --n_epochs 2 --drop_last 0", 0)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    model.meta_end_task(model.dataset)
    net = copy.deepcopy(model.net).eval()
    model.dataset.start_task(1)
    torch.manual_seed(1)
    for _ in range(2):
        for x, y, _ in model.dataset.train_loader:
            sgd_step(F.cross_entropy(net(x)[:, 2:4], y - 2), net.classifier.parameters(), 0.05)
    torch.manual_seed(1)
    begin_task(model)

    assert_same_net(model.net, net)
    assert model.net.training
    for _, _, raw, recorded in model.dataset.train_loader:
        assert_close(recorded, net((raw - 0.305) / 0.376)[:, :2])


@pytest.mark.slow
def test_ewc_steps_and_boundaries(sarl):
    flags = "--model ewc_on --e_lambda 7 --gamma 0.6 --drop_last 0 --validation 97 --batch_size 5"
    model, fisher = in_task(sarl, flags, 0), 0

    def terms(twin, inputs, labels, _):
        found = {"stream": F.cross_entropy(twin.net(inputs), labels)}
        return found | {"penalty": 7 * (fisher * (twin.net.get_params() - anchor).square()).sum()}

    model.meta_observe(*next(iter(model.dataset.train_loader)))
    for _ in range(2):
        before, net, new = twin_of(model).net, twin_of(model).net, 0
        torch.manual_seed(1)
        batches = list(model.dataset.train_loader)
        assert len(batches[-1][0]) < 5
        for x, y, _ in batches:
            for image, label in zip(x, y, strict=True):
                p = net(image[None])[0].softmax(0)[label]
                new = new + p.detach() * flat(torch.autograd.grad(p.log(), net.parameters())).square()
        fisher, anchor = 0.6 * fisher + new / (len(batches) * 5), flat(net.parameters())
        torch.manual_seed(1)
        model.meta_end_task(model.dataset)
        assert_same_net(model.net, before)

        begin_task(model)
        model.meta_observe(*next(iter(model.dataset.train_loader)))
        assert_step(model, terms)


def test_si_credits_the_clipped_gradient_at_the_steps_own_rate(sarl):
    model = in_task(sarl, "--model si --lr 0.5 --lr_steps 1 --batch_size 2", 0)
    model.set_learning_rate(1, 2)
    net, (x, y, raw) = twin_of(model).net, next(iter(model.dataset.train_loader))
    gradient = flat(torch.autograd.grad(F.cross_entropy(net(x), y), net.parameters()))
    model.meta_observe(x, y, raw)
    assert gradient.abs().max() > 1
    assert_close(flat(model.net.parameters()), flat(net.parameters()) - 0.05 * gradient.clamp(-1, 1))
    assert_close(flat(model.contributions), 0.05 * gradient.clamp(-1, 1).square())
