"""Modules that were not written as backbones."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torchvision.models import VisionTransformer
from torchvision.models.resnet import BasicBlock, ResNet

from backbone.adapter import adapt
from backbone.ResNet18 import resnet18
from utils.engine.state import StateKeeper
from utils.errors import Refusal


class HeadFirst(nn.Module):
    """The head is not the last layer to be defined, and `view` needs contiguous maps."""

    def __init__(self, after=None):
        super().__init__()
        self.head, self.conv, self.hidden = nn.Linear(6, 5), nn.Conv2d(3, 2, 8, 8), nn.Linear(32, 6)
        self.unused, self.after = nn.Linear(6, 5), after

    def forward(self, x):
        logits = self.head(self.hidden(self.conv(x).view(len(x), -1)))
        return self.after(logits) if self.after else logits


def small_vit():
    net = VisionTransformer(16, 8, num_layers=1, num_heads=2, hidden_dim=6, mlp_dim=8, num_classes=5)
    nn.init.normal_(net.heads.head.weight)
    return net


def small_resnet():
    net = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=5)
    net.layer2 = net.layer3 = net.layer4 = nn.Identity()
    net.fc = nn.Linear(64, 5)
    return net


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 6), nn.ReLU(), nn.Linear(6, 5, bias=False))


@pytest.mark.slow
@pytest.mark.parametrize("make", [HeadFirst, small_vit, small_resnet, perceptron, lambda: resnet18(5, 2)])
def test_the_module_computes_what_it_did_and_is_left_untouched(make):
    module, x = make().eval(), torch.randn(3, 32, 32, 3).permute(0, 3, 1, 2)
    seen = F.interpolate(x, 16, mode="bilinear", antialias=True) if make is small_vit else x.contiguous()
    expected = module(seen)
    net = adapt(module, 5).to("cpu", memory_format=torch.channels_last).eval()
    logits, features = net(x, returnt="both")
    assert_close((logits, net(x), net.classifier(features), module(seen)), (expected,) * 4)
    assert features.shape == (3, net.feature_dim)

    wider = adapt(module, 7).eval()
    assert wider(x).shape == (3, 7) and not module.training
    assert_close(wider.features(x), features)
    wider.classifier = nn.Linear(wider.feature_dim, 2)
    assert_close(wider(x), wider.classifier(features))


@pytest.mark.parametrize("make", [HeadFirst, small_vit])
def test_a_copy_is_independent_and_can_be_restored(make):
    def construct():
        holder, keeper = nn.ModuleDict({"net": adapt(make(), 3)}), StateKeeper(torch.device("cpu"))
        keeper.anchor("model", holder)
        return holder, keeper

    (first, keeper), (second, other), x = construct(), construct(), torch.randn(2, 3, 32, 32)
    first["teacher"] = copy.deepcopy(first["net"])
    first["net"].set_params(first["net"].get_params() + 1)
    other.restore(copy.deepcopy(keeper.save()))
    assert_close([second[name](x) for name in first], [first[name](x) for name in first])
    assert not torch.allclose(second["net"](x), second["teacher"](x))


def test_grey_images_reach_the_module_with_the_channels_that_it_takes():
    grey, colour = nn.Sequential(nn.Flatten(), nn.Linear(81, 5)), small_resnet().eval()
    x = torch.randn(2, 1, 9, 9)
    assert_close(adapt(grey, 5, (1, 9, 9))(x), grey(x))
    assert_close(adapt(colour, 5, (1, 9, 9)).eval()(x), colour(x.repeat(1, 3, 1, 1)))


def twice():
    layer = nn.Linear(4, 4)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4), layer, layer)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "resnet", "not a str"),
        (lambda: nn.Conv2d(3, 2, 32), "it has none"),
        (lambda: HeadFirst(nn.LogSoftmax(1)), "such as a softmax"),
        (lambda: HeadFirst(nn.Hardtanh(2, 3, inplace=True)), "such as a softmax"),
        (lambda: HeadFirst(lambda logits: (logits, logits)), "returns a tuple"),
        (lambda: nn.Linear(32, 4), r"the shape \[2, 3, 32, 4\]"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 4)), "the shape 3×32×32 or 3×224×224"),
        (twice, "also used in another way"),
    ],
)
def test_other_modules_are_refused(make, message):
    with pytest.raises(Refusal, match=message):
        adapt(make(), 3)
