"""Domain-IL: each task has the same classes, and its own inputs and test set."""

import shutil

import numpy as np
import pytest
import torch
from data_fixtures import make_splits, write_domains, write_image_folder
from PIL import Image
from torchvision.transforms.functional import rotate

from datasets.seq_cifar10 import SequentialCIFAR10
from datasets.utils.tasks import Task
from utils.engine.evaluation import evaluate

MLP = "--model sgd --backbone mnistmlp"


def images_of(loader):
    return loader.dataset.data.numpy()


def as_set(images):
    return {image.tobytes() for image in images}


@pytest.fixture
def folder(tmp_path):
    write_domains(tmp_path / "domains", n_classes=2, train_per_class=4, size=9)
    flags = f"{MLP} --dataset domain-folder --image_size 9 --stop_after 3"
    return flags, "--cache_path", tmp_path / "cache", "--data_dir", tmp_path / "domains"


def test_each_task_permutes_its_training_and_test_images_alike(sarl):
    dataset = sarl.build(MLP, "--dataset perm-mnist --seed 4").dataset
    random, source = np.random.default_rng(4), dataset.source
    for task in range(2):
        dataset.start_task(task)
        permutation = random.permutation(784)
        for loader, split in ((dataset.train_loader, source.train), (dataset.test_loader_of_task(task), source.test)):
            assert np.array_equal(images_of(loader).reshape(-1, 784), split.images.reshape(-1, 784)[:, permutation])
            assert loader.dataset.targets.tolist() == split.labels.tolist()
        assert dataset.get_offsets() == (0, 10) and len(dataset.test_loader_of([3]).dataset) == 2 * (task + 1)
    assert (dataset.N_TASKS, dataset.N_CLASSES_PER_TASK) == (20, 10)


def test_rotations_are_torchvisions(sarl):
    dataset = sarl.build(MLP, "--dataset rot-mnist --seed 2").dataset
    original = Image.fromarray(dataset.source.test.images[0, :, :, 0])
    for task, angle in enumerate(np.random.default_rng(2).uniform(0, 180, 20)):
        assert np.array_equal(images_of(dataset.test_loader_of_task(task))[0, :, :, 0], rotate(original, angle))


def test_each_domain_is_scored_on_its_own_test_images(sarl, folder):
    model = sarl.build(*folder, "--task_order sketch art photo")
    dataset, known = model.dataset, {}
    assert dataset.layout.domains == ["sketch", "art", "photo"]
    for task, seed in enumerate((2, 0, 1)):
        dataset.start_task(task)
        (train, _), (test, labels) = make_splits(2, 4, 2, 9, seed)
        assert as_set(images_of(dataset.train_loader)) == as_set(train)
        wrong = np.arange(4) < task  # no, one and two images of the domain
        known |= {image.tobytes(): label for image, label in zip(test, labels ^ wrong, strict=True)}

    def answer(inputs):
        pixels = (255 * dataset.get_denormalization_transform()(inputs)).round().byte().permute(0, 2, 3, 1)
        return torch.eye(2)[[known[image.numpy().tobytes()] for image in pixels]]

    model.forward = answer
    scores = evaluate(model, dataset, 2)
    assert (scores.class_il, scores.task_il, scores.test_images) == ([100, 75, 50], [None] * 3, [4] * 3)


@pytest.mark.slow
def test_a_run_on_domains_can_be_evaluated_again(sarl, folder):
    run = sarl.train(*folder, "--model er --buffer_size 4")
    assert run.result["setting"] == "domain-il" and run.result["config"]["n_tasks"] == 3
    assert run.result["tasks"] == [{"0": 4, "1": 4}] * 3 and run.result["metrics"]["task_il"] is None
    assert run.err.split("Accuracy for")[-1].splitlines()[0] in sarl("evaluate", run.folder).out


def test_validation_holds_out_images_of_each_domain(sarl, folder):
    dataset = sarl.build(*folder, "--validation 25").dataset
    for task in range(3):
        dataset.start_task(task)
        trained, scored = (as_set(images_of(x)) for x in (dataset.train_loader, dataset.test_loader_of_task(task)))
        assert (len(trained), len(scored)) == (6, 2) and trained | scored == as_set(make_splits(2, 4, 2, 9, task)[0][0])


def test_joint_training_takes_every_tasks_own_inputs(sarl):
    apart, joint = (sarl.build(MLP, "--dataset rot-mnist", flag).dataset for flag in ("", "--joint"))
    joint.start_task(0)
    for task, share in enumerate(np.split(images_of(joint.train_loader), 2)):
        apart.start_task(task)
        assert np.array_equal(share, images_of(apart.train_loader))


@pytest.mark.slow
def test_the_split_may_lie_above_the_domains_or_be_left_to_us(sarl, folder, tmp_path):
    for side in (tmp_path / "domains").glob("*/*"):
        shutil.copytree(side, tmp_path / "above" / side.name / side.parent.name)
    below, above, unsplit = (
        sarl.build(*folder[:-1], tmp_path / name).dataset.source for name in ("domains", "above", "above/train")
    )
    assert above.fingerprint == below.fingerprint
    assert list(zip(unsplit.test.domains, unsplit.test.labels, strict=True)) == list(np.ndindex(3, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda root: [shutil.rmtree(c) for c in list(root.glob("photo/*/class_01"))], "", "lacks class 'class_01'"),
        (lambda root: shutil.rmtree(root / "art/test/class_00"), "", "'class_00' is in"),
        (lambda root: write_image_folder(root / "clip", 2, 2, 1, size=9, split=False), "", "not split alike"),
        (None, "--n_tasks 4", "more than the 3 domains"),
        (None, "--task_order art foto sketch", "did you mean photo?"),
        (None, "--model lwf", "--model lwf cannot run on domain-folder"),
    ],
)
def test_what_cannot_be_domain_il_is_refused(sarl, folder, change, flags, words):
    if change:
        change(folder[-1])
    assert words in sarl.refused(*folder, flags)


def test_a_plug_ins_tasks_cannot_share_one_test_set(sarl, monkeypatch):
    def define(test_rows):
        def make_tasks(self, labels, rows):
            return [Task([0, 1], rows[labels[rows] < 2][half::2], test_rows(half)) for half in range(2)]

        monkeypatch.setattr(SequentialCIFAR10, "make_tasks", make_tasks)

    monkeypatch.setattr(SequentialCIFAR10, "SETTING", "domain-il")
    define(lambda half: None)
    assert "share one test set" in sarl.refused(MLP)
    define(lambda half: np.array([[0], [1, 2, 3]][half]))
    assert sarl.train(MLP).result["test_images"] == [1, 3]
