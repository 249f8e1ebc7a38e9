"""GCR against a slow, literal version."""

import math

import pytest
import torch
import torch.nn.functional as F
from literal_steps import SMALL, assert_step, in_task, supcon, twin_of, unit

from models.utils.matching_pursuit import matching_pursuit, select_by_class

pytestmark = pytest.mark.usefixtures("float64")
GCR = "--model gcr --alpha 0.3 --beta 0.6 --gamma 0.2 --minibatch_size 6"


def literal_pursuit(vectors, budget):
    """{index: weight}, and how many earlier picks were dropped."""
    total, found, dropped = vectors.sum(0), {}, 0
    residual = total
    while len(found) < budget and (pick := int((vectors @ residual).argmax())) not in found:
        chosen = [*found, pick]
        while True:
            rows = vectors[chosen]
            v = (rows @ rows.T + (0.5 if found else 0) * torch.eye(len(rows))).inverse() @ rows @ total
            if v.min() >= 0:
                break
            if chosen.pop(int(v.argmin())) == pick:
                return found, dropped
            dropped += 1
        found, residual = dict(zip(chosen, v.tolist(), strict=True)), total - rows.T @ v
    return found, dropped


def test_matching_pursuit():
    torch.manual_seed(0)
    drops = 0
    for budget in range(1, 60):
        vectors = (torch.randn(30, 6) + 0.5) * 10 * torch.rand(30, 1)
        expected, dropped = literal_pursuit(vectors, budget)
        chosen, weights = matching_pursuit(vectors @ vectors.T, budget)
        assert dict(zip(chosen, weights.tolist(), strict=True)) == pytest.approx(expected)
        drops += dropped
    assert drops > 0


@pytest.mark.parametrize("scale", [0, 1e-8, 1, 1e4])
@pytest.mark.parametrize("budget", [0, 1, 4, 50])
def test_a_selection_has_the_budgets_size_and_positive_weights(scale, budget):
    vectors, labels = scale * torch.tensor([[1.0, 0], [1, 0], [-1, 0], [0, 0]]).repeat(3, 1), torch.arange(12) // 5
    rows, weights = select_by_class(lambda rows: vectors[rows] @ vectors[rows].T, labels, budget)
    assert len(set(rows.tolist())) == len(weights) == min(budget, 12)
    assert (weights > 0).all() and weights.isfinite().all()


def test_each_class_fills_its_own_quota_when_its_pursuit_ends_early():
    torch.manual_seed(0)
    vectors, labels = torch.cat([torch.ones(10, 20), torch.eye(20)]), torch.tensor([0] * 10 + [1] * 20)
    for _ in range(10):
        rows, weights = select_by_class(lambda rows: vectors[rows] @ vectors[rows].T, labels, 12)
        assert labels[rows].bincount().tolist() == [4, 8]
        assert sorted(weights[labels[rows] == 0].tolist()) == [1, 1, 1, 10]  # one vector stands for its ten copies


def test_a_pool_that_fits_the_budget_is_kept_as_it_is(sarl):
    model = in_task(sarl, f"{GCR} --buffer_size 8", 0)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    pool = model.pool.get_all_data()
    model.meta_end_task(model.dataset)
    torch.testing.assert_close(model.buffer.get_all_data(), pool)


def gcr_terms(model, inputs, labels, _):
    def draw():
        n, t = model.pool.num_seen_examples, model.current_task
        h = min(n, math.ceil(12 / (t + 1)))
        r = min(h, math.floor(6 * n / (n + model.past_offers)))
        assert 0 < r < 6 or t == 0
        parts = [model.pool.get_data_by_index(torch.randperm(h)[:r]), *([model.buffer.get_data(6 - r)] if t else [])]
        x, y, z, _, w = (torch.cat(field) for field in zip(*parts, strict=True))
        return x, y, z, w / w.sum()

    (x1, _, z1, w1), (x2, y2, _, w2), (x3, y3, _, w3) = draw(), draw(), draw()
    batches = inputs, model.transform(x1), model.transform(x2), model.views(torch.cat([x3, x3]))
    outputs, first, second, third = (model.net(batch) for batch in batches)
    return {
        "stream": F.cross_entropy(outputs, labels),
        "replay_logits": 0.3 * sum(w * F.mse_loss(out, z) for w, out, z in zip(w1, first, z1, strict=True)),
        "replay": 0.6 * sum(w * F.cross_entropy(out, y) for w, out, y in zip(w2, second, y2, strict=True)),
        "contrastive": 0.2 * sum(w * supcon(unit(third), [*y3, *y3], i, 0.07) for i, w in enumerate([*w3, *w3])),
    }


