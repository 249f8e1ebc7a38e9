import json
import re
from itertools import combinations

import numpy as np
import pytest
import torch
from data_fixtures import write_image_folder

from datasets.utils.class_names import CIFAR10_CLASSES, CIFAR100_CLASSES, CIFAR100_SUPERCLASS
from utils.experiments.analysis import count_relatives
from utils.experiments.trained import open_trained
from utils.results import analysis_figures, plotting

pytestmark = pytest.mark.slow

SARL = "--model sarl --n_epochs 2 --warmup_epochs 0 --fast 0"
FOR_A_PAPER = "--names er=Replay --figure_size two-column --no_title"


@pytest.fixture
def analyze(sarl, tmp_path):
    """Gives the outcome, and the numbers of each run."""

    def call(*parts):
        outcome = sarl("analyze --device cpu --output", tmp_path / "figures", *parts)
        assert outcome.status == 0, outcome.err
        return outcome, json.loads((tmp_path / "figures" / "analysis.json").read_text())["runs"]

    return call


@pytest.fixture
def drawn(monkeypatch):
    """The figures by name, in place of their files, which are slow to make."""
    figures = {}
    monkeypatch.setattr(plotting, "save_figure", lambda figure, _, name: figures.update({name: figure}))
    return figures


def cosine(u, v):
    return float(u @ v / u.norm() / v.norm())


def test_the_numbers_follow_their_definitions(sarl, analyze, drawn):
    sparse, dense = (
        sarl.train(SARL, "--stop_after 3 --permute_classes --kw 0.5"),
        sarl.train("--model er --seed 1 --fast 0"),
    )
    outcome, (first, second) = analyze(sparse.folder, dense.folder / "checkpoint.pt", FOR_A_PAPER)

    with open_trained(sparse.folder, "cpu") as trained, torch.no_grad():
        model, names, final = trained.model.eval(), trained.dataset.get_class_names()[:6], {}
        for label, name in enumerate(names):
            ((images, _),) = trained.dataset.test_loader_of([label])
            final[name] = sum(a / a.norm() for a in model.features(images)) / len(images)
        stored = dict(zip(names, model.prototypes, strict=False))
    vehicles = [name for name in ("airplane", "automobile", "ship", "truck") if name in names]
    animals = [name for name in CIFAR10_CLASSES if name in names and name not in vehicles]
    order, kept = animals + vehicles, first["stored_prototypes"]
    assert first["class_similarity"]["classes"] == kept["classes"] == first["tsne"]["classes"] == order
    for matrix, source in (
        (first["class_similarity"]["matrix"], final),
        (kept["final"], final),
        (kept["stored"], stored),
    ):
        np.testing.assert_allclose(matrix, [[cosine(source[u], source[v]) for v in order] for u in order], atol=1e-4)
    assert kept["cosine_to_final"] == pytest.approx(np.mean([cosine(stored[c], final[c]) for c in order]), abs=1e-4)
    pairs = {
        "within_animals": combinations(animals, 2),
        "within_vehicles": combinations(vehicles, 2),
        "between": [(u, v) for u in animals for v in vehicles],
    }
    expected = {key: np.mean([cosine(final[u], final[v]) for u, v in some]) for key, some in pairs.items()}
    assert first["clusters"] == pytest.approx(expected, abs=1e-4)
    assert first["sparsity"]["layer4"]["zeros"] == pytest.approx(sparse.result["sparsity"][-1]["layer4"]["zeros"])
    assert first["sparsity"]["layer4"]["removed"] > 0 == second["sparsity"]["layer4"]["removed"]

    assert re.search(
        rf"between the two +{first['clusters']['between']:.4f} +{second['clusters']['between']:.4f}", outcome.out
    )
    assert "skipped stored_prototypes for run 2: it has stored no prototypes" in outcome.out
    assert "skipped superclasses for run 1: its classes are not those of CIFAR-100" in outcome.out
    assert list(drawn) == ["class_similarity", "stored_prototypes", "clusters", "tsne", "sparsity"]
    panel = drawn["class_similarity"].axes[1]
    assert panel.get_title() == "2: Replay, ResNet-18, after task 2, seed=1"
    assert {(figure.get_figwidth(), figure.get_suptitle()) for figure in drawn.values()} == {(6.75, "")}
    assert panel.images[0].get_array().tolist() == second["class_similarity"]["matrix"]


