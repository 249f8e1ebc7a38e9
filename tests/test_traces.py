"""Whole runs against the weights that the original authors' code reaches on a small problem with no randomness.

fixtures/traces.json was recorded in float64 from the SARL release (sarl, sarl_online, clser) and from Mammoth's tags
neurips2020 (gem, agem) and tpami2023 (the rest), on the images and initial weights made below. A batch is the whole
task, a replay batch is the whole filled buffer, and nothing is augmented, so the order of samples cannot matter.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from backbone.ResNet18 import resnet18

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


@pytest.mark.parametrize("name", PROBLEM["traces"])
def test_weights_agree_with_the_original_code(sarl, tmp_path, name):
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
            assert weights[f"net.{key}"].tolist() == pytest.approx(values, abs=1e-8, rel=0), (task, key)
