"""Downloads, from a server on the loopback interface."""

import dataclasses
import hashlib
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from data_fixtures import (
    assert_holds,
    assert_same,
    make_splits,
    mnist_splits,
    refused,
    write_cifar,
    write_mnist,
    write_tiny_imagenet,
)

from datasets.utils import download, mnist, tiny_imagenet
from datasets.utils.cifar import CIFARS, load_cifar
from datasets.utils.mnist import ARCHIVES


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        fault = server.faults.pop(0) if server.faults else None
        if fault == "stall":
            server.closing.wait(10)
        elif isinstance(fault, int):
            self.send_error(fault)
        else:
            if callable(fault):
                fault()
            content = b"<html>Sign in</html>" if fault == "html" else server.content
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if fault == "cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.requests, server.closing = [], 0, threading.Event()
        server.handle_error = lambda *_: None
        archive = publish(server, write_cifar(tmp_path / "site", 10, 1, 1), "cifar-10-python", "gztar")
        monkeypatch.setitem(CIFARS, 10, dataclasses.replace(CIFARS[10], archive=archive))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def publish(server, folder, name, kind):
    path = Path(shutil.make_archive(folder.parent / name, kind, folder.parent, folder.name))
    server.content = path.read_bytes()
    url = f"http://127.0.0.1:{server.server_port}/{path.name}"
    return download.Archive(url, hashlib.md5(server.content).hexdigest())


def test_missing_data_is_downloaded_despite_a_hiccup_and_then_used_offline(server, tmp_path):
    server.faults = [503]
    assert_holds(load_cifar(10, tmp_path / "data"), make_splits(10, 1, 1, 32))
    server.requests = 0
    assert_holds(load_cifar(10, tmp_path / "data"), make_splits(10, 1, 1, 32))
    assert server.requests == 0


def test_parallel_runs_share_one_download(server, tmp_path):
    load_cifar(10, tmp_path / "alone")
    alone, server.requests = server.requests, 0
    with ThreadPoolExecutor(4) as pool:
        assert len({source.fingerprint for source in pool.map(load_cifar, [10] * 4, [tmp_path / "data"] * 4)}) == 1
    assert server.requests == alone


def test_tiny_imagenet_is_downloaded(server, tmp_path, monkeypatch):
    folder = write_tiny_imagenet(tmp_path / "site", 1, 1, n_classes=3)
    monkeypatch.setattr(tiny_imagenet, "ARCHIVE", publish(server, folder, folder.name, "zip"))
    fetched, original = (tiny_imagenet.load_tiny_imagenet(tmp_path / n, tmp_path / "cache") for n in ("data", "site"))
    assert_same(fetched, original)


def test_only_the_missing_files_of_mnist_are_downloaded(server, tmp_path, monkeypatch):
    path = write_mnist(tmp_path / "data", 1, 1) / "t10k-images-idx3-ubyte.gz"
    server.content = path.read_bytes()
    path.unlink()
    url = f"http://127.0.0.1:{server.server_port}"
    local = {name: download.Archive(f"{url}/{name}.gz", hashlib.md5(server.content).hexdigest()) for name in ARCHIVES}
    monkeypatch.setattr(mnist, "ARCHIVES", local)
    assert_holds(mnist.load_mnist(tmp_path / "data"), mnist_splits(1, 1))
    assert path.read_bytes() == server.content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "word"), [(404, "404"), (503, "503"), ("stall", "timed out"), ("html", "checksum"), ("cut", "checksum")]
)
def test_a_failed_download_says_which_file_to_put_where(server, tmp_path, monkeypatch, fault, word):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1 if fault == "stall" else 10)
    server.faults = [fault] * 100
    target = tmp_path / "data/CIFAR10/cifar-10-python.tar.gz"
    with refused(CIFARS[10].archive.url, target, word):
        load_cifar(10, tmp_path / "data")
    assert server.requests <= 2 * download.ATTEMPTS
    assert all(path.suffix == ".lock" for path in target.parent.iterdir())
    assert socket.getdefaulttimeout() is None


def test_a_file_that_the_user_puts_there_meanwhile_is_kept(server, tmp_path):
    target = tmp_path / "data/CIFAR10/cifar-10-python.tar.gz"
    server.faults = [lambda: target.write_text("mine")]
    with refused(target):
        load_cifar(10, tmp_path / "data")
    assert target.read_text() == "mine"
