"""`evaluate` and `predict`, from a checkpoint alone."""

import csv
import shutil

import pytest
from data_fixtures import write_image_folder

NAMES = ["=1+1", "кошка", 'a "b", c', "猫"]


@pytest.fixture
def trained(sarl, tmp_path):
    """A run on pictures with awkward class names."""
    pictures = write_image_folder(tmp_path / "my pictures", size=16)
    for folder in list(pictures.glob("*/class_*")):
        folder.rename(folder.with_name(NAMES[int(folder.name[-1])]))
    flags = (
        "--model er --dataset seq-folder --image_size 16 --n_tasks 2 --n_epochs 12 --num_filters 4 --permute_classes "
        "--lr 0.02 --augment 0"
    )
    return sarl.train(flags, "--base_path", tmp_path / "base", "--data_dir", pictures), pictures


@pytest.mark.slow
def test_predictions_need_no_dataset_and_agree_with_the_evaluation(sarl, trained, tmp_path):
    outcome, pictures = trained
    shutil.move(pictures / "test", tmp_path / "new")
    shutil.rmtree(pictures)
    shutil.rmtree(tmp_path / "base")
    shutil.copy(outcome.folder / "checkpoint.pt", tmp_path / "alone.pt")
    assert sarl("predict", tmp_path / "alone.pt", tmp_path / "new", "--top 9 --output", tmp_path / "p.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert {row["class"] for row in rows} == {"'=1+1", *NAMES[1:]}
    assert sum(float(row["probability"]) for row in rows) == pytest.approx(8, abs=1e-3)
    right = [row["image"].split("/")[-2] == row["class"].lstrip("'") for row in rows if row["rank"] == "1"]
    assert 100 * sum(right) / 8 == outcome.result["metrics"]["class_il"] >= 75
    assert "猫" in sarl("predict", outcome.folder, next((tmp_path / "new" / "猫").iterdir())).out

    (tmp_path / "broken.png").write_text("no image")
    (tmp_path / "empty").mkdir()
    for name in ("broken.png", "empty", "absent.jpg"):
        refused = sarl("predict", outcome.folder, tmp_path / name)
        assert refused.status == 2 and name in refused.err


@pytest.mark.slow
def test_evaluate_follows_moved_data_and_refuses_other_classes(sarl, trained, tmp_path, small_data):
    outcome, pictures = trained
    moved = pictures.rename(tmp_path / "moved")
    assert "my pictures" in sarl("evaluate", outcome.folder).err
    scores = sarl("evaluate", outcome.folder, "--data_dir", moved)
    assert f"[Class-IL]: {outcome.result['metrics']['class_il']:.2f} %" in scores.out and scores.err == ""
    assert "other classes" in sarl("evaluate", outcome.folder, "--data_dir", small_data / "pictures").err
