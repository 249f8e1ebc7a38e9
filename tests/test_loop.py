"""The loop's contract with a method: hooks, learning rates, failures and fast paths."""

import json
import os
import signal

import pytest
import torch

from backbone.kernels import KernelsUnavailable
from backbone.ops import Kernels
from models.sgd import Sgd

pytestmark = pytest.mark.slow


@pytest.fixture
def spy(monkeypatch):
    """Logs sgd's hooks. At the entry `stop_at`, the process asks itself to stop."""
    log = type("Log", (list,), {"stop_at": None})()

    def watch(name):
        def hook(self, *args, **kwargs):
            log.append(f"{name}{args[0] if 'epoch' in name else ''}")
            if len(log) == log.stop_at:
                os.kill(os.getpid(), signal.SIGTERM)
            return original(self, *args)

        original = getattr(Sgd, name)
        monkeypatch.setattr(Sgd, name, hook)

    for name in ("begin_task", "begin_epoch", "observe", "end_epoch", "end_task", "end_eval"):
        watch(name)
    return log


EPOCHS = [hook for n in (0, 1) for hook in (f"begin_epoch{n}", "observe", "observe", f"end_epoch{n}")]
TASK = ["begin_task", *EPOCHS, "end_task", "end_eval"]


@pytest.mark.parametrize("stop_at", [None, *range(1, len(TASK) + 2)])
def test_each_hook_fires_once_in_order_also_across_a_stop(sarl, spy, stop_at):
    spy.stop_at = stop_at
    if stop_at:
        stopped = sarl.attempt("--model sgd --n_epochs 2")
        assert stopped.status == 128 + signal.SIGTERM and "same command" in stopped.err
    assert len(sarl.train("--model sgd --n_epochs 2").result["epochs"]) == 4
    assert spy == 2 * TASK


@pytest.mark.parametrize(
    ("flags", "factors"),
    [
        ("--lr_steps 1 2", [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ("--lr_steps 2 --sched_multistep_lr_gamma 0.5 --optimizer adam", [1, 1, 1, 1, 0.5, 0.5]),
        ("--lr_steps 3 --scheduler_mode iter", [1, 1, 1, 0.1, 0.1, 0.1]),
        ("--lr_scheduler cosine", [1, 1, 0.75, 0.75, 0.25, 0.25]),
        ("--lr_steps 1 --lr_scheduler none", [1] * 6),
    ],
)
def test_every_task_follows_the_schedule_from_its_start(sarl, monkeypatch, flags, factors):
    rates = []
    monkeypatch.setattr(Sgd, "observe", lambda self, *_: rates.append(self.opt.param_groups[0]["lr"]) or 0.0)
    sarl.train("--model sgd --lr 2 --n_epochs 3 --stop_after 3", flags)
    assert rates == pytest.approx(3 * [2 * factor for factor in factors])


@pytest.mark.parametrize("fault", ["loss", "gradient", "memory"])
def test_a_failure_names_its_place_and_keeps_the_last_good_checkpoint(sarl, tmp_path, monkeypatch, fault):
    observe = Sgd.observe

    def failing(self, *batch):
        loss = observe(self, *batch)
        if (self.current_task, self.task_iteration) != (1, 3):
            return loss
        if fault == "memory":
            raise torch.OutOfMemoryError
        self.net.classifier.bias.data[0] = torch.nan
        return loss * torch.inf if fault == "loss" else loss

    with monkeypatch.context() as patch:
        patch.setattr(Sgd, "observe", failing)
        outcome = sarl.attempt("--model sgd --n_epochs 2 --checkpoint_every 0")
    assert outcome.status == 1 and fault in outcome.err and "task 2/2, epoch 2/2" in outcome.err.splitlines()[-1]
    result = json.loads(next(tmp_path.rglob("result.json")).read_text())
    assert (result["status"], len(result["class_il"])) == ("failed", 1) and fault in result["error"]
    resumed = sarl.train("--model sgd --n_epochs 2")
    assert "after 3 epoch(s)" in resumed.out and (resumed.result["status"], resumed.result["error"]) == (
        "finished",
        None,
    )


def test_a_diverging_run_fails(sarl):
    outcome = sarl.attempt("--model derpp --lr 1e30")
    assert outcome.status == 1 and "not finite in task 1/2, epoch 1/1" in outcome.err


class WrongKernels(Kernels):
    name = "wrong"

    def convolve(self, x, conv):
        return conv(x).roll(1, 2)


def unavailable(_):
    raise KernelsUnavailable("no compiler")


@pytest.mark.parametrize(("load", "says"), [(lambda _: WrongKernels(), "differs"), (unavailable, "no compiler")])
def test_a_fast_path_that_fails_its_check_is_announced_recorded_and_left_out(sarl, monkeypatch, load, says):
    plain = sarl.train("--model er --fast 0", results="plain")
    monkeypatch.setattr("utils.engine.acceleration.load_kernels", load)
    outcome = sarl.train("--model er")
    environment = outcome.result["environment"]
    assert says in outcome.err and says in environment["fallbacks"][0] and environment["step_path"] == "plain"
    torch.testing.assert_close(outcome.checkpoint["model"], plain.checkpoint["model"], rtol=0, atol=0)


def test_bfloat16_is_used_recorded_and_warned_about_where_it_is_slow(sarl, monkeypatch):
    monkeypatch.setattr("utils.engine.acceleration.has_bf16_instructions", lambda: False)
    half, single = (sarl.train("--model sgd --stop_after 1 --lr 1e-6 --precision", p) for p in ("bf16", "fp32"))
    assert "slower" in half.err and "slower" not in single.err and half.result["config"]["precision"] == "bf16"
    assert 0 < abs(half.result["epochs"][0]["loss"] - single.result["epochs"][0]["loss"]) < 0.05


def test_tensorboard_gets_loss_terms_and_accuracies(sarl):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    outcome = sarl.train("--model derpp --tensorboard")
    log = events.EventAccumulator(str(outcome.folder / "tensorboard")).Reload()
    last = {tag: log.Scalars(tag)[-1].value for tag in log.Tags()["scalars"]}
    assert last["accuracy/class_il"] == pytest.approx(outcome.result["metrics"]["class_il"])
    terms = last["loss/stream"] + last["loss/replay"] + last["loss/replay_logits"]
    assert terms == pytest.approx(outcome.result["epochs"][-1]["loss"], rel=1e-5)


def test_a_terminal_gets_one_bar_for_the_whole_run(sarl, monkeypatch):
    assert "step 2 of 4, about" in sarl.train("--model sgd").err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    shown = sarl.train("--model sgd --overwrite").err
    assert "0/4 [" in shown and "about" not in shown
