"""Tasks that stay in the memory-mapped cache."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from runs import assert_same_run

from datasets import get_dataset
from datasets.utils import mapped
from datasets.utils.mapped import LazyImages, MappedImages
from utils.engine.loop import enter_task
from utils.experiments.building import build_model
from utils.experiments.configuration import resolve


@pytest.fixture
def never_whole(monkeypatch):
    """No task fits, and the sizes of all reads are noted."""

    def switch_on():
        sizes, read = [], MappedImages.read
        monkeypatch.setattr(mapped, "MAX_LOADED_ON_CPU", 0)
        monkeypatch.setattr(MappedImages, "read", lambda self, rows: sizes.append(len(rows)) or read(self, rows))
        return sizes

    return switch_on


def folder_flags(sarl):
    return "--dataset seq-folder --n_tasks 2 --image_size 9 --batch_size 4 --data_dir", sarl.base_path / "pictures"


def test_lazy_images_index_and_extend_like_a_tensor(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 2, 2, 3), np.uint8)
    pixels.tofile(tmp_path / "pixels")
    rows, more = np.array([7, 2, 3, 8]), torch.from_numpy(pixels[:2])
    lazy = MappedImages(np.memmap(tmp_path / "pixels", mode="r", shape=pixels.shape), rows, torch.device("cpu"))
    plain = torch.from_numpy(pixels[rows])
    for _ in range(3):
        assert isinstance(lazy, LazyImages) and lazy.shape == plain.shape
        for index in (torch.tensor([3, 0, 3, -1]), torch.arange(len(plain)) % 2 == 1, 2, slice(1, None), [], (1, 0)):
            assert torch.equal(lazy[index], plain[index])
        assert torch.equal(lazy.float(), plain.float()) and torch.equal(
            torch.cat([more, lazy]), torch.cat([more, plain])
        )
        lazy, plain = torch.cat([lazy, more]), torch.cat([plain, more])


@pytest.mark.slow
def test_a_task_read_in_batches_gives_the_same_run(sarl, never_whole):
    flags = "--model er --backbone mnistmlp --buffer_size 6 --n_epochs 2", *folder_flags(sarl)
    loaded = sarl.train(*flags, results="loaded")
    sizes = never_whole()
    assert_same_run(sarl.train(*flags), loaded)
    assert sizes and max(sizes) < 16  # a task has 16 images


def test_a_checkpoint_holds_the_appended_images_and_not_the_task(sarl, never_whole):
    def started():
        args = resolve(sarl.command("--model sgd", *folder_flags(sarl))).args
        model, keeper = build_model(args, get_dataset(args))
        enter_task(SimpleNamespace(model=model, keeper=keeper), 0)
        return model.dataset.train_loader.dataset, keeper

    sizes = never_whole()
    data, keeper = started()
    data.data = torch.cat([data.data, torch.full((2, 9, 9, 3), 7, dtype=torch.uint8)])
    torch.save(keeper.save(), file := io.BytesIO())
    assert not sizes and data.data[0].numpy().tobytes() not in file.getvalue()
    resumed, keeper = started()
    keeper.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert isinstance(resumed.data, LazyImages) and torch.equal(resumed.data[:], data.data[:])