def test_relatives_are_counted_among_the_classes_known_then():
    known = ["beaver", "otter", "whale", "rose", "bus"]
    counts = count_relatives({"beaver": ["otter", "rose", "bus"], "rose": ["bus"], "whale": []}, known)
    assert counts.tolist() == [4, 1, 3 * 2 / 4]


def test_finding_every_class_similar_is_no_better_than_chance(sarl, analyze, drawn):
    run = sarl.train(SARL, "--dataset seq-cifar100 --n_tasks 10 --stop_after 3 --sim_thresh -1 --batch_size 20")
    _, (numbers,) = analyze(run.folder)
    found = numbers["superclasses"]
    assert {task: counts["pairs"] for task, counts in found["tasks"].items()} == {"2": 10 * 19, "3": 10 * 29}
    assert found["pairs"] == 480 and found["shared"] == pytest.approx(found["chance"]) and found["chance"] > 0
    assert "superclasses" in drawn
    classes = numbers["class_similarity"]["classes"]
    superclasses = [CIFAR100_SUPERCLASS[name] for name in classes]
    assert sorted(classes) == CIFAR100_CLASSES[:30] and superclasses == sorted(superclasses, key=superclasses.index)


def test_own_images_with_awkward_names_give_files(sarl, analyze, tmp_path, monkeypatch):
    monkeypatch.setitem(plotting.STYLE, "savefig.dpi", 30)
    pictures, names = write_image_folder(tmp_path / "pictures", size=16), ["$\\frac{a$", "<b>&猫", "_x\n%", "y" * 200]
    for split in ("train", "test"):
        for folder, name in zip(sorted((pictures / split).iterdir()), names, strict=True):
            folder.rename(folder.with_name(name))
    run = sarl.train("--model sgd --fast 0 --dataset seq-folder --n_tasks 2 --image_size 16 --data_dir", pictures)
    outcome, (numbers,) = analyze(run.folder, "--data_dir", pictures.rename(tmp_path / "moved"))
    assert sorted(numbers["class_similarity"]["classes"]) == names
    assert "skipped clusters for run 1: its classes are not those of CIFAR-10 or CIFAR-100" in outcome.out
    for name in ("class_similarity", "tsne", "sparsity"):
        assert (tmp_path / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert len(list((tmp_path / "figures").iterdir())) == 7


def test_one_class_has_only_its_sparsity(sarl, analyze, drawn):
    _, (numbers,) = analyze(sarl.train("--model sarl --fast 0 --n_tasks 10 --stop_after 1").folder)
    assert list(drawn) == ["sparsity"] and len(numbers["skipped"]) == 5


def test_the_names_of_crowded_points_do_not_cover_each_other():
    numbers = {"classes": CIFAR10_CLASSES, "clusters": None, "points": [[0, 0], *([1, 1 + i / 40] for i in range(9))]}
    with plotting.styled():
        figure = analysis_figures.tsne([analysis_figures.Shown(0, "run", numbers)])
        figure.draw_without_rendering()
    boxes = [super(type(text), text).get_window_extent().shrunk(0.8, 0.8) for text in figure.axes[0].texts]
    assert len(boxes) == 10 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_bad_input_is_refused_and_writes_nothing(sarl, tmp_path):
    (text := tmp_path / "notes.txt").write_text("no checkpoint")
    for parts, message in [
        ([tmp_path / "absent"], "does not exist"),
        ([tmp_path], "checkpoint.pt cannot be read"),
        ([text], "notes.txt"),
        ([text] * 10, "at most 9 runs"),
        ([text, "--output", text], "is a file"),
    ]:
        outcome = sarl("analyze --output", tmp_path / "figures", *parts)
        assert outcome.status == 2 and message in outcome.err and outcome.err.count("\n") == 1
    assert list(tmp_path.iterdir()) == [text] and text.read_text() == "no checkpoint"
