"""A frozen net sees each image once."""

import threading
import time

import pytest
import torch
from filelock import FileLock
from pretrained_fixtures import hub, write_model  # noqa: F401
from runs import assert_same_run
from torch.testing import assert_close

from backbone.adapter import Adapted
from utils.engine.feature_cache import cache_features

IMAGES = 4 * (8 + 2)  # of the two tasks


@pytest.fixture
def flags(tmp_path):
    write_model(tmp_path / "model", "vit")
    return "--freeze all --augment 0 --backbone", tmp_path / "model", "--cache_path", tmp_path / "cache"


@pytest.fixture
def passed(monkeypatch):
    """The size of each batch that a body has been given."""
    sizes, extract = [], Adapted.extract
    monkeypatch.setattr(Adapted, "extract", lambda net, x: sizes.append(len(x)) or extract(net, x))
    return sizes


@pytest.mark.slow
def test_methods_seeds_and_task_splits_share_the_features(sarl, flags, passed):
    first = sarl.train("--model simplecil", *flags)
    assert sum(passed) == IMAGES and "Computing features" in first.err
    for other in ("--model slda --seed 1 --n_tasks 10 --validation 25", "--model derpp --n_epochs 2 --buffer_size 5"):
        assert "Computing features" not in sarl.train(other, *flags).err
    assert sarl("evaluate", first.folder).status == 0 and sum(passed) == IMAGES
    sarl.train("--model simplecil --stop_after 3", *flags)
    assert sum(passed) == IMAGES * 3 // 2


@pytest.mark.slow
def test_other_weights_or_preprocessing_get_their_own(sarl, flags, tmp_path):
    for count, change in enumerate(["", "--crop_pct 1", "--input_std 1", "--precision bf16", "weights"], 1):
        if change == "weights":
            write_model(tmp_path / "model", "vit", seed=1)
        model = sarl.build("--model simplecil --stop_after 1", *flags, change.removeprefix("weights"))
        cache_features(model.net, model.dataset, training=False)
        assert len(list((tmp_path / "cache" / "features").iterdir())) == count
        inputs, _ = next(iter(model.dataset.test_loader_of([0])))
        mixed = torch.cat([inputs, inputs.flip(2)])  # the flipped images are not in the cache
        assert_close(model.features(mixed), model.net.extract(mixed))


@pytest.mark.slow
def test_a_pass_resumes_and_damaged_files_are_made_again(sarl, flags, passed, tmp_path):
    first = sarl.train("--model slda", *flags)
    lost, cut, flipped, *_ = files = sorted(
        (tmp_path / "cache").rglob("*.safetensors"), key=lambda f: -f.stat().st_size
    )
    before = [file.read_bytes() for file in files]
    lost.unlink()
    cut.write_bytes(before[1][:-1])
    flipped.write_bytes(before[2][:-1] + bytes([before[2][-1] ^ 1]))
    assert_same_run(sarl.train("--model slda", *flags, results="again"), first)
    assert sum(passed) == IMAGES + 3 * 8 and [file.read_bytes() for file in files] == before


def test_a_run_leaves_to_another_what_that_is_working_on(sarl, flags, passed, tmp_path, monkeypatch):
    model = sarl.build("--model slda", *flags)
    cache_features(model.net, model.dataset)
    theirs, *others = sorted((tmp_path / "cache").rglob("*.safetensors"), key=lambda file: -file.stat().st_size)
    content = theirs.read_bytes()
    for file in (theirs, *others):
        file.unlink()
    meanwhile, locked, rest_done, extract = [], threading.Event(), threading.Event(), Adapted.extract

    def watched(net, x):
        features = extract(net, x)
        if sum(passed) == 2 * IMAGES - 8:
            rest_done.set()
        return features

    def other_run():
        with FileLock(theirs.with_suffix(".lock")):  # in a thread of its own: filelock lets none wait for itself
            locked.set()
            meanwhile.append(rest_done.wait(30))
            time.sleep(0.3)  # so that this run has to wait
            theirs.write_bytes(content)

    monkeypatch.setattr(Adapted, "extract", watched)
    (thread := threading.Thread(target=other_run)).start()
    assert locked.wait(30)
    cache_features(model.net, model.dataset)
    thread.join()
    assert meanwhile == [True] and sum(passed) == 2 * IMAGES - 8 and len(model.net.cache.features) == IMAGES