@pytest.mark.slow
@pytest.mark.parametrize("task", [0, 1])
def test_step(sarl, task):
    model = in_task(sarl, GCR, task)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    assert (model.pool.num_seen_examples, model.past_offers) == (8, 8 * task)
    assert_step(model, gcr_terms)


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 2])
def test_with_several_epochs_only_correct_samples_are_offered(sarl, epochs):
    model = in_task(sarl, f"{GCR} --n_epochs {epochs}", 0)
    inputs, _, raw = next(iter(model.dataset.train_loader))
    outputs = twin_of(model).net(inputs).detach()
    labels = (outputs.argmax(1) + torch.arange(8) % 2) % 10
    model.meta_observe(inputs, labels, raw)
    expected = raw, labels, outputs, torch.zeros_like(labels), torch.ones(8)
    torch.testing.assert_close(model.pool.get_all_data(), [field[::epochs] for field in expected])


def literal_selection(model, budget, x, y, z, _, w):
    """{row: weight} before a gap is filled, from each sample's own gradient."""
    head, found = list(model.net.eval().classifier.parameters()), {}
    for label in y.unique():
        rows, gradients = (y == label).nonzero().flatten().tolist(), []
        for i in rows:
            out = model.net(model.transform(x[i : i + 1]))[0]
            loss = w[i] * (0.3 * F.mse_loss(out, z[i]) + 0.6 * F.cross_entropy(out, y[i]))
            gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, head)]))
        weights, _ = literal_pursuit(torch.stack(gradients), max(1, round(budget * len(rows) / len(y))))
        found |= {rows[i]: weight for i, weight in weights.items()}
    return found


def test_boundary(sarl):
    model = in_task(sarl, f"{GCR} --augment 0 --buffer_size 9 --reservoir_size 11 --drop_last 0", 1)
    for batch in model.dataset.train_loader:
        model.meta_observe(*batch)
    twin = twin_of(model)
    model.meta_end_task(model.dataset)

    torch.testing.assert_close(model.net.state_dict(), twin.net.state_dict())
    assert model.pool.is_empty() and model.past_offers == sum(len(model.dataset.training_rows(t)) for t in (0, 1))
    assert model.buffer.task_labels.tolist() == [0] * 4 + [1] * 5
    for source, slots in ((twin.buffer, torch.arange(4)), (twin.pool, torch.arange(4, 9))):
        before, after = source.get_all_data(), model.buffer.get_data_by_index(slots)
        rows = [int((before[2] == logits).all(1).nonzero()) for logits in after[2]]
        found = literal_selection(twin, len(slots), *before)
        assert len(set(rows)) == len(rows) and len(found.keys() & rows) == min(len(found), len(rows)) > 1
        torch.testing.assert_close(after[:4], [field[rows] for field in before[:4]])
        assert after[4].tolist() == pytest.approx([found.get(row, 1) for row in rows])


def test_a_task_without_a_correct_sample_leaves_nothing_and_training_goes_on(sarl):
    model = in_task(sarl, f"{GCR} --n_epochs 2", 0)
    model.net.classifier.bias.data[9] = 100
    for _ in range(2):
        assert model.meta_observe(*next(iter(model.dataset.train_loader))).isfinite()
        model.meta_end_task(model.dataset)
        assert model.buffer.is_empty()


@pytest.mark.slow
def test_without_gradients_the_coreset_is_random(sarl):
    outcome = sarl.train(SMALL, "--model gcr --alpha 0 --beta 0 --buffer_size 2 --stop_after 4 --validation 95")
    assert outcome.result["status"] == "finished" and outcome.result["cost"]["passes_per_step"] == 4
