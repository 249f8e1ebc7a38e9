"""Tiny random models of timm, in a folder or in Hugging Face's cache. Nothing here may reach the network."""

import json

import pytest
import torch
from safetensors.torch import save_file

from utils.experiments import pretrained

timm = pytest.importorskip("timm")

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
MODELS = {
    "vit": ("test_vit", {"embed_dim": 8, "depth": 2, "num_heads": 2, "patch_size": 20}),
    "resnet": ("test_resnet", {"channels": [16, 16, 16, 16], "stem_width": 4}),
}


def random_model(architecture, seed=0, num_classes=7, **options):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = timm.create_model(architecture, num_classes=num_classes, **options).eval()
        for name, values in model.state_dict().items():  # no branch stays at its initial zeros
            if values.is_floating_point():
                values.add_((torch.rand_like if "running_var" in name else torch.randn_like)(values) / 10)
    return model


def write_model(folder, kind, seed=0):
    """A folder as timm saves one, for inputs of 40 pixels cropped from 50. Returns the model."""
    architecture, options = MODELS[kind]
    model = random_model(architecture, seed, **options, **{"img_size": 40} if kind == "vit" else {})
    own = {"input_size": [3, 40, 40], "crop_pct": 0.8, "interpolation": "bicubic", "mean": MEAN, "std": STD}
    folder.mkdir(exist_ok=True)
    config = {"architecture": architecture, "model_args": options, "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An empty cache with the client in offline mode. Gives a function that puts a model into it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    pretrained._load.cache_clear()

    def publish(name, model):
        root, commit = tmp_path / "hub" / f"models--timm--{name}", "0" * 40
        (root / "snapshots" / commit).mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text(commit)
        save_file(model.state_dict(), root / "snapshots" / commit / "model.safetensors")

    return publish
