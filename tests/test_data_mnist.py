"""MNIST's files, its MLP, and one-channel images from the dataset to `predict`."""

import gzip

import numpy as np
import pytest
import torch
from data_fixtures import assert_holds, mnist_splits, refused, save_image, write_mnist

from backbone.MNISTMLP import mnistmlp
from backbone.ResNet18 import resnet18
from datasets.utils.mnist import load_mnist


@pytest.mark.parametrize(
    ("folder", "gzipped", "rename"),
    [
        ("MNIST/MNIST/raw", True, str),
        ("MNIST/raw", False, str),
        (".", False, lambda name: f"{name}.gz"),
        ("mnist", False, lambda name: f"{name}/{name.replace('-idx', '.idx')}"),
    ],
)
def test_a_copy_on_disk_is_found(tmp_path, folder, gzipped, rename):
    for path in list(write_mnist(tmp_path, 2, 1, folder=folder, gzipped=gzipped).iterdir()):
        content, target = path.read_bytes(), path.parent / rename(path.name)
        path.unlink()
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(content)
    source = load_mnist(tmp_path)
    assert_holds(source, mnist_splits(2, 1))
    assert source.train.images.shape == (20, 28, 28, 1) and not source.official


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("train-images", lambda content: content[:-1]),
        ("train-images", lambda content: gzip.compress(content)[:-20]),
        ("train-images", lambda content: content[:4] + b"\xff" * 4 + content[8:]),
        ("t10k-images", lambda content: b""),
        ("t10k-labels", lambda content: content[:-1] + b"\x0a"),
        ("t10k-labels", lambda content: content[:7] + b"\x09" + content[8:-1]),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, change):
    (path,) = write_mnist(tmp_path, 2, 1, gzipped=False).glob(f"{name}*")
    path.write_bytes(change(path.read_bytes()))
    with refused(path):
        load_mnist(tmp_path)


def test_the_mlp_is_the_der_papers():
    torch.manual_seed(0)
    net, x = mnistmlp(10), torch.rand(3, 1, 28, 28)
    assert len(net.get_params()) == 89_610
    for layer in (net.fc1, net.fc2, net.classifier):
        assert 0.99 < layer.weight.abs().max() / (6 / sum(layer.weight.shape)) ** 0.5 <= 1 and not layer.bias.any()
    features = ((x.view(3, 784) @ net.fc1.weight.T).relu() @ net.fc2.weight.T).relu()
    torch.testing.assert_close(net(x, "both"), (features @ net.classifier.weight.T, features))


def test_a_resnet_takes_grey_images_as_colour_ones():
    net, x = resnet18(2, 2), torch.rand(2, 1, 9, 9)
    torch.testing.assert_close(net(x), net(x.repeat(1, 3, 1, 1)))


@pytest.mark.slow
def test_images_keep_one_channel_and_predict_sees_them_as_training_did(sarl, tmp_path):
    run = sarl.train("--model er --dataset seq-mnist --n_tasks 1 --lr 0.1 --buffer_size 4")
    image = mnist_splits(1, 1)[1][0][0]
    save_image(image, tmp_path / "digit.png")
    net = mnistmlp(10)
    net.load_state_dict({key.removeprefix("net."): value for key, value in run.checkpoint["model"].items()})
    expected = net(torch.from_numpy(image)[None] / 255).softmax(1).max().item()
    printed = sarl("predict", run.folder, tmp_path / "digit.png", "--top 1 --format csv").out
    assert float(printed.split(",")[-1]) == pytest.approx(expected, abs=1e-5)
    assert run.result["layout"]["channels"] == 1 and run.result["cost"]["buffer_bytes"] < 2 * 4 * np.prod(image.shape)
