"""SARL+ against SARL and literal formulas, and its rival ER + MKD against a literal version of its algorithm."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import register_small_net
from literal_steps import assert_same_net, twin_of
from runs import begin_task, train_task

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


def test_a_buffer_without_the_new_classes_leaves_them_without_prototypes(sarl):
    model = sarl.build("--model sarl_plus --protocol online --buffer_size 4")
    train_task(model)
    old = model.old.clone()
    begin_task(model)
    model.meta_end_task(model.dataset)
    assert old.any() and model.old.equal(old)


def test_distillation_needs_the_average(sarl):
    assert "give --average_weights" in sarl.refused("--model sarl_plus --kd_weight 1 --average_weights 0")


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
