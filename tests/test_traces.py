"""Whole runs against the weights that the original authors' code reaches on a small problem with no randomness.

fixtures/traces.json was recorded in float64 from the SARL release (sarl, sarl_online, clser), from MIR's authors' code
(mir) and from Mammoth's tags neurips2020 (gem, agem) and tpami2023 (the rest), on the images and initial weights made
below. A batch is the whole task, a replay batch is the whole filled buffer, and nothing is augmented, so the order of
samples cannot matter. Of a matrix, the sums of its rows are kept. Where a method still draws or departs by design:

- bic: both sides hold out the images that `held_out_by_content` names.
- lucir: both cosine classifiers start from the linear one's weights.
- xder: a task has two steps. The first always revises the stored logits, and the task's end overwrites the second's.
- gdumb: no CutMix, and only the last net, which starts from the initial weights.
- mir: every old entry is a candidate. The running statistics, which the original's scoring moves, are not compared.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from backbone.ResNet18 import resnet18
from models.bic import Bic

PROBLEM = json.loads((Path(__file__).parent / "fixtures" / "traces.json").read_text())


def images():
    """Three of each class: a coarse pattern of the class, plus noise. RandomState's numbers never change."""
    random, labels = np.random.RandomState(0), np.arange(10).repeat(3)
    patterns = random.randint(0, 160, (10, 3, 4, 4)).repeat(8, axis=2).repeat(8, axis=3)
    return (patterns[labels] + random.randint(0, 96, (30, 3, 32, 32))).astype(np.uint8), labels


def initial_weights():
    random, weights = np.random.RandomState(1), resnet18(10, PROBLEM["width"]).state_dict()
    for key in sorted(weights):
        if weights[key].ndim > 1 or key == "classifier.bias":
            values = random.uniform(-1, 1, weights[key].shape) / max(weights[key][0].numel(), 25) ** 0.5
            weights[key] = torch.tensor(values, dtype=torch.float32)
    return weights


def held_out_by_content(model, data):
    """The buffer's images whose pixels add up to a multiple of 3, and as many of the darkest new ones."""
    new, old = data.data.sum((1, 2, 3)).tensor_split([-len(model.buffer)])
    return torch.cat([new.argsort().argsort() < (old % 3 == 0).sum(), old % 3 == 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEM["traces"])
def test_weights_agree_with_the_original_code(sarl, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Bic, "draw_held_out", held_out_by_content)
    for batch, pixels, labels in zip(range(1, 6), *(np.split(array, 5) for array in images()), strict=True):
        content = pickle.dumps({"data": pixels.reshape(6, -1), "labels": labels.tolist()})
        (tmp_path / f"data_batch_{batch}").write_bytes(content)
        (tmp_path / "test_batch").write_bytes(content)
    torch.save(initial_weights(), tmp_path / "initial.pt")
    trace = PROBLEM["traces"][name]
    files = ["--base_path", tmp_path, "--loadcheck", tmp_path / "initial.pt", "--checkpoint_path", tmp_path / "kept"]
    sarl.train(f"--model {name} --savecheck task", PROBLEM["flags"], trace["flags"], *files)
    for task, expected in enumerate(trace["after_task"]):
        (path,) = (tmp_path / "kept").glob(f"*_{task}.pt")
        weights = torch.load(path, weights_only=True)["model"]
        for key, values in expected.items():
            found = weights[key if key in weights else f"net.{key}"]
            assert found.reshape(len(found), -1).sum(1).tolist() == pytest.approx(values, abs=1e-8, rel=0), (task, key)
