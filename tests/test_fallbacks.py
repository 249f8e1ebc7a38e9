"""A method that the fast paths cannot serve runs as under --fast 0, whenever that shows. Other methods keep them."""

import signal

import pytest
import torch
from graph_fixtures import register_small_net
from runs import assert_same_run
from torch.nn.utils import parameters_to_vector

from backbone.kernels.cpu import CpuKernels
from models.er import Er
from utils.engine.acceleration import accelerated
from utils.layout import contiguous_layout, laid_out, lay_out_in_place

pytestmark = pytest.mark.slow

FAST, LAYOUT, KERNELS = "cpu+winograd+fused_norm", "channels-last memory", "compiled kernels"
ER = "--model er --backbone small --buffer_size 8 --optim_mom 0.9"


@pytest.fixture(autouse=True)
def small_net(monkeypatch):
    register_small_net(monkeypatch)


def images(model):
    return next(iter(model.dataset.train_loader))[0]


def penalise_gradient(model):
    x = images(model).requires_grad_()
    (gradient,) = torch.autograd.grad(model.net(x).square().sum(), x, create_graph=True)
    gradient.square().sum().backward()


def view_everything(model):
    inputs, _, raw = next(iter(model.dataset.train_loader))
    replayed = [model.buffer.get_data(4, transform)[0] for transform in (None, model.transform)]
    gradients = torch.autograd.grad(model.net(inputs).sum(), list(model.net.parameters()))
    for x in (inputs, raw, *replayed, model.net.conv(inputs), *model.net.parameters(), *gradients):
        x.view(-1)


def batched_gradients(model):
    torch.autograd.functional.jacobian(model.net, images(model)[:2], vectorize=True)


def transformed(model):
    x = images(model)
    model.net.eval()
    torch.func.grad(lambda x: model.net(x).sum())(x)
    with torch.autograd.forward_ad.dual_level():
        model.net(torch.autograd.forward_ad.make_dual(x, x))
    model.net.train()


def add_to(monkeypatch, hook, action, task=0):
    """ER, which also does `action` at the end of a hook, from a task on."""
    original = getattr(Er, hook)

    def observe(self, inputs, labels, not_aug_inputs):
        return other(self, inputs, labels, not_aug_inputs)

    def other(self, *args, **kwargs):
        outcome = original(self, *args, **kwargs)
        if self.current_task >= task:
            action(self)
        return outcome

    monkeypatch.setattr(Er, hook, observe if hook == "observe" else other)


def paths(run):
    environment = run.result["environment"]
    return environment["step_path"], [reason.split(":")[0].split(" (")[0] for reason in environment["fallbacks"]]


@pytest.mark.parametrize(
    ("hook", "action", "task", "left_out"),
    [
        ("__init__", lambda model: parameters_to_vector(model.net.parameters()), 0, LAYOUT),
        ("observe", view_everything, 1, LAYOUT),
        ("observe", penalise_gradient, 0, KERNELS),
        ("end_task", batched_gradients, 1, KERNELS),
    ],
)
def test_the_result_is_that_of_plain_pytorch(sarl, monkeypatch, hook, action, task, left_out):
    add_to(monkeypatch, hook, action, task)
    run = sarl.train(ER)
    assert paths(run) == ("plain", [left_out]) and run.err.count("continuing without") == 1
    assert_same_run(run, sarl.train(ER, "--fast 0", results="plain"))


def test_function_transforms_are_declined_and_the_other_passes_keep_the_kernels(sarl, monkeypatch):
    add_to(monkeypatch, "end_task", transformed)
    assert paths(sarl.train(ER, "--stop_after 1")) == (FAST, [])


@pytest.mark.parametrize("action", [view_everything, penalise_gradient])
def test_interruptions_before_and_after_the_fallback_change_nothing(sarl, monkeypatch, action):
    add_to(monkeypatch, "end_task", action)
    straight, stops = sarl.train(ER, results="straight"), [(0, 0), (1, 0)]

    def stop_once(model):
        if (model.current_task, model.task_iteration) in stops:
            stops.pop(0)
            signal.raise_signal(signal.SIGTERM)

    add_to(monkeypatch, "observe", stop_once)
    assert [sarl.attempt(ER).status for _ in range(2)] == [143, 143]
    resumed = sarl.train(ER)
    assert paths(resumed) == paths(straight) and "continuing without" not in resumed.err
    assert_same_run(resumed, straight)


def test_a_methods_own_mistake_keeps_its_traceback(sarl, monkeypatch):
    add_to(monkeypatch, "observe", lambda _: torch.zeros(2, 3).T.view(-1))
    with pytest.raises(RuntimeError, match="view size"):
        sarl.attempt(ER)


def test_a_kernel_that_fails_late_costs_only_the_work_since_the_last_checkpoint(sarl, monkeypatch):
    def fail(*_):
        raise OSError("cannot compile")

    add_to(monkeypatch, "begin_task", lambda _: monkeypatch.setattr(CpuKernels, "normalise", fail), task=1)
    run = sarl.train(ER)
    assert paths(run) == (f"{FAST}, then plain", [KERNELS]) and "cannot compile" in run.err
    assert len(run.result["epochs"]) == 2


def test_resuming_without_the_fast_paths_is_announced_and_both_are_recorded(sarl):
    first = sarl.train(ER, "--stop_after 1")
    resumed = sarl.train(ER, "--fast 0 --loadcheck", first.folder)
    assert "--fast 1 is now 0" in resumed.err and paths(resumed) == (f"{FAST}, then plain", [])


def test_work_that_only_reads_a_model_is_repeated_on_it(sarl):
    model = sarl.build(ER).eval()
    x = torch.rand(2, 32, 32, 3).permute(0, 3, 1, 2)
    with accelerated(torch.device("cpu"), "fp32", fast=True) as path:
        rows = path.attempt(lambda: model.net.conv(laid_out(x)).view(2, -1), model)
    torch.testing.assert_close(rows, model.net.conv(x).flatten(1))


@pytest.mark.parametrize("channels", [2, 7])
def test_any_nets_narrow_strided_shortcut_survives_channels_last_maps(channels):
    conv = torch.nn.Conv2d(channels, 4, 1, 2).to(memory_format=torch.channels_last)
    x = torch.rand(32, 32, 32, channels).permute(0, 3, 1, 2)
    with accelerated(torch.device("cpu"), "fp32", fast=False):
        conv(x).sum().backward()
    torch.testing.assert_close(conv.weight.grad[0].flatten(), x[..., ::2, ::2].sum((0, 2, 3)), rtol=1e-4, atol=0)


def test_changing_the_layout_keeps_aliases_and_reaches_one_channel_images():
    weight = torch.rand(2, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    alias, grey = weight.detach(), torch.rand(2, 5, 5, 1).permute(0, 3, 1, 2)
    with contiguous_layout():
        lay_out_in_place([weight, alias])
        assert torch.nn.Conv2d(1, 4, 3)(laid_out(grey)).is_contiguous()
    weight.view(-1).zero_()
    assert not alias.any()
