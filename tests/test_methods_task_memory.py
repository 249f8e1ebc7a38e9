"""What the traces of GEM, A-GEM and FDR do not reach: hard projections, small buffers and the online variants."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from literal_steps import SMALL, in_task, record, stored_rows, twin_of
from runs import train_task
from torch.testing import assert_close

from models import gem
from models.agem import without_conflict

pytestmark = pytest.mark.usefixtures("float64")


def exhaustive_projection(G, g, margin):
    """Tries every choice of the entries of v that stay at the margin."""
    P, candidates = G @ G.T + 1e-3 * torch.eye(len(G)), []
    for free in map(torch.tensor, itertools.product([False, True], repeat=len(G))):
        v = torch.full((len(G),), margin)
        v[free] = torch.linalg.solve(P[free][:, free], -(G @ g)[free] - P[free][:, ~free] @ v[~free])
        if (v >= margin).all():
            candidates.append(v)
    return g + G.T @ min(candidates, key=lambda v: v @ P @ v / 2 + (G @ g) @ v)


def test_the_projection_is_the_best_of_all_candidates(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(gem, "COLUMNS_AT_ONCE", 4)
    for tasks, margin, scale in itertools.product((1, 2, 4), (0.0, 0.5), (0.01, 1, 100)):
        gradients = scale * torch.randn(tasks + 1, 6) * torch.rand(tasks + 1, 1)
        step, fell_back = gem.project(gradients, margin)
        assert_close(step, exhaustive_projection(gradients[:-1], gradients[-1], margin))
        assert not fell_back


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_zero_repeated_opposite_and_badly_scaled_gradients_give_a_finite_step(dtype):
    torch.manual_seed(0)
    (a, b, c), fallbacks = torch.randn(3, 50, dtype=dtype), 0
    for first, second, own in itertools.product((1e-8, 1, 1e8), repeat=3):
        for rows in ([0 * a, a], [a, a], [a, -a], [a, b], [a, b, a + b], [a, -a, a, -a, b]):
            G = torch.stack([first * rows[0], *(second * row for row in rows[1:])])
            for g in (own * (c - 3 * a), -own * a, 0 * a):
                step, fell_back = gem.project(torch.cat([G, g[None]]), 0.5)
                assert step.isfinite().all() and step.dtype == dtype
                if min(first, second) == 1e8:  # the ridge is negligible, so no old task's loss may rise
                    assert (G @ step >= -1e-5 * G.norm(dim=1) * (g.norm() + G.norm())).all()
                fallbacks += fell_back
    assert fallbacks > 0


@pytest.mark.slow
def test_gem_counts_its_fallbacks_in_the_result(sarl, monkeypatch):
    solve, calls = gem.quadprog.solve_qp, itertools.count()

    def singular_at_first(*problem):
        if next(calls) == 0:
            raise ValueError("matrix G is not positive definite")
        return solve(*problem)

    monkeypatch.setattr(gem.quadprog, "solve_qp", singular_at_first)
    first, second = sarl.train("--model gem --n_epochs 3").result["method"]
    assert first == {"projections": 0, "fallbacks": 0}
    assert second == {"projections": next(calls) - 1, "fallbacks": 1}


def test_a_gradient_that_is_not_finite_never_reaches_the_solver():
    with pytest.raises(FloatingPointError):
        gem.project(torch.tensor([[-torch.inf, 1], [1, 1]]), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gem", "agem", "fdr"])
def test_with_fewer_slots_than_tasks_the_earliest_keep_one_each(sarl, method):
    flags = f"--model {method} --buffer_size 2"
    assert "tasks after task 2 are not remembered" in sarl.train(flags, "--dry_run").err
    model = in_task(sarl, flags, 3)
    assert (model.buffer.labels // 2 if method == "agem" else model.buffer.task_labels).tolist() == [0, 1]
    sizes = []
    model.net.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    assert model.meta_observe(*next(iter(model.dataset.train_loader))).isfinite()
    assert sizes == ([1, 1, 8] if method == "gem" else [8, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "share"), [("--model gem", 11), ("--model agem", 11), ("--model gem --protocol online", 8)]
)
def test_a_task_stores_its_share_of_different_raw_samples(sarl, flags, share):
    model = sarl.build(SMALL, flags, "--buffer_size 59")
    train_task(model)
    data = model.dataset.train_loader.dataset
    rows = stored_rows(model.buffer, data)
    assert len(set(rows)) == len(model.buffer) == share and rows != sorted(rows)
    assert torch.equal(model.buffer.labels[:share], data.targets[rows])


def test_online_gem_limits_the_streams_loss_to_the_seen_classes(sarl):
    model = in_task(sarl, "--model gem --protocol online", 1)
    x, y, raw = next(iter(model.dataset.train_loader))
    expected = F.cross_entropy(twin_of(model).net(x)[:, :4], y)
    assert_close(model.meta_observe(x, y, raw), expected)


def test_online_agem_replays_a_reservoir_from_the_second_step(sarl):
    model = in_task(sarl, "--model agem --protocol online", 0)
    batch, draws = next(iter(model.dataset.train_loader)), record(model.buffer, "get_data")
    for _ in range(2):
        model.meta_observe(*batch)
    model.meta_end_task(model.dataset)
    assert len(draws) == 1 and model.buffer.num_seen_examples == 16


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_agem_removes_only_a_conflict(scale):
    g = torch.tensor([3.0, 4], dtype=torch.float32)
    for reference, expected in (([0, 0], [3, 4]), ([1, 0], [3, 4]), ([-1, 0], [0, 4]), ([-3, -4], [0, 0])):
        assert_close(without_conflict(g, scale * g.new_tensor(reference)), g.new_tensor(expected))


def test_fdr_keeps_the_first_entries_of_each_old_task(sarl):
    model = sarl.build(SMALL, "--model fdr --buffer_size 13")
    train_task(model)
    for tasks, old_slots in (([0] * 6 + [1] * 6, range(6)), ([0] * 4 + [1] * 4 + [2] * 4, [0, 1, 2, 3, 6, 7, 8, 9])):
        kept = model.buffer.get_data_by_index(torch.tensor(old_slots))
        train_task(model)
        assert model.buffer.get_all_data()[2].tolist() == tasks
        assert_close(model.buffer.get_data_by_index(torch.arange(len(old_slots))), kept)


@pytest.mark.parametrize(("method", "flag"), [("fdr", "--alpha"), ("gem", "--minibatch_size")])
def test_a_flag_without_effect_is_reported(sarl, method, flag):
    assert f"{flag} is ignored" in sarl.train(f"--model {method} {flag} 3 --dry_run").err
