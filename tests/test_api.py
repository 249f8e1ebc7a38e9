"""The Python API: the same runs as the command line, and the user's own classes, nets and data."""

import signal

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from runs import Outcome, assert_same_run
from torch import nn

import sarl as api
from models.derpp import Derpp
from models.sarl import Sarl

pytestmark = pytest.mark.slow

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (120, 120, 120)}
NAMES = list(COLOURS)
CELL = """
import sarl
WEIGHT = {weight}
def scaled(loss):
    return WEIGHT * loss
class Cell(sarl.RehearsalModel):
    {doc!r}
    def observe(self, inputs, labels, not_aug_inputs):  # {doc}
        self.buffer.add_data(not_aug_inputs, labels)
        old, old_labels = self.replay()
        loss = self.loss(self.net(inputs), labels) + self.loss(self.net(old), old_labels)
        return sarl.descend(self, stream=scaled(loss))
"""


def squares(per_class, seed=0):
    labels = np.arange(4).repeat(per_class)
    noise = np.random.RandomState(seed).randint(-25, 25, (len(labels), 8, 8, 3))
    return (np.array([*COLOURS.values()])[labels, None, None] + noise).astype(np.uint8), labels


def data(**options):
    return api.Data(squares(8), squares(3, seed=1), class_names=NAMES, **options)


def mlp():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 7))


def cell(weight=1, doc="A method."):
    """A class with no file, as in a notebook."""
    space = {"__name__": "__main__"}
    exec(CELL.format(weight=weight, doc=doc), space)
    return space["Cell"]


def outcome(run):
    return Outcome(0, f"Result: {run.path / 'result.json'}", "")


@pytest.fixture
def small(tmp_path):
    """Keywords for a run of a few steps on `data()`."""
    places = {"base_path": tmp_path, "device": "cpu", "crop_padding": 0}
    return places | {"dataset": data(), "backbone": mlp, "n_tasks": 2, "n_epochs": 6, "batch_size": 8, "lr": 0.2}


def test_keywords_give_the_command_lines_run_and_folder(sarl, tmp_path):
    typed = sarl.train("--model derpp --lr_steps 1 2 --augment 0")
    tiny = {
        "dataset": "seq-cifar10",
        "num_filters": 2,
        "n_epochs": 1,
        "batch_size": 8,
        "stop_after": 2,
        "device": "cpu",
    }
    tiny |= {"base_path": sarl.base_path, "lr_steps": (1, 2), "augment": False}
    before = torch.get_rng_state()
    run = api.run(model="derpp", results_path=tmp_path / "other", **tiny)
    assert_same_run(typed, outcome(run))
    assert (run.path.name, run.metrics, run.class_il) == (
        typed.folder.name,
        *map(typed.result.get, ["metrics", "class_il"]),
    )
    assert api.run(model=Derpp, results_path=tmp_path / "results", **tiny).path == typed.folder
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"n_epoch": 3}, "did you mean --n_epochs"),
        ({"lr": -1}, "expected a number above 0"),
        ({"seed": [1, 2]}, "takes one value"),
        ({"help": True}, "lists the flags"),
        ({"dry_run": True}, "does not take dry_run"),
        ({"model": nn.Linear}, "subclass of sarl.ContinualModel"),
        ({"backbone": nn.Conv2d(3, 3, 1)}, "final nn.Linear"),
        ({"dataset": api.Data((np.random.RandomState(0).randn(4, 3, 8, 8), [0, 0, 1, 1]))}, "Leave normalisation"),
        ({"dataset": api.Data((squares(2)[0], [0, 1]))}, "one label for each image"),
        ({"dataset": api.Data(squares(2), (squares(1)[0], [0, 1, 2, 9]))}, "'9' has test images but no training"),
        ({"dataset": api.Data(squares(2), class_names=["a"])}, "label 1 has no name"),
        ({"dataset": api.Data(squares(1))}, "needs two different images"),
        ({"dataset": api.Data(([np.zeros((8, 8)), np.zeros((9, 9))], [0, 1]))}, "give image_size"),
        ({"dataset": api.Data((squares(1)[0], np.eye(4)))}, "one whole number or a name"),
    ],
)
def test_bad_input_raises_a_refusal(small, changes, says):
    with pytest.raises(api.Refusal, match=says):
        api.run(**small | {"model": "er"} | changes)


def test_every_form_of_the_same_images_is_the_same_data():
    images, labels = squares(3)
    floats = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    order = np.random.RandomState(0).permutation(len(labels))
    forms = [
        (images, labels),
        (images[order].astype(float), labels[order].astype(float)),
        (floats, torch.from_numpy(labels)[:, None]),
        ([*map(Image.fromarray, images)], [f"class {label}" for label in labels]),
        torch.utils.data.TensorDataset(floats, torch.from_numpy(labels)),
        [{"image": image, "label": 10 * int(label)} for image, label in zip(images, labels, strict=True)],
    ]
    assert len({api.Data(form)._source().fingerprint for form in forms}) == 1


