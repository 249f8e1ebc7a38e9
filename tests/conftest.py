import pytest
import torch
from data_fixtures import write_cifar, write_domains, write_image_folder, write_mnist, write_tiny_imagenet
from runs import Runner

torch.set_num_threads(1)


class PlainFolders:
    """Otherwise pytest imports the checkout as a package of its folder's name, and `sarl-main` is no Python name."""

    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path)


def pytest_configure(config):
    config.pluginmanager.register(PlainFolders())  # a hook of this file would not be asked about the folder above it


@pytest.fixture(autouse=True)
def no_downloads(request, monkeypatch):
    """Only the download tests may download, from their own loopback server."""
    if request.path.name != "test_data_download.py":
        monkeypatch.setattr("datasets.utils.download.fetch", lambda *_, **__: pytest.fail("a test lacks its data"))


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A base path with small, learnable stand-ins for every benchmark, and an image folder `pictures`."""
    base = tmp_path_factory.mktemp("data")
    write_cifar(base, 10, 8, 2)
    write_cifar(base, 100, 2, 1)
    write_tiny_imagenet(base, 1, 1)
    write_image_folder(base / "pictures")
    write_mnist(base, 8, 2)
    write_domains(base / "domains")
    return base


@pytest.fixture
def sarl(tmp_path, small_data, capsys):
    """Runs the command line in this process."""
    return Runner(tmp_path, small_data, capsys)


@pytest.fixture
def float64():
    """For comparing a model built by hand with a literal formula."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
