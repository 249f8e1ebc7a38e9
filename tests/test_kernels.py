"""The compiled kernels against the plain path, and how they are built."""

import copy
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import assert_plain_result, awkward_maps
from kernel_fixtures import (
    assert_nan_stays,
    assert_near,
    assert_plain_normalisation,
    assert_selects_among_rounded_values,
    assert_variance_survives_a_large_mean,
    maps,
    normalisation_cases,
    random_norm,
    with_gradients,
)
from torch import nn

from backbone import ops
from backbone.kernels import KernelsUnavailable, build, load_kernels
from backbone.kernels.convolution import Convolution
from backbone.kernels.cpu import CpuKernels
from backbone.kernels.library import Library
from backbone.kernels.pool import Pool
from backbone.ResNet18_kwta import resnet18_kwta

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "c++").split()[0]), reason="no C++ compiler")


@pytest.fixture(scope="module")
def kernels():
    return load_kernels(CPU)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
@pytest.mark.parametrize(
    ("images", "inputs", "outputs", "height", "width"),
    [
        (1, 1, 1, 1, 1),
        (2, 3, 20, 7, 5),
        (3, 20, 40, 9, 18),
        (5, 17, 33, 32, 32),  # several blocks of tiles
        (1, 64, 64, 2, 3),
        (3, 190, 180, 4, 4),  # weights made panel by panel
        (131, 173, 171, 1, 2),  # and several blocks
    ],
)
def test_convolution(kernels, threads, size, stride, images, inputs, outputs, height, width):
    x, weight = maps(images, inputs, height, width), torch.randn(outputs, inputs, size, size, requires_grad=True)
    fast, again = (with_gradients(Convolution.apply(x, weight, stride, kernels.library), x, weight) for _ in range(2))
    assert_near(fast, with_gradients(F.conv2d(x, weight, None, stride, size // 2), x, weight))
    assert all(map(torch.equal, fast, again))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
@pytest.mark.parametrize(("inputs", "outputs"), [(20, 33), (190, 180)])
def test_bfloat16_maps_round_a_convolution_once(kernels, size, stride, inputs, outputs):
    x, weight = maps(3, inputs, 7, 9, dtype=torch.bfloat16), torch.randn(outputs, inputs, size, size).requires_grad_()
    half = with_gradients(Convolution.apply(x, weight, stride, kernels.library), x, weight)
    single = with_gradients(Convolution.apply(x.float(), weight, stride, kernels.library).bfloat16(), x, weight)
    assert [tensor.dtype for tensor in half] == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert_near(half, single, 2**-7)


@pytest.mark.slow
@normalisation_cases
def test_normalisation(kernels, threads, training, activation, shape, segments, summed):
    assert_plain_normalisation(kernels, training, activation, shape, segments, summed)


@pytest.mark.parametrize("channels", [13, 64])
def test_bfloat16_normalisation_selects_among_rounded_values(kernels, channels):
    assert_selects_among_rounded_values(kernels, channels)


@pytest.mark.slow
def test_the_vector_width_of_avx512_on_any_processor():
    wide = CpuKernels(Library(build.build_library(["-DSARL_LANES=16", "-O0"])))
    assert wide.library.lanes == 16
    for size, stride in [(3, 1), (3, 2), (1, 2)]:
        test_convolution(wide, None, size, stride, 3, 20, 40, 9, 18)
    test_normalisation(wide, None, True, ops.KWinners(0.3), (7, 45, 5, 3), [2, 5], True)
    test_bfloat16_normalisation_selects_among_rounded_values(wide, 29)


def test_variance_survives_a_large_mean(kernels):
    assert_variance_survives_a_large_mean(kernels)


@pytest.mark.parametrize("relu", [True, False])
def test_nan_stays_and_takes_no_winners_place(kernels, relu):
    row = torch.tensor([[torch.nan, 1, 2]])
    torch.testing.assert_close(ops.k_winners(row, 1, relu), torch.tensor([[torch.nan, 0, 2]]), equal_nan=True)
    for k in (1, 7, 20):
        assert_plain_result(kernels, awkward_maps(20, torch.float32), k, relu)
    assert_nan_stays(kernels)


def small_net():
    # Without `kw_relu` and at kw 1 only the stem has a kink, at which rounding could flip a gradient.
    return resnet18_kwta(5, 8, kw=1.0, kw_relu=False).to(memory_format=torch.channels_last)


def two_steps(net, x):
    for _ in range(2):
        loss = net(x, segments=[2, 4]).square().mean()
        loss.backward(retain_graph=True)
        loss.backward()
        for p in net.parameters():
            p.data *= 0.9
    return [p.grad for p in net.parameters()] + list(net.buffers())


def frozen_in_eval_mode(net, x):
    return with_gradients(net.eval().requires_grad_(False)(x), x)


def functional_call(net, x):
    weights = {name: (p.detach().contiguous() * 2).requires_grad_() for name, p in net.named_parameters()}
    return with_gradients(torch.func.functional_call(net, weights, x), *weights.values())


def functional_gradient(net, x):
    return [torch.func.grad(lambda x: net.eval()(x).sum())(x)]


@pytest.mark.slow
@pytest.mark.parametrize("use", [two_steps, frozen_in_eval_mode, functional_call, functional_gradient])
def test_a_net_agrees_with_the_plain_path(kernels, use):
    net, x = small_net(), maps(6, 3, 16, 16)
    assert kernels.convolve(maps(6, 8, 16, 16), net.layer2[0].conv1) is not None
    plain = use(copy.deepcopy(net), x)
    with ops.execution(kernels=kernels):
        fast = use(net, x)
    scale = max(tensor.abs().max().item() for tensor in plain if tensor.is_floating_point())
    torch.testing.assert_close(fast, plain, rtol=1e-3, atol=1e-4 * scale)


def test_a_net_in_bfloat16(kernels):
    net, x = small_net(), maps(6, 3, 16, 16)
    with ops.execution(kernels=kernels, precision="bf16"):
        fast = with_gradients(net(x), net.layer4[1].conv2.weight)
    assert fast[0].dtype == torch.float32
    assert_near(fast, with_gradients(net(x), net.layer4[1].conv2.weight), 0.1)


def test_second_derivatives_are_refused(kernels):
    x = maps(2, 3, 8, 8)
    with ops.execution(kernels=kernels), pytest.raises(RuntimeError, match="kernels=None"):
        torch.autograd.grad(small_net().features(x).sum(), x, create_graph=True)


def test_hooks_still_fire(kernels):
    net, seen = small_net(), []
    block = net.layer1[0]
    for module in (block.conv1, block.bn1, block.act2):
        module.register_forward_hook(lambda module, *_: seen.append(module))
    with ops.execution(kernels=kernels):
        net(maps(2, 3, 8, 8))
    assert seen == [block.conv1, block.bn1, block.act2]


def test_unsupported_calls_are_declined(kernels):
    x, conv, norm = maps(16, 32, 16, 16), nn.Conv2d(32, 32, 3, 1, 1, bias=False), nn.BatchNorm2d(32)
    relu = ops.Selection(None, True)
    assert kernels.convolve(x, conv) is not None
    for other in (x.double(), x.to("meta"), x.contiguous(), x[:0]):
        assert kernels.convolve(other, conv) is None
        assert kernels.normalise(other, norm, None, None, relu) is None
        assert kernels.k_winners(other, 3, True) is None
    for change in ({"bias": True}, {"groups": 2}, {"dilation": 2}, {"padding": 0}, {"padding_mode": "reflect"}):
        assert kernels.convolve(x, nn.Conv2d(32, 32, 3, **{"padding": 1, "bias": False, **change})) is None
    for change in ({"affine": False}, {"momentum": None}, {"track_running_stats": False}, {"num_features": 8}):
        assert kernels.normalise(x, nn.BatchNorm2d(**{"num_features": 32, **change}), None, None, relu) is None
    assert kernels.convolve(maps(16, 31, 16, 16), conv) is None
    assert kernels.normalise(x, norm, None, x[:1], relu) is None
    assert kernels.normalise(x, norm, [9, 9], None, relu) is None
    assert kernels.normalise(maps(1, 32, 1, 1), norm, None, None, relu) is None
    assert norm.num_batches_tracked == 0
    assert load_kernels(CPU, winograd=False).convolve(x, conv) is None
    assert load_kernels(CPU, fused_norm=False).normalise(x, norm, None, None, relu) is None


def test_the_pool_lends_a_block_again_only_when_nothing_shares_it():
    pool, shape = Pool(), (4, 32, 32, 32)
    first = pool.maps(shape, torch.float32).fill_(1)
    address, view = first.data_ptr(), first.detach()[2:]
    del first
    second = pool.maps(shape, torch.float32).fill_(2)
    assert view.eq(1).all()
    del view
    assert pool.maps(shape, torch.float32).data_ptr() == address != second.data_ptr()


def test_the_pool_does_not_grow_with_the_number_of_shapes():
    pool = Pool()
    for images in range(2, 40):
        pool.maps((images, 32, 32, 32), torch.float32)
    assert pool.bytes <= 1.5 * 39 * 32**3 * 4


def test_results_can_be_changed_in_place(kernels):
    x, conv, norm = maps(8, 16, 32, 32), nn.Conv2d(16, 16, 3, 1, 1, bias=False), random_norm(16)
    fast = kernels.normalise(kernels.convolve(x, conv).add_(x), norm, None, None, ops.Selection(None, False)).mul_(2)
    assert_near(with_gradients(fast, x), with_gradients(norm(conv(x) + x) * 2, x))


def test_other_devices_have_no_kernels():
    with pytest.raises(KernelsUnavailable, match="meta"):
        load_kernels(torch.device("meta"))


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(KernelsUnavailable, match=r"no C\+\+ compiler \(no-such-compiler"):
        load_kernels(CPU)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A one-file library, with a cache of its own."""
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "one.cpp").write_text("int one() { return 1; }")
    return tmp_path / "one.cpp"


@pytest.mark.slow
def test_parallel_starts_build_once_and_an_edit_builds_again(source):
    with ThreadPoolExecutor() as pool:
        built = set(pool.map(lambda _: (path := build.build_library(), path.stat().st_mtime_ns), range(3)))
    assert len(built) == 1
    source.write_text("int one() { return 2; }")
    assert build.build_library() != built.pop()[0]


@pytest.mark.parametrize("damage", [lambda whole: whole[:4096], lambda whole: bytes(len(whole))], ids=["cut", "zeroed"])
def test_a_damaged_library_is_built_again(source, damage):
    whole = (library := build.build_library()).read_bytes()
    library.write_bytes(damage(whole))
    assert build.build_library().read_bytes() == whole


def test_a_failed_build_gives_the_compilers_message(source):
    source.write_text("#error broken on purpose")
    with pytest.raises(KernelsUnavailable, match="broken on purpose"):
        load_kernels(CPU)


def test_an_unusable_cache_is_reported(source, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    with pytest.raises(KernelsUnavailable, match="Not a directory"):
        load_kernels(CPU)
