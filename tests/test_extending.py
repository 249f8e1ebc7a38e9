"""The examples of docs/extending.md, as a reader would type them."""

import json
import re

import pytest
from runs import ROOT

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "extending.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
METHOD, DATASET, BACKBONE, SWEEP = re.findall(r"```bash\npython main.py (.*)\n```", PAGE)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)


def finished(outcome):
    assert outcome.status == 0, outcome.err
    return outcome.result


def test_the_method_gets_its_preset_and_remembers(sarl):
    result = finished(sarl(METHOD))
    assert result["config"]["smoothing"] == 0.2 and result["presets"]["smoothing"] == "our default; a first guess"
    assert result["cost"]["passes_per_step"] == 2 and result["class_il"][-1][0] > 50


def test_the_dataset_is_learned(sarl):
    result = finished(sarl(DATASET))
    assert result["tasks"] == [{"0": 64, "1": 64}, {"2": 64, "3": 64}] and result["metrics"]["task_il"] > 60


def test_the_backbone_gets_its_flag_and_needs_its_file_again(sarl):
    trained = sarl(BACKBONE)
    assert finished(trained)["config"]["channels"] == 16 and len(trained.checkpoint["model"]["net.conv.weight"]) == 16
    assert sarl("evaluate --models_dir mine", trained.folder).status == 0


def test_the_sweep(sarl, tmp_path):
    outcome = sarl(SWEEP)
    assert outcome.status == 0 and "smooth_er" in outcome.out, outcome.err
    results = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    assert sorted((r["config"]["model"], r["status"]) for r in results) == [
        ("er", "finished"),
        ("smooth_er", "finished"),
    ]
