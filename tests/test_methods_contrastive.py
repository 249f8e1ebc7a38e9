"""Co2L and OCM against slow, literal versions."""

import math

import pytest
import torch
import torch.nn.functional as F
from literal_steps import SMALL, assert_step, in_task, mean, stored_rows, supcon, twin_of, unit
from runs import begin_task

from models.utils.exemplars import balanced_sample

pytestmark = pytest.mark.usefixtures("float64")
CO2L = "--model co2l --start_epoch 1 --temp 0.4 --current_temp 0.3 --past_temp 0.02 --distill_power 0.7"
OCM = "--model ocm --batch_size 2 --minibatch_size 3 --similarity_scale 0.5 --debug_mode"


def co2l_terms(model, _, labels, raw):
    views, labels, count = model.views(torch.cat([raw, raw])), labels.tolist() * 2, 2 * len(raw)
    z = unit(model.projection(model.net.features(views)))
    anchors = [i for i in range(count) if labels[i] >= model.n_past_classes]
    terms = {"contrastive": 0.4 / 0.07 * sum(supcon(z, labels, i, 0.4) for i in anchors) / count}
    if model.current_task:
        assert 0 < len(anchors) < count
        old, rows = unit(model.old_projection(model.old_net.train().features(views))), []
        for i in range(count):
            others = [k for k in range(count) if k != i]
            rows.append(-(old[others] @ old[i] / 0.02).softmax(0) @ (z[others] @ z[i] / 0.3).softmax(0).log())
        terms["distillation"] = 0.7 * mean(rows)
    return terms


@pytest.mark.slow
@pytest.mark.parametrize("task", [0, 1])
def test_co2l_step(sarl, task):
    model = in_task(sarl, CO2L, task)
    assert (model.opt.defaults["momentum"], model.opt.defaults["weight_decay"]) == (0.9, 1e-4)
    assert_step(model, co2l_terms)


@pytest.mark.slow
def test_co2l_boundary(sarl):
    model = in_task(sarl, f"{CO2L} --linear_epochs 10 --linear_batch_size 16 --linear_lr 0.3", 1)
    data, twin = model.dataset.train_loader.dataset, twin_of(model)
    assert len(data) == len(model.dataset.training_rows(1)) + 12
    assert data.targets[-12:].bincount().tolist() == [6, 6]
    assert stored_rows(model.buffer, data) == list(range(len(data) - 12, len(data)))

    torch.manual_seed(1)
    head, velocities = torch.nn.Linear(16, 10), [0, 0]
    chances = torch.tensor([1 / int((data.targets == label).sum()) for label in data.targets])
    for lr in [0.3] * 6 + [0.06] * 2 + [0.012, 0.0024]:
        for rows in torch.multinomial(chances, len(data), True).split(16):
            features = twin.net.eval().features(twin.views(data.data[rows].permute(0, 3, 1, 2) / 255)).detach()
            gradients = torch.autograd.grad(F.cross_entropy(head(features), data.targets[rows]), head.parameters())
            velocities = [0.9 * v + g for v, g in zip(velocities, gradients, strict=True)]
            for parameter, velocity in zip(head.parameters(), velocities, strict=True):
                parameter.data -= lr * velocity
    twin.net.classifier = head
    torch.manual_seed(1)
    model.meta_end_task(model.dataset)

    for net in (model.net, model.old_net):
        torch.testing.assert_close(net.state_dict(), twin.net.state_dict())
    torch.testing.assert_close(model.old_projection.state_dict(), model.projection.state_dict())
    rows = stored_rows(model.buffer, data)
    assert len(set(rows)) == 12 and model.buffer.labels.bincount().tolist() == [3, 3, 3, 3]
    assert torch.equal(model.buffer.labels, data.targets[rows])


def test_a_balanced_sample_gives_spare_places_to_random_classes():
    torch.manual_seed(0)
    labels = torch.tensor([0] + [2] * 4 + [3] * 40)
    counts = {tuple(labels[balanced_sample(labels, 6)].bincount().tolist()) for _ in range(30)}
    assert counts == {(1, 0, 2, 3), (1, 0, 3, 2)}
    assert sorted(balanced_sample(labels, 99).tolist()) == list(range(45))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "epochs", "steps"), [(0, 500, 1), (1, 100, 1), (1, 100, 3)])
def test_co2l_schedule(sarl, task, epochs, steps):
    model = sarl.build(SMALL, "--model co2l --n_epochs 100 --lr 0.5")
    model.current_task, model.opt = task, model.get_optimizer()
    assert model.epochs_in_task(task) == epochs

    def cosine(epoch):
        return 0.0005 + (0.5 - 0.0005) * (1 + math.cos(math.pi * epoch / epochs)) / 2

    for elapsed in range(epochs * steps):
        model.set_learning_rate(elapsed, epochs * steps)
        epoch = elapsed / steps
        expected = 0.01 + (cosine(10) - 0.01) * epoch / 10 if epoch < 10 else cosine(epoch)
        assert model.opt.param_groups[0]["lr"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "lengths"),
    [
        ("--n_epochs 100", (500, 10, 100)),
        ("--n_epochs 50 --full_epochs 50", (500, 10, 100)),
        ("--n_epochs 1", (5, 0, 1)),
        ("--n_epochs 20 --start_epoch 7 --warmup_epochs 0", (7, 0, 20)),
        ("--protocol online", (1, 0, 1)),
    ],
)
def test_co2l_phases_scale_with_the_epochs(sarl, flags, lengths):
    args = sarl.build("--model co2l", flags).args
    assert (args.start_epoch, args.warmup_epochs, args.linear_epochs) == lengths


