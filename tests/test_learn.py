"""`learn`: one more task for a finished run."""

import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from runs import assert_same_run
from test_api import COLOURS, mlp

import sarl as api
from models import model_names
from models.utils.continual_model import ContinualModel
from utils.engine.growth import grow
from utils.experiments.learn import NEEDS_ALL_TASKS

pytestmark = pytest.mark.slow

PAINTS = COLOURS | {"yellow": (220, 220, 20), "black": (25, 25, 25)}


def folder(path, *names, count=10, seed=0):
    random = np.random.RandomState(seed)
    for name in names:
        (path / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.array(PAINTS[name.lower()]) + random.randint(-20, 20, (12, 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(path / name / f"{number}.png")
    return path


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def trained(tmp_path):
    """Trains a method on red, green, blue and grey."""
    old = folder(tmp_path / "old", *COLOURS)
    flags = {"dataset": "seq-folder", "data_dir": old, "image_size": 12, "n_tasks": 2, "base_path": tmp_path}
    flags |= {"backbone": mlp, "n_epochs": 12, "batch_size": 8, "lr": 0.2, "augment": False, "device": "cpu"}
    return lambda model, **changes: api.run(model=model, **flags | changes)


def test_sarl_learns_new_classes_and_keeps_the_old_ones_which_sgd_forgets(sarl, trained, tmp_path):
    new, accuracy = folder(tmp_path / "new", "yellow", "black"), {}
    for model in ("sarl", "sgd"):
        old = trained(model)
        before, outcome = contents(old.path), sarl("learn", old.path, "--data_dir", new, "--n_epochs 30")
        assert outcome.status == 0, outcome.err
        assert contents(old.path) == before and outcome.result["class_il"][:2] == old.class_il
        assert outcome.result["tasks"] == [*old.result["tasks"], {"4": 8, "5": 8}]
        accuracy[model] = outcome.result["class_il"][-1]
    assert accuracy["sarl"] == [100, 100, 100] and accuracy["sgd"][2] == 100 and sum(accuracy["sgd"][:2]) <= 100
    assert api.load(outcome.folder).classes == ["blue", "green", "grey", "red", "black", "yellow"]


def test_the_balanced_readout_takes_in_the_added_task(trained, tmp_path):
    net = api.load(trained("er", readout="balanced").path)
    run = net.learn(folder(tmp_path / "new", "yellow", "black"), n_epochs=30)
    assert run.class_il[-1] == [100, 100, 100]


def test_it_needs_no_old_data_and_a_known_name_is_the_same_class(trained, tmp_path, capsys):
    net = api.load(trained("er"))
    shutil.rmtree(tmp_path / "old")
    folder(tmp_path / "new" / "train", "yellow", "red")
    folder(tmp_path / "new" / "test", "yellow", "red", "blue", seed=1)
    second = net.learn(tmp_path / "new")
    assert second.result["tasks"][-1] == {"3": 10, "4": 10} and second.result["test_images"] == [10, 10, 20]
    assert "earlier tasks are scored only on" in capsys.readouterr().err

    shutil.rmtree(tmp_path / "new")
    black = np.random.RandomState(0).randint(0, 50, (10, 3, 20, 20))
    third = net.learn(api.Data((black, ["black"] * 10)), n_epochs=20)
    assert net.classes == ["blue", "green", "grey", "red", "yellow", "black"] and third.class_il[-1] == [100] * 4
    assert net.predict(np.array([*PAINTS.values()], np.uint8)[:, None, None].repeat(12, 1).repeat(12, 2)) == [*PAINTS]


def test_classes_beyond_stop_after_are_new_ones(trained, tmp_path):
    net = api.load(trained("er", stop_after=1))
    run = net.learn(folder(tmp_path / "new", "red", "yellow", seed=1))
    assert net.classes == ["blue", "green", "red", "yellow"] and run.class_il[-1] == [100, 100]


def test_an_interrupted_lesson_resumes_exactly(sarl, trained, tmp_path, monkeypatch):
    command = "learn", trained("sarl", n_epochs=1).path, "--data_dir", folder(tmp_path / "new", "black"), "--n_epochs 6"
    count = ContinualModel.count_step
    with monkeypatch.context() as patch:
        patch.setattr(ContinualModel, "count_step", lambda self: count(self) or signal.raise_signal(signal.SIGTERM))
        assert sarl(*command).status == 128 + signal.SIGTERM
    assert_same_run(sarl(*command), sarl(*command, "--results_path", tmp_path / "straight"))


def test_growing_changes_no_output_and_keeps_stored_logits_true(sarl, small_data):
    flags = "--model sarl --average_weights 0.5 --n_tasks 2 --dataset"
    model, larger = sarl.build(flags, "seq-cifar10").eval(), sarl.build(flags, "seq-cifar100")
    images = torch.randint(256, (5, 3, 32, 32), generator=torch.Generator().manual_seed(0)) / 255
    before = model(images).detach()
    model.buffer.add_data(images, torch.arange(5), before)
    grow(model, larger)
    after = model(images)
    assert after.shape == (5, 100) and model.similar.shape == (100, 100) and model.num_classes == 100
    assert torch.allclose(after[:, :10], before, atol=1e-6) and torch.equal(after.argmax(1), before.argmax(1))
    assert torch.allclose(model.buffer.get_all_data()[2], after, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "names", "flags", "says"),
    [
        ("er", ["Red"], "", "is 'Red' the known class 'red'?"),
        ("er", ["black"], "--buffer_size 9", "cannot change --buffer_size"),
        ("er", [], "", "holds none"),
        ("lwf", ["red"], "", "needs new classes in each task"),
        ("agem", ["black"], "", "divides its buffer"),
    ],
)
def test_what_cannot_be_learned_is_refused(sarl, trained, tmp_path, model, names, flags, says):
    (tmp_path / "new").mkdir()
    outcome = sarl("learn", trained(model, n_epochs=1).path, "--data_dir", folder(tmp_path / "new", *names), flags)
    assert outcome.status == 2 and says in outcome.err and not (tmp_path / "results" / "own-data").exists()


QUICK = {"bic": {"bic_epochs": 1}, "gdumb": {"fitting_epochs": 1}, "lucir": {"fitting_epochs": 1}}
GROWING = {model: (model, QUICK.get(model, {})) for model in sorted(set(model_names()) - set(NEEDS_ALL_TASKS))}
GROWING["further_heads"] = "sarl_plus", {"rotations": True, "one_batch": True, "readout": "lda"}


@pytest.mark.parametrize(("model", "own_flags"), GROWING.values(), ids=GROWING)
def test_every_other_method_grows(tmp_path, model, own_flags):
    flags = {"dataset": "seq-folder", "data_dir": folder(tmp_path / "old", "red", "blue", count=4), "image_size": 12}
    flags |= {"n_tasks": 1, "n_epochs": 1, "batch_size": 4, "backbone": mlp, "base_path": tmp_path, "device": "cpu"}
    net = api.load(api.run(model=model, **flags | own_flags))
    run = net.learn(folder(tmp_path / "new", "yellow", "black", "green", count=4))
    assert run.result["epochs"][-1]["task"] == 1 and net.probabilities(np.zeros((2, 12, 12, 3))).shape == (2, 5)
