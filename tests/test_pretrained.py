"""Backbones from timm, their preprocessing, and frozen layers."""

import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pretrained_fixtures import MEAN, STD, hub, random_model, timm, write_model  # noqa: F401
from result_fixtures import table_rows
from runs import assert_same_run, train_task
from safetensors.torch import save_file
from torch.testing import assert_close

from backbone.ResNet18 import resnet18
from benchmarks import features, timing

pytestmark = pytest.mark.slow

NAMED = "test_resnet.r160_in1k"


@pytest.mark.parametrize(
    ("kind", "flags", "changes"),
    [
        ("vit", "", {}),
        ("vit", "--crop_pct 1 --input_mean 0 --input_std 1", {"crop_pct": 1.0, "mean": [0] * 3, "std": [1] * 3}),
        ("resnet", "--image_size 19 --interpolation bilinear", {"input_size": 19, "interpolation": "bilinear"}),
        ("resnet", "--normalisation er_ace", {"mean": [0.5] * 3, "std": [2] * 3}),
    ],
)
def test_features_are_those_of_pil_and_plain_timm(sarl, tmp_path, kind, flags, changes):
    plain = write_model(tmp_path / "model", kind)
    plain.reset_classifier(0)
    own = {"input_size": 40, "crop_pct": 0.8, "interpolation": "bicubic", "mean": MEAN, "std": STD}
    transform = timm.data.create_transform(**own | changes)
    model = sarl.build("--model er --augment 0 --backbone", tmp_path / "model", flags).eval()
    model.dataset.start_task(0)
    for data in (model.dataset.train_loader.dataset, model.dataset.test_loader_of([0, 1]).dataset):
        expected = torch.stack([transform(Image.fromarray(image.numpy())) for image in data.data[:4]])
        inputs = data.batch(torch.arange(4))[0]
        # Where a value lies halfway between two levels, a pixel may be rounded the other way.
        levels = (model.net.resize(inputs) - expected).abs() * 255 * torch.tensor(model.net.resize.std).view(3, 1, 1)
        assert inputs.shape[2:] == (32, 32) and levels.max() < 2.01 and (levels > 0.01).float().mean() < 0.02
        assert_close(model.features(inputs), plain(expected), rtol=0, atol=0.01)


def test_a_name_and_a_file_with_the_same_weights_are_one_run(sarl, hub, tmp_path):  # noqa: F811
    model = random_model(NAMED, num_classes=1000)
    flags = f"--model sgd --backbone timm/{NAMED} --image_size 16 --stop_after 1"
    hub(NAMED, model)
    first = sarl.train(flags)
    assert len(first.result["config"]["backbone_hash"]) == 16 and first.result["config"]["crop_pct"] == 0.95

    shutil.rmtree(tmp_path / "hub")
    model.reset_classifier(0)
    torch.save({"state_dict": model.state_dict()}, tmp_path / "headless.pth")
    assert sarl.train(flags, "--loadcheck", tmp_path / "headless.pth").folder == first.folder
    assert sarl("evaluate", first.folder).status == 0  # a fine-tuned checkpoint needs no download
    save_file(random_model(NAMED, seed=1).state_dict(), file := tmp_path / "other.safetensors")
    assert sarl.train(flags, "--loadcheck", file).folder != first.folder


def test_any_backbone_takes_a_safetensors_file_and_stays_frozen(sarl, tmp_path):
    weights = resnet18(10, 2).state_dict()
    save_file(weights, tmp_path / "net.safetensors")
    trained = sarl.train("--model sgd --freeze layer3 --loadcheck", tmp_path / "net.safetensors").checkpoint["model"]
    same = {key: trained.get(f"net.body.{key}", trained.get(f"net.{key}")).equal(weights[key]) for key in weights}
    assert same == {key: not key.startswith(("layer4", "classifier")) for key in weights}


@pytest.mark.parametrize("method", ["agem", "la_maml", "gdumb --n_epochs 2", "clser --stable_model_update_freq 1"])
def test_methods_that_write_weights_themselves_leave_frozen_layers_alone(sarl, tmp_path, method):
    plain = write_model(tmp_path / "model", "resnet").state_dict()
    flags = f"--model {method} --freeze layer3 --optim_wd 0.1 --image_size 16 --batch_size 16 --backbone"
    model = sarl.build(flags, tmp_path / "model")
    for _ in range(2):
        train_task(model.train())
    for net in (model.net, model.scored_net()):
        values = dict(net.body.named_buffers()) | dict(net.body.named_parameters())
        assert {key.partition(".")[0] for key in values if not values[key].equal(plain[key])} == {"layer4"}


def test_sarl_resumes_with_its_teacher_and_without_the_frozen_layers(sarl, tmp_path):
    plain = write_model(tmp_path / "model", "vit")
    flags = "--model sarl --n_epochs 2 --warmup_epochs 0 --freeze blocks.0 --backbone", tmp_path / "model"
    first, straight = sarl.train(*flags, "--stop_after 1"), sarl.train(*flags)
    assert_same_run(sarl.train(*flags, "--loadcheck", first.folder, results="resumed"), straight)

    content, keys = (straight.folder / "checkpoint.pt").read_bytes(), straight.checkpoint["model"]
    assert plain.blocks[0].mlp.fc1.weight.detach().numpy().tobytes() not in content
    assert keys["teacher.body.blocks.1.mlp.fc1.weight"].numpy().tobytes() in content
    assert not [key for key in keys if "blocks.0" in key or "embed" in key]
    assert straight.err.split("Accuracy for")[-1].splitlines()[0] in sarl("evaluate", straight.folder).out

    write_model(tmp_path / "model", "vit", seed=1)
    assert "are not those that this run started from" in sarl("evaluate", straight.folder).err