def test_co2l_says_what_has_no_effect(sarl):
    warnings = sarl.train("--model co2l --minibatch_size 5 --warmup_epochs 1 --dry_run").err
    assert "--minibatch_size is ignored" in warnings and "--warmup_epochs 1 never ends" in warnings


def ocm_set(model, raw, labels):
    images, classes = [], []
    for turns in range(4):
        for halves in ([], [slice(0, 8)], [slice(8, 16)], [slice(0, 8), slice(8, 16)]):
            for image, label in zip(raw.clone(), labels.tolist(), strict=True):
                for half in halves:
                    image[:, :, half] = image[:, :, half].rot90(2, (1, 2))
                images.append(image.rot90(turns, (1, 2)))
                classes.append((label, turns, str(halves)))
    images = torch.stack(images)
    return torch.cat([model.transform.normalize(images), model.views(images)]), classes * 2


def ocm_loss(scores, classes):
    """L(S): the mean over i, and over the j of i's pseudo-class, of −log softmax(S_i)_j."""
    members = [[j for j, other in enumerate(classes) if other == own] for own in classes]
    return mean(-row.softmax(0)[js].log().mean() for row, js in zip(scores, members, strict=True))


def ocm_new_loss(scores, classes):
    """L_new. The softmax leaves out i; the sum over the n − 1 others of i's pseudo-class is divided by n."""
    count, rows = len(scores), []
    for i, row in enumerate(scores):
        surprise = -(row.exp() / row[torch.arange(count) != i].exp().sum()).log()
        others = [j for j in range(count) if j != i and classes[j] == classes[i]]
        rows.append(2 * surprise[others].sum() / classes.count(classes[i]) + surprise[(i + count // 2) % count])
    return mean(rows)


def ocm_terms(model, _, labels, raw):
    net, later = model.net, model.current_task > 0
    inputs, classes = ocm_set(model, raw, labels)
    count = len(inputs)
    if later:
        raw, labels = model.buffer.get_data(3)
        old_inputs, old_classes = ocm_set(model, raw, labels)
        inputs = torch.cat([inputs, old_inputs])
    features, outputs = net.features(inputs), net(model.views(raw))
    start = int(torch.randint(136 - 128 + 1, (1,)))
    z, h = unit(model.projection(features)), unit(features)[:, start : start + 128]
    scores = (0.5 if later else 1) * (z @ z.T + z @ h.T) / 0.07
    terms = {"new": ocm_new_loss(scores[:count, :count], classes)}
    terms["replay" if later else "stream"] = F.cross_entropy(outputs, labels)
    if later:
        old_z = unit(model.old_projection(model.old_net.eval().features(old_inputs[:48])))
        terms["buffer"] = ocm_loss(scores[count:, count:], old_classes)
        terms["past"] = ocm_loss(z[count : count + 48] @ old_z.T / 0.07, old_classes[:48])
        terms["past_logits"] = (outputs - model.old_net(model.views(raw)))[:, :2].square().mean()
    return terms


@pytest.mark.slow
def test_ocm_steps_and_boundary(sarl):
    model = in_task(sarl, f"{OCM} --num_filters 17", 0)
    group = model.opt.param_groups[0]
    assert (type(model.opt), group["betas"], group["weight_decay"]) == (torch.optim.Adam, (0.9, 0.99), 1e-4)
    batch = next(iter(model.dataset.train_loader))
    assert_step(model, ocm_terms, batch)
    torch.testing.assert_close(model.buffer.get_all_data(), (batch[2], batch[1]))

    model.buffer.add_data(*model.dataset.train_loader.dataset.batch(torch.arange(4))[:0:-1])
    model.meta_end_task(model.dataset)
    torch.testing.assert_close(model.old_net.state_dict(), model.net.state_dict())
    torch.testing.assert_close(model.old_projection.state_dict(), model.projection.state_dict())
    begin_task(model)
    assert_step(model, ocm_terms)


def test_ocm_keeps_adams_moments_across_tasks_and_restarts_the_schedule(sarl):
    model = in_task(sarl, f"{OCM} --lr_steps 1", 0)
    model.set_learning_rate(1, 2)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    moment = model.opt.state[model.projection.weight]["exp_avg"].clone()
    model.meta_end_task(model.dataset)
    begin_task(model)
    assert moment.any() and torch.equal(model.opt.state[model.projection.weight]["exp_avg"], moment)
    assert model.opt.param_groups[0]["lr"] == 1e-3


@pytest.mark.slow
def test_ocm_replays_seven_images_for_each_seen_class(sarl):
    model = in_task(sarl, "--model ocm --batch_size 1 --buffer_size 40", 0)
    model.buffer.add_data(torch.zeros(40, 3, 16, 16), torch.zeros(40, dtype=torch.long))
    model.meta_end_task(model.dataset)
    begin_task(model)
    sizes = []
    model.old_net.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    assert model.meta_observe(*next(iter(model.dataset.train_loader))).isfinite()
    assert sizes == [16 * 28, 28]
