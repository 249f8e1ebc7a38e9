"""Every variant of a kernel that a net uses is compared with PyTorch, and only kernels that ran are recorded."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from backbone import ops
from backbone.kernels import load_kernels
from backbone.ResNet18_kwta import resnet18_kwta
from utils.engine import acceleration

CPU = torch.device("cpu")


class Planted(ops.Kernels):
    """The CPU's kernels, with `spoil` applied to the arguments of `normalise`."""

    name = "planted"

    def __init__(self, spoil):
        self.real, self.spoil = load_kernels(CPU), spoil

    def normalise(self, x, norm, segments, residual, selection):
        given = {"x": x, "norm": norm, "segments": segments, "residual": residual, "selection": selection}
        return self.real.normalise(**given | (self.spoil(**given) or {}))


ERRORS = {
    "residual": lambda residual, **_: residual is not None and {"residual": -residual},
    "relu": lambda selection, **_: selection == (None, True) and {"selection": ops.Selection(None, False)},
    "shortcut": lambda selection, **_: selection == (None, False) and {"selection": ops.Selection(None, True)},
    "k-WTA": lambda selection, **_: selection.k and {"selection": selection._replace(k=2 * selection.k)},
    "wide": lambda x, **_: x.shape[1] == 32 and {"x": x.roll(1, 1)},
    "segments": lambda **_: {"segments": None},
    "eval mode": lambda x, norm, **_: not norm.training and {"x": 2 * x},
    "gradient": lambda x, **_: {"x": 2 * x - x.detach()},
    "compilation": lambda x, **_: x.shape[1] == 16 and 1 / 0,
}


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return resnet18_kwta(3, 4, kw=0.25).to(memory_format=torch.channels_last)


def passes(net):
    x = torch.randn(8, 16, 16, 3, generator=torch.Generator().manual_seed(0)).permute(0, 3, 1, 2)
    net = copy.deepcopy(net)
    out = net(x, segments=[4, 4])
    with torch.no_grad():
        return out, *torch.autograd.grad(out, net.conv1.weight, torch.ones_like(out)), net.eval()(x)


@pytest.mark.slow
@pytest.mark.parametrize("error", ERRORS)
def test_a_planted_error_is_caught_before_it_reaches_a_result(net, monkeypatch, error):
    monkeypatch.setattr(acceleration, "load_kernels", lambda _: Planted(ERRORS[error]))
    with acceleration.accelerated(CPU, "fp32", fast=True) as path:
        results = passes(net)
    assert str(path) == "plain" and len(path.fallbacks) == 1
    torch.testing.assert_close(results, passes(net), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_sound_kernels_pass_and_the_run_does_not_notice(net, precision):
    x, random = torch.rand(8, 16, 16, 3).permute(0, 3, 1, 2), torch.get_rng_state()
    with acceleration.accelerated(CPU, precision, fast=True) as path:
        checkpoint(copy.deepcopy(net), x, use_reentrant=False).sum().backward()
        with torch.inference_mode():
            copy.deepcopy(net).eval()(x)
    assert (str(path), path.fallbacks) == ("cpu+winograd+fused_norm", []) and torch.get_rng_state().equal(random)


def test_kernels_that_decline_every_call_are_not_recorded(net):
    with acceleration.accelerated(CPU, "fp32", fast=True) as path:
        copy.deepcopy(net).to(memory_format=torch.contiguous_format)(torch.rand(2, 3, 16, 16))
    assert (str(path), path.fallbacks) == ("plain", [])
