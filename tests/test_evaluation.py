"""Scores and metrics, on cases worked out by hand."""

import pytest
import torch
from runs import assert_same_run

from utils.engine.evaluation import evaluate, sparsity_after_task
from utils.results.metrics import compute_metrics


def test_metrics_of_a_matrix():
    metrics = compute_metrics([[80], [90, 70], [30, 50, 100]], [[80], [95, 75], [60, 70, 80]])
    plasticity = 250 / 3
    assert metrics == pytest.approx(
        {
            "class_il": 60,
            "task_il": 70,
            "full_test": None,
            "avg_incremental": None,
            "aaa": (80 + 80 + 60) / 3,
            "forgetting": (50 + 20) / 2,
            "forgetting_max": (60 + 20) / 2,
            "backward_transfer": -35,
            "stability": 40,
            "plasticity": plasticity,
            "trade_off": 2 * 40 * plasticity / (40 + plasticity),
        }
    )


def test_full_test_weighs_each_image_alike():
    matrix = [[80], [50, None], [30, None, 100]]
    metrics = compute_metrics(matrix, matrix, test_images=[30, 0, 10])
    assert (metrics["full_test"], metrics["avg_incremental"]) == pytest.approx((47.5, (80 + 50 + 47.5) / 3))
    nested = compute_metrics([[80], [70, 60]], [[None], [None, None]], nested=True)
    assert (nested["full_test"], nested["avg_incremental"]) == (60, 70)


def test_one_task_has_no_forgetting():
    defined = {name for name, value in compute_metrics([[80]], [[90]]).items() if value is not None}
    assert defined == {"class_il", "task_il", "aaa", "plasticity"}


@pytest.mark.parametrize(("protocol", "class_il"), [("paper", [0, 0]), ("mammoth", [0, 100 / 3])])
def test_scores_follow_the_real_class_lists(sarl, protocol, class_il):
    """Tasks have 4, 3 and 3 classes, and the answer is always: the higher the label, the likelier."""
    model = sarl.build(f"--model sgd --n_tasks 3 --permute_classes --protocol {protocol}")
    model.forward = lambda x: torch.arange(1.0, 11).log().expand(len(x), 10)
    scores, total = evaluate(model, model.dataset, 1), {"paper": 55, "mammoth": 28}[protocol]
    assert scores.class_il == pytest.approx(class_il) and scores.task_il == pytest.approx([25, 100 / 3])
    assert scores.task_probability == pytest.approx([10 / total, 18 / total])


@pytest.mark.slow
def test_evaluating_every_epoch_changes_nothing(sarl):
    flags = "--model sarl --n_epochs 3 --warmup_epochs 0"
    watched = sarl.train(flags, "--eval_epochs 1", results="watched")
    assert watched.err.count("Accuracy for") == 6
    assert_same_run(watched, sarl.train(flags))


def test_with_many_tasks_the_net_sees_few_images_beyond_the_test_sets(sarl):
    model, images = (
        sarl.build("--model sgd --backbone mnistmlp --dataset seq-cifar100 --n_tasks 100 --stop_after 12"),
        [],
    )
    model.net.register_forward_pre_hook(lambda _, inputs: images.append(len(inputs[0])))
    measured = [task + 1 for task in range(12) if sparsity_after_task(model, model.dataset, task)]
    assert measured == images == [5, 10, 12]  # each class has one test image
    images.clear()
    assert evaluate(model, model.dataset, 11).test_images == [1] * 12 and images == [12]
