"""k-WTA against its literal formula on both paths, and the ResNets' interface."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

from backbone import ops
from backbone.kernels import KernelsUnavailable, load_kernels
from backbone.ResNet18 import reduced_resnet18, resnet18
from backbone.ResNet18_kwta import resnet18_kwta

NETS = {
    "relu": lambda: resnet18(5, 4),
    "reduced": lambda: reduced_resnet18(5),
    "kwta": lambda: resnet18_kwta(5, 6, kw=0.5),
    "global": lambda: resnet18_kwta(5, 4, kw=0.3, kw_local=False),
}
VALUES = {
    "normal": lambda x: x,
    "positive": lambda x: x.exp(),
    "negative": lambda x: -x.abs(),
    "equal": torch.ones_like,
    "zero": torch.zeros_like,
    "half zero": torch.relu,
    "few distinct": torch.round,
    "bfloat16": lambda x: (1 + x / 8).bfloat16(),
    "outliers": lambda x: (20 * x).exp() * x.flip(0).sign(),
    "infinite": lambda x: torch.where(x.abs() > 1, x * math.inf, x),
}


@pytest.fixture(scope="module", params=["plain", "compiled"])
def kernels(request):
    try:
        return load_kernels(torch.device("cpu")) if request.param == "compiled" else None
    except KernelsUnavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def path(kernels):
    with ops.execution(kernels=kernels):
        yield


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def literal_winners(rows, k, relu):
    stays = []
    for row in rows.tolist():
        threshold = sorted(row, reverse=True)[k - 1]
        stays.append([value >= (max(threshold, 0) if relu else threshold) for value in row])
    return torch.tensor(stays)


def assert_selects(x, out, as_rows, k, relu):
    stays = literal_winners(as_rows(x), k, relu)
    direction = (1 + torch.rand(x.shape)).to(x.dtype)
    assert torch.equal(as_rows(out), as_rows(x).where(stays, 0))
    assert torch.equal(as_rows(*torch.autograd.grad(out, x, direction)), as_rows(direction).where(stays, 0))


@pytest.mark.slow
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("values", VALUES)
def test_k_winners(path, values, relu):
    for channels in (1, 5, 20, 64, 131):
        x = VALUES[values](images(2, channels, 3, 5)).requires_grad_()
        for k in {1, channels, *(math.ceil(channels * share) for share in (0.3, 0.5, 0.9))}:
            assert_selects(x, ops.k_winners(x, k, relu), lambda t: t.movedim(1, -1).flatten(0, 2), k, relu)


@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("values", VALUES)
def test_k_winners_of_a_whole_image(path, values, relu):
    x = VALUES[values](images(3, 10, 7, 5)).requires_grad_()
    assert_selects(x, ops.KWinners(0.2, relu, local=False)(x), lambda t: t.flatten(1), 70, relu)


@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("k", [1, 6, 20])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_stays(path, dtype, k, relu):
    x = images(4, 20, 3, 3).to(dtype)
    x[x > 1] = x[0] = math.nan
    assert torch.equal(ops.k_winners(x, k, relu).isnan(), x.isnan())


def test_k_is_rounded_as_python_rounds():
    assert [ops.KWinners(0.5).k(channels) for channels in (5, 7, 64)] == [2, 4, 32]


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("shape", [(1, 3, 9, 13), (3, 3, 8, 8)])
def test_the_classifier_reads_the_features(path, name, shape):
    net, x = NETS[name]().eval(), images(*shape)
    logits, features = net(x, returnt="both")
    assert features.shape == (len(x), net.feature_dim)
    assert torch.equal(net.classifier(net.features(x)), net(x))
    assert torch.equal(logits, net(x))
    assert torch.equal(net(x, returnt="full")[1][-1], features)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
def test_a_shared_pass_equals_separate_passes(name):
    # In float64, so that rounding does not change a winner.
    start, batches = NETS[name]().double(), [images(size, 3, 8, 8).double() for size in (3, 5)]
    results = []
    for shared in (True, False):
        net, calls = copy.deepcopy(start), []
        net.conv1.register_forward_hook(lambda *_, calls=calls: calls.append(None))
        with ops.execution(shared_pass=shared):
            outputs = ops.passes(net, *batches, returnt="both")
        assert len(calls) == (1 if shared else 2)
        sum(logits.square().mean() + features.mean() for logits, features in outputs).backward()
        results.append([outputs, net.get_grads(), net.state_dict()])
    torch.testing.assert_close(*results)


def test_a_block_follows_its_formula(path):
    block, x = resnet18_kwta(5, 8, kw=0.25).layer2[0], images(4, 8, 6, 6)

    def winners(x):
        return x.masked_fill(x < x.kthvalue(13, dim=1, keepdim=True).values.clamp(min=0), 0)

    hidden = winners(block.bn1(block.conv1(x)))
    expected = winners(block.bn2(block.conv2(hidden)) + block.shortcut[1](block.shortcut[0](x)))
    torch.testing.assert_close(block(x), expected, rtol=1e-4, atol=1e-4)


def test_settings_apply_stage_by_stage():
    net = resnet18_kwta(5, 8, kw=(0.25, 0.25, 0.125, 1.0), apply_kw=(True, False, True, True))
    stem, *stages, _ = net(images(4, 3, 16, 16), returnt="full")[1]
    most_active = [(maps > 0).sum(1).max().item() for maps in stages]
    assert (most_active[0], most_active[2]) == (2, 4)
    assert most_active[1] > 4
    assert torch.equal(stem, F.relu(stem))


def test_the_full_net_has_the_usual_size_and_names():
    with torch.device("meta"):
        net = resnet18_kwta(100)
        assert net(torch.empty(2, 3, 32, 32)).shape == (2, 100)
    assert sum(p.numel() for p in net.parameters()) == 11_220_132
    assert {"conv1.weight", "layer2.0.shortcut.1.running_var", "classifier.bias"} <= set(net.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kw": 0}, "--kw is a share"),
        ({"kw": 1.5}, "--kw is a share"),
        ({"kw": (0.5, 0.5)}, "one value, or four"),
        ({"kw": 0.01, "num_filters": 8}, "no winner"),
        ({"num_filters": 0}, "--num_filters"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        resnet18_kwta(5, **options)
