"""What the traces do not reach in the basic baselines."""

import copy

import pytest
import torch
import torch.nn.functional as F
from runs import begin_task, train_task

from utils.experiments.configuration import resolve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("labels", [[2, 2, 2], [4, 5, 4], [3], [0, 4]])
def test_er_ace_masks_the_seen_classes_that_the_batch_lacks(sarl, float64, labels):
    model = sarl.build("--model er_ace --stop_after 3")
    train_task(model)
    train_task(model)
    begin_task(model)
    inputs, labels = torch.rand(len(labels), 3, 32, 32), torch.tensor(labels)
    kept = [c for c in range(10) if c in labels or c >= max(3, labels.max())]
    logits = copy.deepcopy(model.net)(inputs)
    model.observe(inputs, labels, inputs)
    expected = F.cross_entropy(logits[:, kept], torch.tensor([kept.index(label) for label in labels]))
    torch.testing.assert_close(model.loss_terms["stream"], expected)


def test_two_pass_er_adds_two_means(sarl, float64):
    model = sarl.build("--model er --two_passes 1 --augment 0 --minibatch_size 99")
    train_task(model)
    begin_task(model)
    inputs, labels, raw = next(iter(model.dataset.train_loader))
    net, (old_inputs, old_labels) = copy.deepcopy(model.net), model.buffer.get_all_data(model.transform)
    expected = F.cross_entropy(net(inputs), labels) + F.cross_entropy(net(old_inputs), old_labels)
    torch.testing.assert_close(model.observe(inputs, labels, raw), expected)


def test_table_5_runs_the_two_pass_er(sarl):
    plan = sarl("sweep paper/table5 --model er --dry_run --results_path", sarl.tmp_path).out
    runs = [line for line in plan.splitlines() if "--model=er " in line]
    assert len(runs) == 6 and all("--two_passes=1" in line for line in runs)


@pytest.mark.parametrize(("name", "steps"), [("dri", []), ("gcr", []), ("derpp", [35, 45])])
@pytest.mark.parametrize("protocol", ["paper", "mammoth"])
def test_the_decay_on_cifar100_reaches_only_the_methods_whose_code_has_it(name, steps, protocol):
    assert resolve(f"--model {name} --dataset seq-cifar100 --protocol {protocol}".split()).args.lr_steps == steps


def test_joint_is_sgd_on_one_task_and_is_scored_per_task(sarl):
    joint = sarl.train("--model joint --stop_after 5")
    single = sarl.train("--model sgd --n_tasks 1")
    torch.testing.assert_close(joint.checkpoint["model"], single.checkpoint["model"], rtol=0, atol=0)
    assert joint.result["class_il"][:2] == [[None], [None, None]] and len(joint.result["class_il"][-1]) == 5
    assert joint.result["metrics"]["class_il"] == pytest.approx(single.result["metrics"]["class_il"])
    assert joint.result["metrics"]["forgetting"] is None is single.result["metrics"]["forgetting"]


def test_sgd_forgets_the_digits_that_sarl_keeps(sarl):
    flags = "--dataset seq-digits --num_filters 8 --n_epochs 3 --batch_size 32"
    assert sarl.train(flags, "--model sgd").result["class_il"][1][0] < 20
    assert min(sarl.train(flags, "--model sarl --warmup_epochs 1").result["class_il"][1]) > 80
