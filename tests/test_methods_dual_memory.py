"""SCoMMER against a slow, literal version, and what CLS-ER's trace does not reach."""

import copy

import pytest
import torch
import torch.nn.functional as F
from literal_steps import SMALL, assert_same_net, flat, in_task, record, sgd_step
from runs import begin_task
from torch.testing import assert_close

from backbone.ResNet18_channel_kwta import ChannelWinners
from models.utils.moving_average import update_average
from utils.engine.evaluation import evaluate

pytestmark = pytest.mark.usefixtures("float64")
SHARES = (0.9, 0.8, 0.7, 0.6)
SCOMMER = (
    "--model scommer --kw 0.9 0.8 0.7 0.6 --num_filters 3 --lr 0.01 --reg_weight 0.4 --minibatch_size 5 --n_epochs 2 "
    "--ema_update_freq 1 --ema_alpha 0.7 --dropout_warmup 1 --dropout_alpha 4 --classwise_dropout_alpha 3"
)


def literal_winners(x, share):
    mask = torch.zeros_like(x)
    for row, image in zip(mask, x, strict=True):
        row[image.abs().sum((1, 2)).topk(int(share * len(image))).indices] = 1
    return (x * mask).relu()


def literal_pass(net, x, kept=None):
    """The logits, and the last stage's map."""
    x = net.bn1(net.conv1(x)).relu()
    for stage, share in zip((net.layer1, net.layer2, net.layer3, net.layer4), SHARES, strict=True):
        for block in stage:
            x = block.bn2(block.conv2(literal_winners(block.bn1(block.conv1(x)), share))) + block.shortcut(x)
        if stage is net.layer4 and kept is not None:
            x = x * kept[:, :, None, None]
        x = literal_winners(x, share)
    return net.classifier(x.mean((2, 3))), x


@pytest.mark.slow
def test_scommer_follows_its_algorithm(sarl):
    model = sarl.build(SMALL, SCOMMER)
    net, average = copy.deepcopy(model.net), copy.deepcopy(model.net)
    draws, masks = record(model.buffer, "get_data"), record(model, "kept_channels")
    counts, chances, weights, step = torch.zeros(10, 24), torch.zeros(10, 24), (torch.arange(24) < 15).double(), 0
    for task in range(2):
        begin_task(model)
        for epoch in range(2):
            x, y, raw = next(iter(model.dataset.train_loader))
            loss, expected, step = model.meta_observe(x, y, raw), 0, step + 1
            if step > 1:
                old_x, old_y = draws.pop()
                outputs, targets = literal_pass(net, old_x)[0], literal_pass(average, old_x)[0].detach()
                expected = F.cross_entropy(outputs, old_y) + 0.4 * (outputs - targets).square().mean()
            outputs, last_map = literal_pass(net, x, masks.pop())
            expected = expected + F.cross_entropy(outputs, y)
            sgd_step(expected, net.parameters(), 0.01)
            a = min(1 - 1 / (step + 1), 0.7)
            average.set_params(a * flat(average.parameters()) + (1 - a) * flat(net.parameters()))
            assert_close(loss, expected)
            assert_same_net(model.net, net)
            assert_same_net(model.ema_model, average)

            for label, channels in zip(y, last_map, strict=True):
                counts[label] += (channels > 0).flatten(1).any(1)
            if epoch == 1:
                for c in range(2 * task + 2):
                    chances[c] = 1 - (-3 * counts[c] / counts[c].max()).exp()
            model.meta_end_epoch(epoch, model.dataset)
            assert_close((model.semantic, model.heterogeneous), (chances, weights))
        model.meta_end_task(model.dataset)
        weights = (-4 * counts.sum(0) / counts.sum(0).max()).exp()
        assert_close((model.semantic, model.heterogeneous), (chances, weights))
        evaluate(model, model.dataset, task)
    assert_close(model.eval()(x), literal_pass(average.eval(), x)[0])


def test_scommer_draws_one_vector_for_known_classes_and_one_mask_for_the_others(sarl):
    model = sarl.build(SMALL, "--model scommer --kw 0.5 --num_filters 2")
    labels = torch.tensor([0, 0, 1, 2, 3])
    assert model.kept_channels(labels).tolist() == [[True] * 8 + [False] * 8] * 5

    model.semantic[0], model.semantic[1] = torch.linspace(0, 1, 16), torch.linspace(0, 0.5, 16)
    model.heterogeneous.copy_(torch.linspace(0, -5, 16).exp())
    kept = torch.stack([model.kept_channels(labels) for _ in range(2000)]).double()
    assert torch.equal(kept[:, 0], kept[:, 1]) and (kept[:, 2] <= kept[:, 1]).all()
    assert_close(kept[:, 1:3].mean(0), model.semantic[:2], atol=0.05, rtol=0)
    assert torch.equal(kept[:, 3], kept[:, 4]) and (kept[:, 3].sum(1) == 8).all()
    left, rows = model.heterogeneous.repeat(2000, 1), torch.arange(2000)
    for _ in range(8):
        left[rows, left.multinomial(1)[:, 0]] = 0
    assert_close(kept[:, 3].mean(0), (left == 0).double().mean(0), atol=0.06, rtol=0)


def test_scommer_has_semantic_dropout_after_a_task_that_ends_within_the_warm_up(sarl):
    flags = "--model scommer --dropout_warmup 30"
    assert "semantic dropout is never on" in sarl.train(flags, "--dry_run").err
    assert in_task(sarl, flags, 1).semantic.any(1).tolist() == [True] * 2 + [False] * 8


def test_channels_that_tie_all_win():
    x = torch.tensor([3.0, -4, 2, 2, 1]).view(1, 5, 1, 1)
    assert ChannelWinners(0.6, 5)(x).flatten().tolist() == [3, 0, 2, 2, 0]
    assert ChannelWinners(1, 5)(x).flatten().tolist() == [3, 0, 2, 2, 1]


def test_an_average_moves_with_its_probability_and_only_in_its_parameters():
    torch.manual_seed(0)
    average, net, moves = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1), []
    net.bias.data += 1
    net.running_mean += 1
    for _ in range(1000):
        average.bias.data.zero_()
        update_average(average, net, torch.tensor(3), 0.9, 0.3)
        moves.append(average.bias.item())
    assert set(moves) == {0, 0.25} and 250 < moves.count(0.25) < 350 and average.running_mean == 0


@pytest.mark.slow
def test_clser_flips_a_coin_for_each_average(sarl):
    model = in_task(sarl, "--model clser --stable_model_update_freq 0.5 --plastic_model_update_freq 0.5", 0)
    batch, outcomes = next(iter(model.dataset.train_loader)), set()
    biases = model.stable_model.classifier.bias, model.plastic_model.classifier.bias
    while len(outcomes) < 4 and model.step < 40:
        before = [bias.clone() for bias in biases]
        model.meta_observe(*batch)
        outcomes.add(tuple(map(torch.equal, before, biases)))
    assert len(outcomes) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "scored"),
    [("", "stable_model"), ("--scored_model plastic", "plastic_model"), ("--protocol online", "net")],
)
def test_clser_scores_the_net_that_it_names(sarl, flags, scored):
    model, x = sarl.build(SMALL, "--model clser", flags).eval(), torch.rand(2, 3, 16, 16)
    net = getattr(model, scored)
    net.bn1.bias.data += 1
    assert_close((model(x), model.features(x)), net(x, returnt="both"))
