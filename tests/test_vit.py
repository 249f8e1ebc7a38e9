import math

import pytest
import torch
import torch.nn.functional as F
from runs import begin_task
from torch.testing import assert_close

from backbone import ops, vit

VIT = "--image_size 16 --patch_size 8"


@pytest.fixture
def narrow(monkeypatch):
    """ViT-Small's code, with two blocks of width 8."""
    monkeypatch.setattr(vit, "SMALL", {"width": 8, "depth": 2, "heads": 2})


def test_the_full_net_has_the_published_shape():
    with torch.device("meta"):
        net = vit.vit_small(1000)
        logits, stages = net(torch.empty(2, 3, 32, 32), returnt="full")
    # timm's vit_small_patch16_224 has 22,050,664 parameters, of which 12 × 1,152 are QKV biases.
    assert sum(p.numel() for p in net.parameters()) == 22_050_664 - 12 * 1152
    assert logits.shape == (2, 1000) and net.feature_dim == 384 and net.block12.attn.heads == 6
    assert [stage.shape for stage in stages] == [(2, 197, 384)] * 13 + [(2, 384)]


def literal_features(net, image, activation):
    """One 16×16 image, with patches of 8 and two heads of 4."""
    patches = [image[:, row : row + 8, column : column + 8] for row in (0, 8) for column in (0, 8)]
    embedded = [(net.patch_embed.weight * patch).sum((1, 2, 3)) + net.patch_embed.bias for patch in patches]
    x = torch.stack([net.cls_token[0, 0], *embedded]) + net.pos_embed[0]
    for block in (net.block1, net.block2):
        query, key, value = (block.norm1(x) @ block.attn.qkv.weight.T).split(8, 1)
        heads = [(query[:, h] @ key[:, h].T / math.sqrt(4)).softmax(1) @ value[:, h] for h in (slice(4), slice(4, 8))]
        x = x + block.attn.proj(torch.cat(heads, 1))
        x = x + torch.stack([block.fc2(activation(block.fc1(token))) for token in block.norm2(x)])
    return net.norm(x[0])


def top(k):
    return lambda units: units * (units >= units.sort(descending=True).values[k - 1])


@pytest.mark.parametrize(
    ("options", "activation"),
    [
        (None, F.gelu),
        ({"kw": 1.0}, F.gelu),
        ({"kw": 0.8}, top(26)),
        ({"kw": 0.8, "kw_relu": True}, lambda units: top(26)(units).relu()),
    ],
)
def test_a_pass_follows_the_formulas(narrow, float64, options, activation):
    torch.manual_seed(0)
    net = (vit.vit_small_kwta(3, 16, 8, **options) if options else vit.vit_small(3, 16, 8)).eval()
    net.set_params(torch.randn_like(net.get_params()) / 2)
    x = torch.randn(3, 3, 16, 16)
    features = torch.stack([literal_features(net, image, activation) for image in x])
    logits = net.classifier(features)
    assert_close((net(x), net.features(x), net(x, "both")), (logits, features, (logits, features)))
    assert_close(net(x, return_activations=True), (logits, {"feat": features}))
    assert_close(ops.passes(net, x[:1], x[1:]), [logits[:1], logits[1:]])


def test_dropout_acts_in_training_only_and_bfloat16_stays_in_the_trunk(narrow):
    net, x = vit.vit_small_kwta(3, 16, 8), torch.randn(2, 3, 32, 32)
    assert not torch.equal(net(x), net(x))
    exact = net.eval().features(x)
    with ops.execution(precision="bf16"):
        rounded = net.features(x)
    assert not torch.equal(rounded, exact)
    assert_close(rounded, exact, rtol=0, atol=0.1)


def test_images_are_resized_before_the_crop_and_stored_as_they_are(sarl, narrow):
    model = sarl.build("--model er --backbone vit_small --image_size 64")
    begin_task(model)
    inputs, labels, raw = next(iter(model.dataset.train_loader))
    model.meta_observe(inputs, labels, raw)
    assert model.buffer.get_all_data()[0].shape == (8, 3, 32, 32) and model.replay()[0].shape == (8, 3, 64, 64)

    normalise, large = model.dataset.get_normalization_transform(), F.interpolate(raw, 64, mode="bilinear")
    for image, padded in zip(inputs, normalise(F.pad(large, (4, 4, 4, 4))), strict=True):
        crops = [padded[:, row : row + 64, column : column + 64] for row in range(9) for column in range(9)]
        assert min((view - crop).abs().max() for crop in crops for view in (image, image.flip(2))) < 1e-4
    assert_close(model.eval()(normalise(raw)), model(normalise(large)))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["vit_small", "vit_small_kwta"])
@pytest.mark.parametrize("method", ["sarl", "er", "derpp", "vrmcl"])
def test_methods_train_it(sarl, narrow, method, backbone):
    flags = "--n_epochs 2 --warmup_epochs 0" if method == "sarl" else ""
    result = sarl.train(f"--model {method} --backbone {backbone}", VIT, flags).result
    assert result["status"] == "finished" and len(result["class_il"]) == 2
    zeros = 1 - round(32 * result["config"].get("kw", 1)) / 32
    assert {name: stage["zeros"] for name, stage in result["sparsity"][-1].items()} == pytest.approx(
        {"block1": zeros, "block2": zeros}, abs=1e-3
    )


def test_the_image_size_of_a_folder_serves_the_backbone_too(sarl, narrow, small_data):
    model = sarl.build(
        "--model er --backbone vit_small --dataset seq-folder --n_tasks 2 --data_dir", small_data / "pictures", VIT
    )
    assert model.dataset.SIZE == (16, 16) and model.net.pos_embed.shape[1] == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--image_size 30", "divisor of --image_size 30"),
        ("--image_size 8", "divisor of --image_size 8"),
        ("--patch_size 0", "positive divisor"),
        ("--patch_size -16", "positive divisor"),
        ("--image_size 0", "from 1 to 512"),
        ("--image_size 1000000000", "from 1 to 512"),
        ("--patch_size 1", "50,176 patches"),
        ("--kw 0.0001", "leaves a winner"),
        ("--kw 1.5", "at most 1"),
    ],
)
def test_impossible_settings_are_refused(sarl, flags, message):
    assert message in sarl.refused("--model er --backbone vit_small_kwta", flags)
