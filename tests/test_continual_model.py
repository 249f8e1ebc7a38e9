"""What the base class does for any method: finding the scored net, and training parameters that a hook adds."""

import copy

import pytest
import torch
from runs import begin_task, train_task
from torch import nn

from models.sgd import Sgd
from models.utils.class_statistics import ClassStatistics


def build(sarl, **methods):
    """The method sgd, with these methods added."""
    model = sarl.build("--model sgd")
    model.__class__ = type("Own", (Sgd,), methods)
    return model


def with_second_net(sarl, **methods):
    model = build(sarl, **methods)
    model.second = copy.deepcopy(model.net)
    nn.init.normal_(model.second.conv1.weight)
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    "methods",
    [
        {"scored_net": lambda self: self.second},
        {"forward": lambda self, x: self.second(x)},
        {"forward": lambda self, x: self.second.classifier(self.second.forward(x, "features"))},
    ],
)
def test_scores_and_features_follow_the_scored_net(sarl, methods):
    model, x = with_second_net(sarl, **methods), torch.rand(3, 3, 32, 32)
    assert torch.equal(model.features(x), model.second(x, returnt="features"))
    assert torch.equal(model(x), model.second(x)) and model.scored_net() is model.second


def test_a_forward_that_builds_on_features_keeps_the_trained_net(sarl):
    model = with_second_net(sarl, forward=lambda self, x: self.features(x)[:, :10])
    assert model.scored_net() is model.net and model(torch.rand(3, 3, 32, 32)).shape == (3, 10)


def test_an_ensemble_is_told_which_net_stands_for_it(sarl, capsys):
    model = with_second_net(sarl, forward=lambda self, x: self.net(x) + self.second(x))
    assert model.scored_net() is model.net and "runs 2 backbones" in capsys.readouterr().err


def test_features_within_a_step_are_those_of_the_net_that_trains(sarl):
    model = with_second_net(sarl, forward=lambda self, x: self.second(x), observe=lambda self, x, *_: self.features(x))
    x = torch.rand(3, 3, 32, 32)
    assert torch.equal(model.meta_observe(x, None, x), model.net(x, returnt="features"))


def new_head(self, *_):
    self.net.classifier = nn.Linear(16, 10)
    self.start = self.net.classifier.weight.detach().clone()


@pytest.mark.parametrize("hook", ["begin_task", "begin_epoch"])
def test_a_new_head_trains(sarl, hook):
    model = build(sarl, **{hook: new_head})
    train_task(model)
    assert not torch.equal(model.net.classifier.weight, model.start)


@pytest.mark.parametrize(("name", "bias_trains"), [("opt", False), ("head_opt", True)])
def test_a_hooks_own_optimiser_is_respected(sarl, name, bias_trains):
    def hook(self, _):
        new_head(self)
        self.opt.param_groups[0]["lr"] = 0.5
        setattr(self, name, torch.optim.SGD([self.net.classifier.weight], 0.5))

    model = build(sarl, begin_task=hook)
    begin_task(model)
    (group,) = model.opt.param_groups
    head, trained = model.net.classifier, set(group["params"])
    assert group["lr"] == 0.5 and (head.weight in trained, head.bias in trained) == (not bias_trains, bias_trains)


def test_class_statistics_of_any_batches_are_those_of_all_features():
    torch.manual_seed(0)
    for size in (1, 7, 60):
        features, labels = 1000 + torch.randn(60, 5, dtype=torch.float64), torch.randint(3, (60,))
        statistics = ClassStatistics(4, 5)
        for rows in torch.randperm(60).split(size):
            statistics.add(features[rows], labels[rows])
        means = [features[labels == c].mean(0) for c in range(3)]
        covariance = sum(torch.outer(f - means[c], f - means[c]) for f, c in zip(features, labels, strict=True)) / 60
        assert statistics.counts.tolist() == labels.bincount(minlength=4).tolist()
        torch.testing.assert_close(statistics.means, torch.stack([*means, 0 * means[0]]))
        torch.testing.assert_close(statistics.covariance(), covariance)
        weight, bias = statistics.discriminant(covariance)
        torch.testing.assert_close(weight[1], covariance.inverse() @ means[1])
        torch.testing.assert_close(bias[1], -means[1] @ covariance.inverse() @ means[1] / 2)
