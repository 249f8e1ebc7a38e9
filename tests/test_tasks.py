"""Benchmarks as sequences of tasks, the stream and its augmentation."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from runs import begin_task

from datasets.gcil_cifar100 import GCILCIFAR100
from datasets.utils.source import Source, Split
from datasets.utils.transforms import CropFlip
from models.er import Er
from models.sgd import Sgd

GCIL = json.loads((Path(__file__).parent / "fixtures" / "gcil-1993.json").read_text())


@pytest.fixture
def full_size_gcil(monkeypatch):
    """500 black images of each class."""
    split = Split(np.broadcast_to(np.uint8(0), (50_000, 9, 9, 3)), np.arange(100).repeat(500))
    test = Split(split.images[:100], np.arange(100))
    monkeypatch.setattr(GCILCIFAR100, "load", lambda _: Source(split, test, list(map(str, range(100))), "0" * 16, True))


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "flags"), [("unif", "--model sgd"), ("longtail", "--model er --seed 7")])
def test_gcil_stream_is_the_original_samplers(sarl, full_size_gcil, weights, flags):
    command = f"--dataset gcil-cifar100 --weight_dist {weights} --stop_after 20 --joint --debug_mode"
    result = sarl.train(command, flags).result
    assert [list(task.items()) for task in result["tasks"]] == [list(task.items()) for task in GCIL[weights]]
    assert result["metrics"]["task_il"] is None and result["metrics"]["full_test"] == result["class_il"][-1][-1]
    dataset = sarl.build(command, flags).dataset
    rows = np.concatenate([task.rows for task in dataset.tasks])
    assert len(set(rows)) == len(rows) == {"unif": 19_464, "longtail": 19_262}[weights]
    assert dataset.layout.task_classes[0] == list(range(34))
    assert list(dataset.tested_classes(1)) == list(range(len(GCIL[weights][0] | GCIL[weights][1])))


@pytest.mark.parametrize("flip", [False, True])
def test_crop_and_flip_match_slicing_for_every_draw(flip):
    torch.manual_seed(0)
    images, draws = torch.rand(50, 3, 5, 7), torch.arange(50)
    crops = CropFlip(2, flip)(images, draws)
    for image, crop, draw in zip(images, crops, draws.tolist(), strict=True):
        top, left = draw % 5, draw // 5 % 5
        expected = F.pad(image, (2, 2, 2, 2))[:, top : top + 5, left : left + 7]
        assert torch.equal(crop, expected.flip(2) if flip and draw >= 25 else expected)
    assert set(CropFlip(2, flip).draw(2000, "cpu").tolist()) == set(range(50))


@pytest.mark.slow
def test_one_seed_gives_every_method_the_same_weights_and_stream(sarl, monkeypatch):
    def stream(method, flags):
        seen, observe = [], method.observe

        def spy(self, inputs, labels, not_aug_inputs):
            seen.extend([inputs, labels] if seen else [self.net.get_params().detach(), inputs, labels])
            return observe(self, inputs, labels, not_aug_inputs)

        with monkeypatch.context() as patch:
            patch.setattr(method, "observe", spy)
            sarl.train(f"--model {method.NAME} --n_epochs 2 --permute_classes", flags)
        return seen

    first = stream(Sgd, "--seed 0")
    torch.testing.assert_close(stream(Er, "--seed 0 --backbone resnet18_kwta"), first, rtol=0, atol=0)
    assert not any(map(torch.equal, stream(Sgd, "--seed 1")[:2], first))
    assert not torch.equal(first[1], first[5])


def test_raw_images_are_the_stored_ones_and_inputs_are_normalised_once(sarl):
    model = sarl.build("--model sgd --augment 0 --batch_size 5 --drop_last 0")
    begin_task(model)
    inputs, labels, raw = map(torch.cat, zip(*model.dataset.train_loader, strict=True))
    mean, std = (torch.tensor(v).view(3, 1, 1) for v in ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)))
    torch.testing.assert_close(inputs, (raw - mean) / std)
    train, pixels = model.dataset.source.train, (raw * 255).round().byte().permute(0, 2, 3, 1).numpy()
    stored = {(image.tobytes(), label) for image, label in zip(train.images[:16], train.labels[:16], strict=True)}
    assert {(image.tobytes(), int(label)) for image, label in zip(pixels, labels, strict=True)} == stored


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("--batch_size 5", 3),
        ("--batch_size 5 --protocol mammoth", 4),
        ("--batch_size 15 --drop_last 0", 2),
        ("--batch_size 100", 1),
        ("--batch_size 1 --buffer_size 1", 16),
        ("--buffer_size 5000", 2),
        ("--batch_size 2 --debug_mode 1", 5),
        ("--n_tasks 10", 1),
    ],
)
def test_steps_depend_on_task_and_batch_size_alone(sarl, flags, steps):
    result = sarl.train("--model sarl_online --warmup_iters 0 --backbone mnistmlp --lr 0.001", flags).result
    assert [epoch["steps"] for epoch in result["epochs"]] == [steps, steps]


@pytest.mark.slow
def test_classes_that_do_not_divide_are_all_used(sarl):
    result = sarl.train("--model sgd --backbone mnistmlp --n_tasks 3 --stop_after 3").result
    assert ["".join(task) for task in result["tasks"]] == ["0123", "456", "789"]


def test_permuted_classes_follow_mammoths_rule(sarl):
    layout = sarl.build("--model sgd --permute_classes 1 --seed 3").dataset.layout
    assert [layout.original_labels.index(c) for c in range(10)] == np.random.RandomState(3).permutation(10).tolist()
    assert layout.class_names[layout.original_labels.index(3)] == "cat"


@pytest.mark.parametrize(("flag", "held"), [("--validation", 1), ("--validation 25", 2), ("--validation 0.5", 4)])
def test_validation_scores_on_held_out_training_images(sarl, flag, held):
    model = sarl.build("--model sgd", flag)
    begin_task(model)
    loaders = model.dataset.train_loader, model.dataset.test_loader_of([0, 1])
    trained, scored = ({image.numpy().tobytes() for image in loader.dataset.data} for loader in loaders)
    assert len(scored) == 2 * held and not trained & scored
    assert trained | scored == {image.tobytes() for image in model.dataset.source.train.images[:16]}