def test_a_class_without_a_file_learns_and_is_known_by_its_code(small):
    run = api.run(model=cell(), **small)
    assert run.metrics["class_il"] == 100 and run.config["model"] == "cell"
    assert api.run(model=cell(doc="Other words."), **small).path == run.path
    changed = api.run(model=cell(weight=0), **small)
    assert changed.path != run.path and changed.metrics["class_il"] < 100
    assert len({row["source_hash"] for row in api.results(small["base_path"]).rows()}) == 2


def test_an_interrupted_class_resumes_exactly(small, tmp_path, monkeypatch):
    class Helper(nn.Module):
        def __init__(self):
            super().__init__()
            self.random = np.random.default_rng(0)

    class Noisy(Derpp):
        def begin_task(self, dataset):
            self.helper = Helper()

        def observe(self, inputs, labels, not_aug_inputs):
            return super().observe(inputs + self.helper.random.normal(), labels, not_aug_inputs)

    def stop(self):
        self.task_iteration += 1
        if (self.current_task, self.task_iteration) == (1, 3):
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(api.ContinualModel, "count_step", stop)
        api.run(model=Noisy, **small)
    resumed, straight = api.run(model=Noisy, **small), api.run(model=Noisy, results_path=tmp_path / "b", **small)
    assert_same_run(outcome(resumed), outcome(straight))
    assert "self.helper.random.normal()" in (resumed.path / "source/model/definitions.py").read_text()


def test_a_changed_variable_outside_the_model_is_noticed_and_the_net_still_loads(small, capsys):
    losses = []

    class Logging(Derpp):
        def observe(self, inputs, labels, not_aug_inputs):
            losses.append(float(super().observe(inputs, labels, not_aug_inputs)))
            return losses[-1]

    run = api.run(model=Logging, **small)
    assert "cannot be resumed, as a checkpoint cannot hold the method's state: losses" in capsys.readouterr().err
    assert api.load(run).predict(squares(1)[0]) == NAMES


def test_a_subclass_inherits_presets_and_its_own_defaults_beat_them(small):
    class Mine(Sarl):
        @staticmethod
        def get_parser(parser):
            Sarl.get_parser(parser).set_defaults(alpha=0.7)

    config = api.run(model=Mine, **small | {"n_epochs": 1}).config
    assert (config["op_weight"], config["alpha"]) == (0.5, 0.7)


@pytest.mark.parametrize("model", ["sarl", "derpp"])
def test_a_torchvision_net_is_a_backbone_and_is_left_as_it_was(small, model):
    net = torchvision.models.shufflenet_v2_x0_5()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    run = api.run(model=model, **small | {"backbone": net, "n_epochs": 1, "lr": 0.01})
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert api.load(run).features(squares(1)[0]).shape == (4, 1024) and run.config["initial_weights"]


def test_a_loaded_net_predicts_as_the_run_scored_and_as_the_command_line_does(sarl, small, tmp_path):
    run = api.run(model="er", **small)
    net, (images, labels) = api.load(run.path), squares(3, seed=1)
    assert net.classes == NAMES and net.predict(images) == [NAMES[label] for label in labels]
    assert torch.allclose(net.model.net.classifier(net.features(images)).softmax(1), net.probabilities(images))
    Image.fromarray(images[-1]).resize((20, 20)).save(tmp_path / "large.png")
    assert net.predict(tmp_path / "large.png") == net.predict(images[-1]) == ["grey"]
    assert (
        f"{net.probabilities([tmp_path / 'large.png'])[0, 3]:.4f}"
        in sarl("predict", run.path, tmp_path / "large.png").out
    )
    assert f"[Class-IL]: {run.metrics['class_il']:.2f}" in sarl("evaluate", run.path).out


def test_a_sweep_of_objects_gives_the_single_runs(small):
    single = api.run(model="er", seed=3, **small | {"n_epochs": 1})
    del small["n_epochs"]
    runs = api.sweep(model=["er", cell()], seed=[1, 3], grid={"n_epochs": [1, 2]}, **small)
    assert len({run.path for run in runs}) == 8 and single in runs
    rows = api.results(small["base_path"] / "results").rows()
    assert sorted(row["class_il"] for row in rows) == sorted(run.metrics["class_il"] for run in runs)
    with pytest.raises(api.Failure, match="not finite"):
        api.sweep(model=cell(weight="float('nan')"), **small)
