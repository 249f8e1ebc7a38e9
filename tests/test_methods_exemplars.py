"""What the traces do not reach in iCaRL, BiC, LUCIR, X-DER, GDumb and MIR: random draws, unequal tasks, few slots."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from literal_steps import SMALL, assert_step, in_task, mean, record, stored_rows, supcon, twin_of, unit
from runs import begin_task, train_task

from datasets.utils.mapped import LazyImages
from models.gdumb import cutmix
from models.utils.exemplars import herd_to_mean

pytestmark = pytest.mark.usefixtures("float64")
UNEQUAL = "--backbone mnistmlp --n_tasks 3"  # 4, 3 and 3 classes
QUICK = {"bic": "--bic_epochs 2", "lucir": "--fitting_epochs 1"}


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        ("icarl", "--logit_adjustment"),
        ("icarl", "--readout ncm"),
        ("bic", "--average_weights 0.9"),
        ("xder", "--logit_adjustment"),
        ("gdumb", "--average_weights 0.9"),
        ("der", "--readout ncm"),
        ("er_obc", "--logit_adjustment"),
        ("si", "--optimizer muon"),
    ],
)
def test_a_switch_that_would_be_wrong_is_refused_by_name(sarl, name, switch):
    assert f"--model {name} cannot take {switch.split()[0]}" in sarl.refused("--dry_run --model", name, switch)


def test_herding_follows_its_formula():
    torch.manual_seed(0)
    features, picks = torch.randn(20, 5) + 1, []
    for k in range(1, 21):
        errors = {i: (features.mean(0) - (features[i] + features[picks].sum(0)) / k).norm() for i in range(20)}
        picks.append(min((i for i in errors if i not in picks), key=errors.get))
    assert herd_to_mean(features, 99).tolist() == picks


@pytest.mark.slow
@pytest.mark.parametrize("name", ["icarl", "lucir", "xder"])
def test_fewer_slots_than_classes_are_refused_before_training(sarl, name):
    line = sarl.refused(f"--model {name} --buffer_size 3")
    assert f"--model {name} " in line and "raise --buffer_size from 3 to 4" in line
    assert not list(sarl.tmp_path.rglob("checkpoint.pt"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bic", "gdumb", "mir"])
def test_one_slot_is_enough_for_the_others(sarl, name):
    model = in_task(sarl, f"--model {name} {UNEQUAL} --buffer_size 1 {QUICK.get(name, '')}", 2)
    assert model.meta_observe(*next(iter(model.dataset.train_loader))).isfinite() and len(model.buffer) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "counts"), [("icarl", [1] * 7), ("lucir", [1] * 7), ("xder", [1, 1, 1, 1, 3, 3, 3])])
def test_the_quota_of_a_class_follows_the_classes_so_far(sarl, name, counts):
    model = in_task(sarl, f"--model {name} {UNEQUAL} --buffer_size 13 {QUICK.get(name, '')}", 2)
    assert model.buffer.get_all_data()[1].bincount().tolist() == counts


def test_icarl_scores_by_distance_and_never_predicts_a_class_without_exemplars(sarl):
    model = in_task(sarl, f"--model icarl {UNEQUAL}", 1).eval()
    images, labels = model.buffer.get_all_data(model.transform.normalize)
    features = model.net.features(images)
    means = torch.stack([features[labels == label].mean(0) for label in range(4)])
    scores = model(images)
    torch.testing.assert_close(scores[:, :4], -(features[:, None] - means).square().sum(2))
    assert scores[:, 4:].max() < scores[:, :4].min()


@pytest.mark.parametrize("split", [0.4, 1])
def test_bic_holds_out_as_many_new_images_as_old_ones_but_not_the_whole_task(sarl, split):
    model = in_task(sarl, f"--model bic {UNEQUAL} --buffer_size 99 --valset_split {split}", 1)
    own, data, (images, labels) = (
        len(model.dataset.training_rows(1)),
        model.dataset.train_loader.dataset,
        model.held_out,
    )
    old, new = int((labels < 4).sum()), int((labels >= 4).sum())
    assert new == min(old, own - 1) > 0 and (old == len(model.buffer)) == (split == 1)
    assert len(data) == own + len(model.buffer) - len(labels)
    trained = data.data.permute(0, 3, 1, 2) / 255
    assert not any((trained == image).flatten(1).all(1).any() for image in images)


def test_bic_leaves_a_task_that_is_too_large_for_memory_on_disk(sarl, monkeypatch):
    flags = f"--model bic {UNEQUAL} --valset_split 0.5 --dataset seq-folder --n_tasks 2 --validation 0 --data_dir"
    flags += f" {sarl.base_path / 'pictures'}"
    loaded = in_task(sarl, flags, 1).dataset.train_loader.dataset
    monkeypatch.setattr("datasets.utils.mapped.MAX_LOADED_ON_CPU", 0)
    lazy = in_task(sarl, flags, 1).dataset.train_loader.dataset
    assert isinstance(lazy.data, LazyImages) and torch.equal(lazy.data[:], loaded.data)


@pytest.mark.parametrize("after", [0, 1])
def test_bic_corrects_the_newest_classes_in_scoring_and_on_request_in_the_teacher(sarl, after):
    model = in_task(sarl, f"--model bic {UNEQUAL} --valset_split 0.5 --bic_epochs 3 --distill_after_bic {after}", 1)
    model.meta_end_task(model.dataset)
    x, (a, b) = next(iter(model.dataset.train_loader))[0], model.task_report().values()
    plain = model.net(x)
    corrected = torch.cat([plain[:, :4], a * plain[:, 4:7] + b, plain[:, 7:]], 1)
    assert a != 1 and b != 0 and model.buffer.task_labels.tolist() == [0] * 6 + [1] * 6
    torch.testing.assert_close(model(x), corrected)
    begin_task(model)
    torch.testing.assert_close((model(x), model.old_net(x)), (plain, corrected if after else plain))


def lucir_terms(model, inputs, labels, _):
    head, features = model.net.classifier, model.net.features(inputs)
    cosines = unit(features) @ unit(torch.cat([head.weights[0].detach(), head.weights[1], head.weights[2].detach()])).T
    old = [(row, label) for row, label in zip(cosines, labels, strict=True) if label < 4]
    return {
        "stream_and_replay": F.cross_entropy(head.sigma * cosines, labels),
        "margin": 0.7 * mean((0.5 - row[y] + rival).relu() for row, y in old for rival in row[4:].sort().values[-2:]),
        "distillation": 5
        * math.sqrt(4 / 3)
        * (1 - (unit(features) * unit(model.old_net.features(inputs))).sum(1)).mean(),
    }


def test_lucir_step_with_unequal_tasks(sarl):
    model = in_task(sarl, f"--model lucir {UNEQUAL} --lamda_mr 0.7 --fitting_epochs 1 --batch_size 16", 1)
    model.meta_observe(*next(iter(model.dataset.train_loader)))  # so that the net differs from its frozen copy
    assert_step(model, lucir_terms)


def xder_terms(model, inputs, labels, raw):
    (slots1, x1, y1, z1), (slots2, x2, y2, _) = (model.buffer.get_data(8, model.transform, True) for _ in range(2))
    out, out1, out2 = model.net(inputs), model.net(x1), model.net(x2)
    torch.rand(8), torch.rand(8)  # the two revisions' draws
    old_raw, old_labels, _ = model.buffer.get_data(3)
    images, classes = torch.cat([old_raw, raw[:3]]), [*old_labels, *labels[:3]] * 2
    views = model.net(model.views(torch.cat([images, images])))
    fresh = [i for i in range(8) if slots2[i] not in slots1]
    assert 0 < len(fresh) < 8
    rows = [*zip(out, labels, strict=True), *zip(out1, y1, strict=True), *zip(out2[fresh], y2[fresh], strict=True)]
    future = [row[6:].max() + 0.7 - (row[:3] if y < 3 else row[3:6]).max() for row, y in rows]
    past = [p[:3].max().detach() + 0.7 - p[3:].max() for p in out[:, :6].softmax(1)]
    heads = [unit(views[:, 6:8]), unit(views[:, 8:])]
    return {
        "stream": F.cross_entropy(out[:, 3:6], labels - 3),
        "replay_logits": 0.3 * F.mse_loss(out1, z1),
        "replay": 0.8 * F.cross_entropy(out2[:, :3], y2),
        "past_constraint": 0.2 * mean(value for value in past if value > 0),
        "future_preparation": 0.05 * mean(supcon(z, classes, i, 5) for z in heads for i in range(12)),
        "future_constraint": 0.2 * mean(value for value in future if value > 0),
    }


def test_xder_step_with_unequal_tasks(sarl):
    assert_step(
        in_task(sarl, "--model xder --backbone mnistmlp --n_tasks 4 --eta 0.2 --simclr_batch_size 3", 1), xder_terms
    )


def test_xder_revises_a_slot_on_its_nth_replay_with_probability_one_in_n(sarl):
    model = in_task(sarl, f"--model xder {UNEQUAL}", 1)
    slots, logits, revised = torch.arange(12), model.buffer.logits, torch.zeros(4)
    logits[:, :4] = 2
    for _ in range(50):
        model.replays.zero_()
        for n in range(4):
            logits[:, 4:] = 0
            model.revise_at_random(slots, torch.arange(10.0).repeat(12, 1), slots > 1)
            changed = logits[:, 4:].any(1)
            revised[n] += changed.sum() / 500
            torch.testing.assert_close(
                logits[changed, 4:], (torch.arange(4.0, 10) * 0.85 * 2 / 9).expand(int(changed.sum()), 6)
            )
            assert not changed[:2].any()
    assert revised.tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], abs=0.07) and (logits[:, :4] == 2).all()


def test_cutmix_pastes_one_box_and_reports_its_share():
    torch.manual_seed(0)
    images, shares = torch.arange(6.0).view(6, 1, 1, 1).repeat(1, 3, 16, 20), []
    for _ in range(300):
        mixed, partners, share = cutmix(images, 1.0)
        box = (mixed != images).any(1).any(0)
        assert torch.equal(box, box.any(1)[:, None] & box.any(0)) and torch.equal(
            mixed, images[partners].where(box, images)
        )
        assert share == pytest.approx(box.double().mean()) or partners.tolist() == list(range(6))
        shares.append(share)
    # Before rounding, a side s keeps s − s²/4 after clipping, and s² is uniform: the mean area is 0.32.
    assert 0.24 < sum(shares) / 300 < 0.34


def test_gdumb_weights_the_two_labels_by_their_areas(sarl):
    def terms(model, inputs, labels, _):
        mixed, partners, share = cutmix(inputs, 2.0)
        assert 0 < share != 0.5 and (labels != labels[partners]).any()
        targets = F.one_hot(labels, 10).double()
        return {"replay": F.cross_entropy(model.net(mixed), targets.lerp(targets[partners], share))}

    assert_step(in_task(sarl, f"--model gdumb {UNEQUAL} --cutmix_alpha 2", 0), terms)


def test_gdumb_trains_a_fresh_net_on_the_buffer_and_is_offered_each_image_once(sarl):
    model = sarl.build(SMALL, f"--model gdumb {UNEQUAL} --n_epochs 2")
    initial = copy.deepcopy(model.net.state_dict())
    train_task(model)
    begin_task(model)
    torch.testing.assert_close(model.net.state_dict(), initial)
    assert model.buffer.num_seen_examples == sum(len(model.dataset.training_rows(task)) for task in (0, 1))
    assert stored_rows(model.buffer, model.dataset.train_loader.dataset) == list(range(12))
    assert len(model.dataset.train_loader.dataset) == 12


@pytest.mark.slow
def test_mir_replays_the_most_interfered_of_a_draw_from_earlier_tasks(sarl):
    model = in_task(sarl, "--model mir --subsample 5 --minibatch_size 2 --buffer_size 30 --lr 0.05", 1)
    x, y, raw = next(iter(model.dataset.train_loader))
    model.meta_observe(x, y, raw)  # the buffer now holds the current task too
    net, draws = twin_of(model).net, record(model.buffer, "get_data_by_index")
    model.meta_observe(x, y, raw)
    ((candidates, labels, tasks),) = draws
    assert tasks.tolist() == [0] * 5

    now, virtual = copy.deepcopy(net), copy.deepcopy(net)
    F.cross_entropy(virtual(x), y).backward()
    torch.optim.SGD(virtual.parameters(), 0.05).step()
    before, after = (F.cross_entropy(each(candidates), labels, reduction="none") for each in (now, virtual))
    top = (after - before).argsort()[-2:]
    (F.cross_entropy(net(x), y) + F.cross_entropy(net(candidates[top]), labels[top])).backward()
    torch.optim.SGD(net.parameters(), 0.05).step()
    torch.testing.assert_close(model.net.state_dict(), net.state_dict())
