"""Captured steps against eager ones, through the command line, with a stand-in for CUDA that really replays."""

import gc
import random

import pytest
import torch
from graph_fixtures import CAPTURABLE, Cuda, aten, path_of, register_small_net, variant
from runs import assert_same_run

from utils.engine import steps

pytestmark = pytest.mark.slow

# A task has 16 images: five batches of 3, and a short one. The buffer fills in the first two steps.
SMALL = "--backbone small --batch_size 3 --drop_last 0 --buffer_size 6"


@pytest.fixture
def cuda(monkeypatch):
    register_small_net(monkeypatch)
    return Cuda(monkeypatch)


@pytest.fixture
def compare(sarl, cuda, monkeypatch):
    """Runs a command with graphs and without, and requires the same run bit for bit."""

    def both(*flags):
        captured = sarl.train(SMALL, *flags)
        monkeypatch.setattr(steps.GraphSteps, "_is_steady", lambda *_: False)  # Adam still rounds as in a graph
        eager = sarl.train(SMALL, *flags, results="eager")
        assert_same_run(captured, eager)
        assert captured.result["cost"] | {"peak_memory_bytes": 0} == eager.result["cost"] | {"peak_memory_bytes": 0}
        assert captured.checkpoint["random"]["cpu"].equal(eager.checkpoint["random"]["cpu"])
        assert (cuda.stream, cuda.unfinished, gc.isenabled()) == ("default", set(), True)
        return captured

    return both


def test_replays_agree_across_a_milestone_a_task_boundary_a_filling_buffer_and_a_short_batch(compare, cuda):
    run = compare("--model sarl --n_epochs 3 --warmup_epochs 0 --lr_steps 2 --optim_mom 0.9 --optim_wd 0.01")
    assert path_of(run) == ("cuda graph", [])
    # Each epoch has a warm-up and the first has two steps to fill the buffer; two sets of loss terms are checked.
    assert (cuda.captures, cuda.replays, len(cuda.pools)) == (6, 6 * 4 - 2 + 2, 1)


@pytest.mark.parametrize("model", CAPTURABLE)
def test_every_capturable_method_gives_its_eager_run(compare, cuda, model):
    assert path_of(compare("--model", model)) == ("cuda graph", [])
    assert cuda.replays > cuda.captures


def test_a_buffer_that_is_filled_between_tasks_need_not_be_full(compare, cuda):
    compare("--model agem --buffer_size 50")
    assert cuda.captures == 2


def test_each_phase_of_an_epoch_has_its_own_graph(compare, cuda):
    compare("--model sarl_online --batch_size 2 --warmup_iters 4")
    assert cuda.captures == 1 + 2  # the buffer is still filling in the first task's first phase


