"""ResNet-32 against a literal version."""

import torch
import torch.nn.functional as F

from backbone.ops import passes
from backbone.ResNet32 import resnet32


def literal_features(net, x):
    x = F.relu(net.bn1(net.conv1(x)))
    for block in (*net.layer1, *net.layer2, *net.layer3):
        out = block.bn2(block.conv2(F.relu(block.bn1(block.conv1(x)))))
        if out.shape != x.shape:
            x = torch.cat([x[:, :, ::2, ::2], torch.zeros_like(x[:, :, ::2, ::2])], 1)
        x = F.relu(out + x)
    return x.mean((2, 3))


def test_it_has_the_size_and_the_initialisation_of_pycils():
    torch.manual_seed(0)
    net = resnet32(100)
    assert sum(p.numel() for p in net.parameters()) == 463_504 + 64 * 100 + 100
    assert abs(net.layer3[0].conv1.weight.std() / (2 / (64 * 9)) ** 0.5 - 1) < 0.03


def test_shared_passes_on_grey_images_of_an_odd_size(float64):
    net, batches = resnet32(10, 2), torch.rand(5, 1, 13, 13).split(3)
    expected = [literal_features(net, batch.repeat(1, 3, 1, 1)) for batch in batches]
    torch.testing.assert_close(passes(net, *batches, returnt="features"), expected)
    assert [len(maps[0]) for maps in net(batches[0], returnt="full")[1]] == [2, 2, 4, 8, 8]
