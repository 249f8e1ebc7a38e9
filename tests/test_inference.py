"""The savings of a pass without gradients leave the features and the net as they were."""

import pytest
import torch
from pretrained_fixtures import random_model
from torch import nn
from torch.testing import assert_close

from backbone.inference import streamlined

VIT = {"img_size": 32, "embed_dim": 16, "depth": 2, "num_heads": 2}


@pytest.fixture(autouse=True)
def packed_weights_on_any_processor(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("capability, packed", [("AVX2", False), ("AVX512", True)])
def test_weights_are_packed_only_where_that_gains(monkeypatch, capability, packed):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    with streamlined(layer := nn.Linear(4, 3)):
        assert ("forward" in vars(layer)) == packed


@pytest.mark.parametrize(
    "architecture, options, last_tokens",
    [
        ("test_vit", VIT, 1),
        ("test_vit", {**VIT, "reg_tokens": 2, "qkv_bias": False}, 1),
        ("test_vit", {**VIT, "global_pool": "avg"}, 5),
        ("test_vit", {**VIT, "global_pool": "map"}, 5),
        ("deit_tiny_distilled_patch16_224", VIT, 6),  # its features are two tokens
        ("test_convnext", {}, None),  # its linear layers get permuted feature maps
    ],
)
@torch.no_grad()
def test_the_features_stay_the_same(architecture, options, last_tokens):
    body, seen = random_model(architecture, num_classes=0, **options), []
    images = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    plain = body(images)
    if last_tokens:
        body.blocks[-1].mlp.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.shape[1]))
    with streamlined(body):
        assert_close(body(images), plain, rtol=1e-4, atol=1e-4)
        with torch.autocast("cpu", torch.bfloat16):
            assert (body(images) - plain).norm() < 0.05 * plain.norm()
    assert seen == ([last_tokens] * 2 if last_tokens else [])


def test_afterwards_the_net_uses_its_own_weights_and_every_token_again():
    body, images = random_model("test_vit", num_classes=0, **VIT), torch.ones(1, 3, 32, 32)
    untouched = random_model("test_vit", seed=1, num_classes=0, **VIT)
    with pytest.raises(KeyboardInterrupt), torch.no_grad(), streamlined(body):
        body(images)
        raise KeyboardInterrupt
    body.load_state_dict(untouched.state_dict())
    assert torch.equal(body.forward_features(images), untouched.forward_features(images))


@torch.no_grad()
def test_float64_and_a_layer_with_its_own_forward_are_left_alone():
    double, own = nn.Linear(4, 3).double(), nn.Linear(4, 3)
    own.forward, x = torch.neg, torch.ones(2, 4, dtype=torch.float64)
    plain = double(x)
    with streamlined(nn.ModuleList([double, own])):
        assert torch.equal(double(x), plain) and torch.equal(own(x), -x)
    assert own.forward is torch.neg
