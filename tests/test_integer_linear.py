"""`--precision int16`: the kernel and the plain form against exact products, and a run's cached features."""

import os
import shutil

import pytest
import torch
import torch.nn.functional as F
from pretrained_fixtures import hub, write_model  # noqa: F401
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from backbone import ops
from backbone.kernels import build
from backbone.kernels.integers import IntegerLinear
from backbone.kernels.library import Library
from utils.engine import acceleration

CPU = torch.device("cpu")


@pytest.fixture(params=["plain", "kernel", pytest.param("portable kernel", marks=pytest.mark.slow)], scope="module")
def make(request):
    if request.param == "plain":
        return ops.integer_linear
    if not shutil.which(os.environ.get("CXX", "c++").split()[0]):
        pytest.skip("no C++ compiler")
    library = Library(build.build_library([] if request.param == "kernel" else ["-DSARL_LANES=16", "-O0"]))
    return lambda layer: IntegerLinear(layer, library)


def linear(weight, bias=None):
    layer = nn.Linear(*reversed(weight.shape), bias=False).requires_grad_(False)
    layer.weight.copy_(weight)
    layer.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    return layer


def assert_within_rounding(make, x, weight):
    """Rounding moves a row of n values by at most √n / 2 steps, and a step is at most its length over 32,767."""
    exact = F.linear(x.double(), weight.double())
    lengths = x.double().norm(dim=-1, keepdim=True) * weight.double().norm(dim=1)
    assert ((make(linear(weight))(x) - exact).abs() <= 1.01 * x.shape[-1] ** 0.5 / 32767 * lengths).all()


@pytest.mark.parametrize("rows, depth, columns", [(1, 1, 1), (7, 17, 5), (13, 64, 48), (50, 33, 71), (110, 3072, 9)])
def test_rows_of_any_size_and_scale(make, rows, depth, columns):
    torch.manual_seed(depth)
    x, weight = (torch.randn(count, depth) * 10 ** (24 * torch.rand(count, 1) - 12) for count in (rows, columns))
    x[0, 0] *= 1000  # as in a transformer's few huge activations
    assert_within_rounding(make, x, weight)


@pytest.mark.parametrize("depth", [1, 2, 3, 768, 20_001])
def test_the_largest_sums_do_not_overflow(make, depth):
    torch.manual_seed(0)
    rows = torch.stack([torch.ones(depth), -torch.ones(depth), torch.randn(depth), torch.eye(1, depth)[0]])
    assert_within_rounding(make, rows, rows)


def test_the_bias_strided_tokens_and_other_rows_are_unaffected_by_bad_values(make):
    torch.manual_seed(0)
    layer, x = linear(torch.randn(21, 10), torch.randn(21)), torch.randn(10, 4, 3).permute(2, 1, 0)
    x[0, 0], x[1, 1, 3], x[2, 2, 9] = 0, torch.nan, torch.inf
    expected = layer(x)
    expected[2, 2] = torch.nan
    assert_close(make(layer)(x), expected, atol=1e-3, rtol=0, equal_nan=True)
    assert make(layer)(x[:0]).shape == (0, 4, 21)


def test_a_faulty_kernel_is_left_out(monkeypatch):
    class Faulty(ops.Kernels):
        name = "faulty"

        def integer_linear(self, layer):
            return lambda x: -layer(x)

    monkeypatch.setattr(acceleration, "load_kernels", lambda _: Faulty())
    layer, x = linear(torch.eye(4)), torch.ones(2, 4)
    with acceleration.accelerated(CPU, "int16", fast=True) as path, torch.no_grad():
        assert_close(ops.integer_linear(layer)(x), x, atol=1e-4, rtol=0)
    assert "integer product" in path.fallbacks[0]


@pytest.mark.slow
def test_a_run_caches_nearly_the_same_features_with_or_without_the_kernel(sarl, tmp_path):
    write_model(tmp_path / "model", "vit")

    def features(name, flags):
        cache = tmp_path / name
        run = sarl.train("--model simplecil --backbone", tmp_path / "model", "--cache_path", cache, flags, results=name)
        assert "continuing without" not in run.err and sarl("evaluate", run.folder).status == 0
        files = sorted(cache.rglob("*.safetensors"))
        return files[0].parent.name, torch.cat([values for file in files for values in load_file(file).values()])

    usual, exact = features("floats", "")
    for name, flags in {"kernel": "--precision int16", "plain": "--precision int16 --fast 0"}.items():
        folder, rounded = features(name, flags)
        assert folder != usual and 2e-6 < (rounded - exact).norm() / exact.norm() < 1e-3


@pytest.mark.parametrize("flags", ["er", "er --freeze all --augment 1", "slda --dataset rot-mnist"])
def test_a_run_without_a_feature_cache_is_refused(sarl, flags):
    assert "--freeze all --augment 0" in sarl.refused("--precision int16 --model", flags)