@pytest.mark.parametrize(("side", "stored"), [(12, 12), (70, 50)])
def test_photos_are_stored_no_larger_than_needed_and_predicted_as_they_are_scored(sarl, tmp_path, side, stored):
    write_model(tmp_path / "model", "vit")
    rng = np.random.default_rng(0)
    for split, name, number in np.ndindex(2, 2, 3):
        (folder := tmp_path / "photos" / ("train", "test")[split] / "ab"[name]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (side, side + 6, 3), np.uint8)).save(folder / f"{number}.png")
    flags = "--model simplecil --dataset seq-folder --n_tasks 1 --data_dir", tmp_path / "photos"
    run = sarl.train(*flags, "--backbone", tmp_path / "model" / "model.safetensors")
    assert run.result["layout"]["size"] == [stored, stored] and run.result["layout"]["mean"] == MEAN
    rows = sarl("predict", run.folder, tmp_path / "photos" / "test", "--top 1 --format csv").out.splitlines()[1:]
    hits = [row.split(",")[0].split("/")[-2] == row.split(",")[2] for row in rows]
    assert 100 * np.mean(hits) == pytest.approx(run.result["metrics"]["class_il"])


SIZED = """
import torch
from backbone import MammothBackbone, register_backbone

@register_backbone("sized")
class Sized(MammothBackbone):
    def __init__(self, num_classes: int, image_size: int = 12):
        super().__init__()
        self.feature_dim = 3 * image_size**2
        self.classifier = torch.nn.Linear(self.feature_dim, num_classes)

    def forward(self, x, returnt="out"):
        logits = self.classifier(x.flatten(1))  # fails at any other size
        return {"out": logits, "features": x.flatten(1), "both": (logits, x.flatten(1))}[returnt]
"""


def test_a_plugin_with_an_image_size_sees_that_size_everywhere(sarl, tmp_path, small_data):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "sized.py").write_text(SIZED)
    run = sarl.train("--model sarl --backbone sized --models_dir", tmp_path / "plugins")
    for command in (["evaluate", run.folder], ["predict", run.folder, small_data / "pictures"]):
        assert sarl(*command, "--models_dir", tmp_path / "plugins").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backbone timm/resnet18.a1_in1", "did you mean timm/resnet18.a1_in1k?"),
        ("--backbone timm/", "has no model ''"),
        (f"--backbone timm/{NAMED}", "cannot be downloaded"),
        (f"--backbone timm/{NAMED} --loadcheck model/model.safetensors", f"does not fit timm/{NAMED}"),
        ("--backbone model --timm_args '{\"embed_dim\": 16}'", "does not fit timm/test_vit"),
        ("--backbone model --timm_args deep", "cannot be built"),
        ("--backbone ./absent", "does not exist"),
        ("--backbone ./empty", "no readable config.json"),
        ("--backbone model --weights_file absent.safetensors", "cannot be read"),
        ("--backbone model --freeze blocks.7", "no such layer"),
        ("--backbone model --crop_pct 0", "from 0.25 to 1"),
        ("--backbone model --input_std 1 2", "one value or three"),
        ("--backbone model --input_std 1 --normalisation cifar10", "either --normalisation or"),
    ],
)
def test_faults_get_one_message(sarl, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model", "vit")
    (tmp_path / "empty").mkdir()
    assert message in sarl.refused("--model sgd", flags)


@pytest.mark.parametrize("damage", ["lacks", "shape", "cut"])
def test_weights_that_are_not_whole_are_refused(sarl, tmp_path, damage):
    weights, file = write_model(tmp_path, "vit").state_dict(), tmp_path / "model.safetensors"
    del weights["norm.bias"]
    save_file(weights | ({"norm.bias": torch.zeros(3)} if damage == "shape" else {}), file)
    if damage == "cut":
        file.write_bytes(file.read_bytes()[:-9])
    assert ("is truncated" if damage == "cut" else "norm.bias") in sarl.refused("--model sgd --backbone", tmp_path)


def test_without_timm_the_extra_is_named(sarl, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "pip install timm" in sarl.refused(f"--model sgd --backbone timm/{NAMED}")


def test_the_benchmark_prints_its_table(monkeypatch, capsys, hub):  # noqa: F811
    hub(NAMED, random_model(NAMED, num_classes=1000))
    monkeypatch.setattr(timing, "MIN_ROUNDS", 1)
    features.main(["--backbone", f"timm/{NAMED}", "--images", "2", "--seconds", "0", "--device", "cpu"])
    assert {"plain timm, batch 64", "first pass"} <= {row[0] for row in table_rows(capsys.readouterr().out)}


def test_a_frozen_model_learns_more_classes_as_if_they_had_been_there(sarl, small_data, tmp_path):
    write_model(tmp_path / "model", "vit")
    flags = "--model slda --dataset seq-folder --n_tasks 1 --backbone", tmp_path / "model", "--data_dir"
    for folder in (small_data / "pictures").glob("*/class_*"):
        shutil.copytree(
            folder, tmp_path / ("old" if folder.name < "class_02" else "new") / folder.parent.name / folder.name
        )
    grown = sarl("learn", sarl.train(*flags, tmp_path / "old").folder, "--data_dir", tmp_path / "new")
    assert grown.status == 0, grown.err
    at_once = sarl.train(*flags, small_data / "pictures")
    assert_close(*(run.checkpoint["model"]["statistics.scatter"] for run in (grown, at_once)), rtol=0, atol=1e-4)
