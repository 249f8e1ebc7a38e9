"""SARL+ against SARL and literal formulas, and its rival ER + MKD against a literal version of its algorithm."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import register_small_net
from literal_steps import assert_same_net, twin_of
from runs import begin_task, train_task

from models.sarl_plus import rotated_at_random

pytestmark = pytest.mark.usefixtures("float64")
SMALL = "--backbone small --batch_size 4 --minibatch_size 4 --buffer_size 12"
PLAIN = "--optimizer sgd --lr 0.03 --average_weights 0 --readout linear --logit_adjustment 0 --augment 1"
SARL = "--alpha 0.3 --beta 1 --op_weight 0.5 --sm_weight 0.1 --n_epochs 2 --warmup_epochs 0"


@pytest.fixture(autouse=True)
def small_net(monkeypatch):
    register_small_net(monkeypatch)


def kl(target, logits):
    p, q = (target / 4).softmax(1), (logits / 4).softmax(1)
    return 16 * (p * (p / q).log()).sum(1).mean()


def test_without_its_additions_sarl_plus_is_sarl(sarl):
    nets = []
    for flags in ("--model sarl", "--model sarl_plus --one_batch 0 --kd_weight 0 --later_lr 1"):
        model = sarl.build(SMALL, PLAIN, SARL, flags)
        train_task(model)
        model.find_similar = lambda *_, similar=model.similar: similar[2:4, 0].fill_(True)
        train_task(model)
        assert all(model.loss_terms[name] > 0 for name in ("replay_logits", "prototype", "teacher", "semantic"))
        nets.append(model.net)
    assert_same_net(*nets)


def test_a_one_pass_step_matches_its_formula(sarl):
    flags = "--model sarl_plus --protocol online --average_weights 0.9 --one_batch 1 --kd_weight 2 --later_lr 0.5"
    model = sarl.build(SMALL, PLAIN, flags, "--augment 0 --alpha 0 --beta 0 --op_weight 1")
    train_task(model)
    images, labels, _ = model.buffer.get_all_data(model.transform)
    features = F.normalize(copy.deepcopy(model.net).eval()(images, "features"))
    torch.testing.assert_close(model.prototypes[1], features[labels == 1].mean(0))

    begin_task(model)
    model.set_learning_rate(0, 1)
    assert model.opt.param_groups[0]["lr"] == 0.015
    (inputs, labels, raw), twin = next(iter(model.dataset.train_loader)), twin_of(model)
    torch.manual_seed(0)
    old_inputs, old_labels, _ = twin.buffer.get_data(4, twin.transform)
    outputs = twin.net(torch.cat([old_inputs, inputs]))
    torch.manual_seed(0)
    model.meta_observe(inputs, labels, raw)
    terms = model.loss_terms
    torch.testing.assert_close(
        terms["stream_and_replay"], 2 * F.cross_entropy(outputs, torch.cat([old_labels, labels]))
    )
    torch.testing.assert_close(terms["distillation"], 2 * kl(twin.averaged_net().train()(old_inputs), outputs[:4]))


def test_a_step_learns_from_every_view_of_the_stream_and_offers_each_image_once(sarl):
    flags = "--model sarl_plus --protocol online --stream_views 3 --beta 2 --teacher logits"
    model = sarl.build(SMALL, PLAIN, flags)
    train_task(model)
    begin_task(model)
    (inputs, labels, raw, stored), twin = next(iter(model.dataset.train_loader)), twin_of(model)
    torch.manual_seed(0)
    further = twin.transform(torch.cat([raw, raw]))
    old_inputs, old_labels, _ = twin.buffer.get_data(4, twin.transform)
    outputs = twin.net(torch.cat([old_inputs, inputs, further]))
    torch.manual_seed(0)
    model.meta_observe(inputs, labels, raw, logits=stored)
    terms, all_labels = model.loss_terms, torch.cat([old_labels, labels, labels, labels])
    torch.testing.assert_close(terms["stream_and_replay"], 2 * F.cross_entropy(outputs, all_labels))
    torch.testing.assert_close(terms["teacher"], 2 * F.mse_loss(outputs[4:], torch.cat([stored] * 3)))
    assert model.buffer.num_seen_examples == twin.buffer.num_seen_examples + 4


def test_a_rotated_copy_of_each_image_is_a_class_of_its_own_in_one_adjusted_softmax(sarl):
    model = sarl.build(SMALL, PLAIN, "--model sarl_plus --protocol online --rotations 1 --logit_adjustment 1")
    train_task(model)
    begin_task(model)
    (inputs, labels, raw), twin = next(iter(model.dataset.train_loader)), twin_of(model)
    classes = model.num_classes
    torch.manual_seed(0)
    old_inputs, old_labels, _ = twin.buffer.get_data(4, twin.transform)
    images, targets, turns = torch.cat([old_inputs, inputs]), torch.cat([old_labels, labels]), torch.randint(1, 4, (8,))
    copies = torch.stack([image.rot90(int(turn), (1, 2)) for image, turn in zip(images, turns, strict=True)])
    outputs, features = twin.net(torch.cat([images, copies]), "both")
    prior = 0.8 * twin.loss.prior + 0.2 * targets.bincount(minlength=classes) / 8
    joint = torch.cat([outputs, *(head(features) for head in twin.rotation_heads)], 1) + (prior + 1e-4).log().repeat(4)
    expected = 2 * F.cross_entropy(joint[:8], targets) + 2 * F.cross_entropy(joint[8:], targets + classes * turns)
    expected.backward()
    torch.manual_seed(0)
    model.meta_observe(inputs, labels, raw)
    assert len(set(turns.tolist())) == 3
    torch.testing.assert_close(model.loss_terms["stream_and_replay"], expected)
    for after, before in zip(model.rotation_heads.parameters(), twin.rotation_heads.parameters(), strict=True):
        torch.testing.assert_close(after, before - 0.03 * before.grad)


def test_an_image_that_is_not_square_is_turned_upside_down():
    images = torch.rand(5, 3, 4, 6)
    copies, turns = rotated_at_random(images)
    assert copies.equal(images.flip(2, 3)) and turns.tolist() == [1] * 5


def test_a_buffer_without_the_new_classes_leaves_them_without_prototypes(sarl):
    model = sarl.build("--model sarl_plus --protocol online --buffer_size 4")
    train_task(model)
    old = model.old.clone()
    begin_task(model)
    model.meta_end_task(model.dataset)
    assert old.any() and model.old.equal(old)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--kd_weight 1 --average_weights 0", "give --average_weights"),
        ("--rotations 1 --one_batch 0 --readout lda", "needs --one_batch 1"),
        ("--rotations 1 --one_batch 1 --readout balanced", "rotated images that the net has not learned"),
    ],
)
def test_flags_that_do_not_fit_together_are_refused(sarl, flags, reason):
    assert reason in sarl.refused("--model sarl_plus", flags)


def test_evaluate_refuses_the_readout_that_training_would(sarl):
    run = sarl.train(SMALL, "--model sarl_plus --protocol online --rotations 1")
    assert sarl("evaluate", run.folder, "--readout lda").status == 0
    outcome = sarl("evaluate", run.folder, "--readout balanced")
    assert outcome.status == 2 and "cannot take --readout balanced" in outcome.err and "--rotations" in outcome.err


@pytest.mark.slow
def test_er_mkd_matches_its_algorithm_across_a_task_boundary(sarl):
    model = sarl.build(SMALL, "--model er_mkd")
    student, teacher, buffer = copy.deepcopy(model.net), copy.deepcopy(model.net), copy.deepcopy(model.buffer)
    adam = torch.optim.Adam(student.parameters(), 5e-4)
    for weight in teacher.parameters():
        weight.data *= 0.01 / 0.99
    for _ in range(2):
        begin_task(model)
        for seed, (inputs, labels, raw) in enumerate(model.dataset.train_loader):
            torch.manual_seed(seed)
            model.meta_observe(inputs, labels, raw)
            torch.manual_seed(seed)
            if len(buffer):
                old_images, old_labels = buffer.get_data(4)
                images = torch.cat([old_images, raw])
                views = model.views(images)
                outputs, plain, target = student(views), student(model.views.normalize(images)), teacher(views).detach()
                loss = F.cross_entropy(outputs, torch.cat([old_labels, labels]))
                adam.zero_grad()
                (loss + 5.5 / 2 * (kl(target, outputs) + kl(target, plain))).backward()
                adam.step()
                for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
                    slow.data = 0.99 * slow.data + 0.01 * fast.data
            buffer.add_data(raw, labels)
        model.meta_end_task(model.dataset)
    assert_same_net(model.net, student)
    for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
        fast.data = (slow.data + fast.data) / 2
    torch.testing.assert_close(model.eval()(inputs), student.eval()(inputs))
