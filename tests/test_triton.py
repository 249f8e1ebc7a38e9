"""The GPU's k-WTA without a GPU: run by Triton's interpreter, and compiled for an H100."""

import pytest
import torch
from graph_fixtures import assert_plain_result, awkward_maps

from utils.engine import acceleration

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.runtime.interpreter import InterpretedFunction  # noqa: E402

from backbone.kernels import load_kernels, triton_kernels, triton_programs  # noqa: E402

DTYPES = [torch.float32, torch.bfloat16]


def compiled(program, pointers, constants):
    names = program.arg_names
    signature = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in names}
    aligned = {(names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = triton.compiler.ASTSource(program, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


@pytest.mark.parametrize(
    ("channels", "relu", "dtype"),
    [(64, True, torch.float32), (20, False, torch.bfloat16), (5000, False, torch.float32)],
)
def test_both_directions_compile_for_sm_90(channels, relu, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    bits = f"*i{8 * dtype.itemsize}"
    options = triton_kernels.select_options(channels, relu, dtype)
    forward = compiled(triton_programs.select, {"x": bits, "out": bits, "won": "*i8"}, options)
    backward = compiled(triton_programs.pass_winners, {"gradient": bits, "out": bits, "won": "*i8"}, {"BLOCK": 2048})
    for kernel in (forward, backward):
        assert ".target sm_90" in kernel.asm["ptx"] and kernel.asm["cubin"]


@pytest.fixture
def kernels(monkeypatch):
    """Interpreted on the CPU. TRITON_INTERPRET would do, were it set before anything imports Triton."""
    monkeypatch.setattr(triton.JITFunction, "__call__", lambda f, *a, **k: InterpretedFunction(f.fn)(*a, **k))
    monkeypatch.setattr(triton.JITFunction, "run", lambda f, *a, **k: InterpretedFunction(f.fn).run(*a, **k))
    return triton_kernels.TritonKernels(torch.device("cpu"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize(("channels", "k"), [(1, 1), (20, 20), (64, 19), (130, 117)])
def test_values_and_gradients_equal_the_plain_path(kernels, channels, k, relu, dtype):
    assert_plain_result(kernels, awkward_maps(channels, dtype), k, relu)


def test_pixels_with_few_positive_values_need_no_search(kernels):
    x = torch.randn(1, 4, 4, 64).permute(0, 3, 1, 2)
    assert (x > 0).sum(1).max() < 58
    assert_plain_result(kernels, x, 58, True)


@pytest.mark.parametrize("relu", [True, False])
def test_a_row_may_be_longer_than_a_program_holds(kernels, relu):
    assert_plain_result(kernels, torch.randn(1, 2 * triton_kernels.TILE + 5).bfloat16(), 900 if relu else 4000, relu)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_of_either_sign_stays(kernels, dtype):
    x = torch.tensor([[torch.nan, -torch.nan, 3, 2, 1, -1]], dtype=dtype)
    x.view(triton_kernels.AS_INTEGERS[dtype])[0, 1] = -1
    out = kernels.k_winners(x, 3, True)[0]
    assert out[:2].isnan().all() and out[2:].tolist() == [3, 0, 0, 0]


def test_other_layouts_types_and_devices_are_declined(kernels):
    x = awkward_maps(8, torch.float32)
    for other in (x.contiguous(), x.double(), x.to("meta"), x[:0]):
        assert kernels.k_winners(other, 4, True) is None


def test_a_gpu_gets_these_kernels():
    assert isinstance(load_kernels(torch.device("cuda")), triton_kernels.TritonKernels)


def test_they_pass_the_check_with_which_a_run_starts(kernels, monkeypatch):
    monkeypatch.setattr(triton_kernels, "TILE", 2**17)  # the interpreter is slow with many programs
    monkeypatch.setattr(acceleration, "load_kernels", lambda _: kernels)
    with acceleration.accelerated(torch.device("cpu"), "fp32", fast=True) as path:
        assert (path.parts, path.fallbacks) == ([kernels.name], [])
