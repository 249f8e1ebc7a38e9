"""The GPU's kernels without a GPU: run by Triton's interpreter, and compiled for an H100."""

import pytest
import torch
from graph_fixtures import assert_plain_result, awkward_maps
from kernel_fixtures import (
    assert_nan_stays,
    assert_plain_normalisation,
    assert_selects_among_rounded_values,
    assert_variance_survives_a_large_mean,
    maps,
    normalisation_cases,
    with_gradients,
)
from torch import nn

from backbone import ops
from utils.engine import acceleration

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.runtime.interpreter import InterpretedFunction  # noqa: E402
from triton.runtime.jit import mangle_type  # noqa: E402

from backbone.kernels import load_kernels, triton_kernels, triton_norm  # noqa: E402

DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compiled(program, *arguments, grid, warmup, **options):
    """In place of a launch."""
    given = dict(zip(program.arg_names, arguments, strict=False)) | options
    constants = {p.name: given[p.name] for p in program.params if p.is_constexpr or given[p.name] is None}
    types = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in program.arg_names}
    sizes = [p.name for p in program.params if types[p.name] == "i32" and not p.do_not_specialize]
    multiples = [name for name in types if "*" in types[name] or (name in sizes and given[name] % 16 == 0)]
    aligned = {(program.arg_names.index(name),): [["tt.divisibility", 16]] for name in multiples}
    source = triton.compiler.ASTSource(program, types, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "selection", "dtype", "training", "launches"),
    [
        (64, ops.Selection(50, True), torch.float32, True, 8),
        (20, ops.Selection(5, False), torch.bfloat16, False, 6),
        (512, ops.Selection(None, True), torch.float32, True, 6),
        (5000, ops.Selection(900, False), torch.float32, True, 2),
    ],
)
def test_all_that_is_launched_compiles_for_sm_90(channels, selection, dtype, training, launches, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    programs = []
    monkeypatch.setattr(triton.JITFunction, "run", lambda *given, **named: programs.append(compiled(*given, **named)))
    kernels, x = triton_kernels.TritonKernels(torch.device("cpu")), maps(3, channels, 2, 2, dtype=dtype)
    fused = kernels.normalise(x, nn.BatchNorm2d(channels).train(training), [1, 2], x if training else None, selection)
    for out in (fused, kernels.k_winners(x, *selection) if selection.k else None):
        if out is not None:
            with_gradients(out, x)
    assert [".target sm_90" in program.asm["ptx"] for program in programs] == [True] * launches
    assert all(program.asm["cubin"] for program in programs)


@pytest.fixture
def kernels(monkeypatch):
    """Interpreted on the CPU. TRITON_INTERPRET would do, were it set before anything imports Triton."""
    monkeypatch.setattr(triton.JITFunction, "__call__", lambda f, *a, **k: InterpretedFunction(f.fn)(*a, **k))
    monkeypatch.setattr(triton.JITFunction, "run", lambda f, *a, **k: InterpretedFunction(f.fn).run(*a, **k))
    return triton_kernels.TritonKernels(torch.device("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize(("channels", "k"), [(1, 1), (20, 20), (64, 19), (130, 117)])
def test_values_and_gradients_equal_the_plain_path(kernels, channels, k, relu, dtype):
    assert_plain_result(kernels, awkward_maps(channels, dtype), k, relu)


@pytest.mark.slow
def test_nan_stays_in_the_fused_kernel_too(kernels, few_programs):
    assert_nan_stays(kernels)


def test_no_program_is_annotated_with_what_python_310_cannot_compile():
    values = [*vars(triton_kernels.programs).values(), *vars(triton_norm.programs).values()]
    annotations = [f.fn.__annotations__ for f in values if isinstance(f, triton.JITFunction)]
    assert len(annotations) > 10 and "typing." not in repr(annotations)


def test_a_variant_that_does_not_compile_is_left_to_pytorch(monkeypatch):
    def fail(*_, **__):
        raise triton.OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(triton.JITFunction, "run", fail)
    monkeypatch.setattr(acceleration, "load_kernels", triton_kernels.TritonKernels)
    x, norm = maps(4, 20, 2, 2), nn.BatchNorm2d(20)
    with acceleration.accelerated(torch.device("cpu"), "fp32", fast=True) as path:
        out = ops.conv_norm(x, nn.Identity(), norm, activation=ops.ReLU())
    assert str(path) == "plain" and "shared memory" in path.fallbacks[0]
    assert norm.num_batches_tracked == 1 and out.equal(norm(x).relu())


def test_pixels_with_few_positive_values_need_no_search(kernels):
    x = torch.randn(1, 4, 4, 64).permute(0, 3, 1, 2)
    assert (x > 0).sum(1).max() < 58
    assert_plain_result(kernels, x, 58, True)


@pytest.mark.slow
@pytest.mark.parametrize("relu", [True, False])
def test_a_row_may_be_longer_than_a_program_holds(kernels, relu):
    assert_plain_result(kernels, torch.randn(1, 2 * triton_kernels.TILE + 5).bfloat16(), 900 if relu else 4000, relu)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_of_either_sign_stays_and_takes_no_place(kernels, dtype):
    x = torch.tensor([[torch.nan, -torch.nan, 3, 2, 1, -1]], dtype=dtype)
    x.view(triton_kernels.AS_INTEGERS[dtype])[0, 1] = -1
    out = kernels.k_winners(x, 3, True)[0]
    assert out[:2].isnan().all() and out[2:].tolist() == [3, 2, 1, 0]


@pytest.fixture
def few_programs(monkeypatch):
    """The interpreter is slow with many. Each part of a sum then also takes several turns."""
    monkeypatch.setattr(triton_kernels, "TILE", 2**15)
    monkeypatch.setattr(triton_norm, "PARTS", 2)
    monkeypatch.setattr(triton_norm, "ROWS", 256)
    monkeypatch.setattr(triton_norm, "TOTAL_CHANNELS", 32)


@pytest.mark.slow
@normalisation_cases
def test_normalisation(kernels, few_programs, training, activation, shape, segments, summed):
    assert_plain_normalisation(kernels, training, activation, shape, segments, summed)


@pytest.mark.slow
def test_bfloat16_normalisation_selects_among_rounded_values(kernels, few_programs):
    assert_selects_among_rounded_values(kernels, 13)


@pytest.mark.slow
def test_variance_survives_a_large_mean(kernels):
    assert_variance_survives_a_large_mean(kernels)


def test_more_segments_than_a_launch_takes_are_declined(kernels):
    norm, relu = nn.BatchNorm2d(3), ops.Selection(None, True)
    assert kernels.normalise(maps(4, 3, 2, 2), norm, [1, 1, 1, 1], None, relu) is None
    assert norm.num_batches_tracked == 0


def test_other_layouts_types_and_devices_are_declined(kernels):
    x = awkward_maps(8, torch.float32)
    for other in (x.contiguous(), x.double(), x.to("meta"), x[:0]):
        assert kernels.k_winners(other, 4, True) is None


def test_a_gpu_gets_these_kernels():
    assert isinstance(load_kernels(torch.device("cuda")), triton_kernels.TritonKernels)


@pytest.mark.slow
def test_they_pass_the_check_at_their_first_use(kernels, few_programs, monkeypatch):
    monkeypatch.setattr(acceleration, "load_kernels", lambda _: kernels)
    with acceleration.accelerated(torch.device("cpu"), "fp32", fast=True) as path:
        ops.conv_norm(maps(4, 20, 2, 2), nn.Identity(), nn.BatchNorm2d(20), [2, 2], maps(4, 20, 2, 2), ops.ReLU())
        assert (path.parts, path.fallbacks) == ([kernels.name], [])