def test_a_phase_that_keeps_changing_is_not_captured_for_ever(compare, cuda, monkeypatch):
    monkeypatch.setattr("models.sgd.Sgd.step_phase", lambda self: self.task_iteration // 2)
    compare("--model sgd --batch_size 1 --stop_after 1")
    assert cuda.captures == steps.MAX_PHASES


def test_the_extra_fields_of_a_batch_reach_the_graph(compare):
    assert path_of(compare("--model sarl --teacher logits --warmup_losses all")) == ("cuda graph", [])


def test_loss_terms_are_those_of_the_latest_step(compare, monkeypatch):
    seen = []
    monkeypatch.setattr("utils.engine.board.Board.add_step", lambda _, t: seen.append({k: float(t[k]) for k in t}))
    compare("--model derpp")
    assert len(seen) == 24 and seen[:12] == seen[12:]


def test_adam_counts_its_steps_in_the_graph_and_is_saved_as_on_a_cpu(sarl, cuda, monkeypatch):
    optimisers = []
    flags = SMALL, variant(monkeypatch, lambda model, _: optimisers.append(model.opt)), "--optimizer adam --lr 0.001"
    captured, optimiser = sarl.train(*flags), optimisers[-1]
    assert path_of(captured) == ("cuda graph", [])
    assert {float(state["step"]) for state in optimiser.state.values()} == {6}
    assert not optimiser.param_groups[0]["capturable"]
    monkeypatch.setattr(steps, "GRAPH_DEVICES", ())
    torch.testing.assert_close(captured.checkpoint["model"], sarl.train(*flags, results="eager").checkpoint["model"])


def test_a_resumed_run_captures_again_and_stays_exact(sarl, cuda, monkeypatch):
    flags = SMALL, "--model derpp --optim_mom 0.9"
    straight, first = sarl.train(*flags), sarl.train(*flags, "--stop_after 1", results="first")
    resumed = sarl.train(*flags, "--loadcheck", first.folder, results="resumed")
    assert_same_run(straight, resumed)
    assert path_of(resumed) == ("cuda graph", [])


@pytest.mark.parametrize("flags", ["--fast 0", "--scheduler_mode iter", "--buffer_size 1000", "--batch_size 17"])
def test_steps_that_no_graph_can_hold_run_eagerly(sarl, cuda, flags):
    assert path_of(sarl.train(SMALL, "--model er", flags)) == ("plain", [])
    assert not cuda.captures


def test_a_subclass_does_not_inherit_capture(sarl, cuda, monkeypatch):
    sarl.train(SMALL, variant(monkeypatch, lambda *_: None, capturable=False))
    assert not cuda.captures


def assert_fell_back(run, cuda, reason):
    path, (fallback,) = path_of(run)
    assert path == "plain" and fallback.startswith("cuda graph: ") and reason in fallback
    assert run.err.count(f"continuing without {fallback}") == 1


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (lambda model, loss: float(loss), "not permitted"),
        (lambda model, loss: setattr(model, "count", model.count + 1), "`count`"),
        (lambda model, loss: setattr(model.buffer, "seen", model.buffer.seen + 0), "`seen`"),
        (lambda model, loss: model.net.classifier.bias.data.add_(random.random()), "random generator"),
        (lambda model, loss: torch.rand(1, generator=vars(model).setdefault("own", torch.Generator())), "of its own"),
    ],
)
def test_a_step_that_is_not_capturable_after_all_falls_back_without_a_trace(compare, cuda, monkeypatch, extra, reason):
    assert_fell_back(compare(variant(monkeypatch, extra), "--optim_mom 0.9"), cuda, reason)
    assert (cuda.captures, cuda.replays) == (1, 0)


def test_a_state_that_cannot_be_put_back_is_found_before_any_trial_step(compare, cuda, monkeypatch):
    hold = lambda model, _: vars(model.net).setdefault("expanded", torch.zeros(1).expand(3))  # noqa: E731
    assert_fell_back(compare(variant(monkeypatch, hold)), cuda, "single memory location")


def test_a_capture_that_fails_in_a_later_task_falls_back_too(compare, cuda, monkeypatch):
    run = compare(variant(monkeypatch, lambda model, loss: model.current_task and float(loss)))
    assert_fell_back(run, cuda, "not permitted")
    assert cuda.replays


@pytest.mark.parametrize("lost", [aten.add_.Tensor, aten.index_put_.default, aten.convolution_backward.default])
def test_a_wrong_replay_is_found_undone_and_recorded(compare, cuda, lost):
    cuda.replayed = lambda operations: [entry for entry in operations if entry[0] is not lost]
    assert_fell_back(compare("--model derpp --optim_mom 0.9 --buffer_size 9"), cuda, "differs from the eager step")
    assert (cuda.captures, cuda.replays) == (1, 1)


def test_a_replay_that_raises_half_way_is_undone(compare, cuda):
    def failing(operations):
        yield from operations[:-3]
        raise torch.OutOfMemoryError("out of memory")

    cuda.replayed = failing
    assert_fell_back(compare("--model derpp"), cuda, "out of memory")


def test_noise_between_eager_steps_is_no_mismatch(sarl, cuda, monkeypatch):
    """As on a GPU, where sums in no fixed order make a gradient that should be 0 differ from step to step."""
    noise = torch.Generator().manual_seed(0)
    stir = lambda model, loss: model.buffer.stored_logits.normal_(generator=noise)  # noqa: E731
    assert path_of(sarl.train(SMALL, variant(monkeypatch, stir))) == ("cuda graph", [])
