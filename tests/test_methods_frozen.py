"""The methods on frozen features, against their formulas in numpy."""

import numpy as np
import pytest
import torch
from runs import begin_task
from torch import nn

from backbone.adapter import Adapted
from models import ranpac

pytestmark = pytest.mark.usefixtures("float64")
D = 16  # the features of the tiny ResNet


def learned(sarl, flags, tasks):
    """A method after these tasks, each of (features, labels); its backbone passes features through."""
    model = sarl.build("--stop_after 3 --model", flags)
    model.net = Adapted(nn.Flatten(), model.net.classifier, channels=1)
    for features, labels in tasks:
        begin_task(model)
        for rows in torch.arange(len(labels)).split(7):
            inputs = torch.tensor(features)[rows, None, None]
            model.meta_observe(inputs, torch.tensor(labels)[rows], inputs)
        model.meta_end_task(model.dataset)
    return model


def draw(*tasks):
    """Features of classes that differ in mean and covariance; each task gives the size of each of its classes."""
    rng, drawn = np.random.default_rng(0), []
    means, mixing = rng.normal(1, 1, (10, D)), rng.normal(size=(10, D, D)) / 3
    for sizes in tasks:
        labels = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
        drawn.append(
            (means[labels] + np.einsum("nd,nde->ne", rng.normal(size=(len(labels), D)), mixing[labels]), labels)
        )
    return drawn, *map(np.concatenate, zip(*drawn, strict=True))


QUERIES = np.random.default_rng(1).normal(1, 1, (5, D))
RECURRING = {0: 9, 1: 4}, {1: 6, 2: 12, 3: 1}


def assert_scores(model, expected):
    """Of the four seen classes; the others can never win."""
    scores = model(torch.tensor(QUERIES)[:, None, None]).numpy()
    np.testing.assert_allclose(scores[:, :4], expected, rtol=1e-6, atol=1e-8)
    assert (scores[:, 4:] == -np.inf).all()


def unit(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def test_simplecil(sarl):
    tasks, features, labels = draw(*RECURRING)
    expected = [[unit(q) @ unit(features[labels == c].mean(0)) for c in range(4)] for q in QUERIES]
    assert_scores(learned(sarl, "simplecil", tasks), expected)


@pytest.mark.parametrize("shrinkage", [1e-4, 0.3])
def test_slda(sarl, shrinkage):
    tasks, features, labels = draw(*RECURRING)
    means = [features[labels == c].mean(0) for c in range(4)]
    sigma = sum(np.outer(f - means[y], f - means[y]) for f, y in zip(features, labels, strict=True)) / len(labels)
    precision = np.linalg.pinv((1 - shrinkage) * sigma + shrinkage * np.eye(D))
    expected = [[q @ precision @ mean - mean @ precision @ mean / 2 for mean in means] for q in QUERIES]
    assert_scores(learned(sarl, f"slda --shrinkage {shrinkage}", tasks), expected)


@pytest.mark.parametrize(("gamma1", "gamma2"), [(1, 0), (2, 1)])
def test_fecam(sarl, gamma1, gamma2):
    tasks, features, labels = draw({0: 9, 1: 30}, {2: 2, 3: 1})

    def distance(q, z):
        correlation = np.eye(D)
        if len(z) > 1:
            sigma = np.cov(z.T)
            v1, v2 = np.trace(sigma) / D, (sigma.sum() - np.trace(sigma)) / (D * D - D)
            shrunk = sigma + gamma1 * v1 * np.eye(D) + gamma2 * v2 * (1 - np.eye(D))
            correlation = shrunk / np.sqrt(np.outer(np.diag(shrunk), np.diag(shrunk)))
        return (unit(q) - z.mean(0)) @ np.linalg.inv(correlation) @ (unit(q) - z.mean(0))

    expected = [[-distance(q, unit(features[labels == c])) for c in range(4)] for q in QUERIES]
    assert_scores(learned(sarl, f"fecam --gamma1 {gamma1} --gamma2 {gamma2}", tasks), expected)


def ridge_regression(h, y, ridge):
    return np.linalg.solve(h.T @ h + ridge * np.eye(h.shape[1]), h.T @ y)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 10, 50, 200])  # the Gram matrix is made in the first task, the second, or never
def test_ranpac(sarl, monkeypatch, size):
    monkeypatch.setattr(torch, "randperm", lambda count: torch.arange(count).flip(0))
    tasks, features, labels = draw({0: 20, 1: 15}, {1: 10, 2: 12}, {0: 9, 2: 9, 3: 14})
    model = learned(sarl, f"ranpac --rp_size {size}", tasks)

    def project(features):
        return np.maximum(features @ model.projection.numpy(), 0) if size else features

    h, y = project(tasks[-1][0])[::-1], np.eye(10)[tasks[-1][1]][::-1]
    errors = [((h[25:] @ ridge_regression(h[:25], y[:25], 10.0**p) - y[25:]) ** 2).mean() for p in range(-8, 9)]
    ridge = 10.0 ** (np.argmin(errors) - 8)
    assert model.task_report() == {"ridge": ridge} and 1e-8 < ridge < 1e8 and (model.gram is None) == (size == 200)
    assert_scores(model, project(QUERIES) @ ridge_regression(project(features), np.eye(10)[labels], ridge)[:, :4])


def test_ranpac_solves_a_singular_system_at_the_least_ridge():
    h = 1e5 * torch.randn(3, 40, generator=torch.Generator().manual_seed(0)).repeat(4, 1)
    weights = ranpac.solve(h.T @ h, 1e-8, h.T @ torch.eye(3).repeat(4, 1))
    torch.testing.assert_close(h[:3] @ weights, torch.eye(3))


def test_settings_that_do_not_apply_are_named(sarl):
    assert "needs --freeze all" in sarl.refused("--model slda --freeze layer2")
    warnings = sarl.attempt("--model slda --n_epochs 3 --dry_run").err
    assert "--n_epochs is ignored" in warnings and "which is random" in warnings
