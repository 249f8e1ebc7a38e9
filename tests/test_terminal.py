"""What a run, `list` and `--help` print."""

import os
import subprocess
import sys

import pytest
from runs import ROOT

from utils.engine import display


@pytest.mark.slow
def test_the_first_line_needs_no_torch():
    script = "import sys, main; sys.modules['torch'] = None; main.main('--model sarl --dataset seq-digits'.split())"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "Loading PyTorch for sarl on seq-digits ...\n" and "import of torch halted" in done.stderr


@pytest.mark.slow
def test_a_run_prints_what_was_given_or_preset_and_a_dry_run_everything(sarl):
    run = sarl.train("--model derpp --alpha 0.25 --stop_after 1 --fast 0")
    heading = run.out.partition("After 1 task")[0]
    lines = dict(line.strip().split(": ") for line in heading.splitlines()[2:])
    assert "alpha=0.25" in lines["given"] and "beta=0.5" in lines["preset (published)"]
    assert lines["implied"] == "minibatch_size=8" and len(lines) == 3 and "optimizer" not in heading
    everything = sarl.train("--model derpp --dry_run").out
    assert [name for name in run.result["config"] if f" {name}=" not in everything] == [
        name for name in run.result["config"] if name in display.HEADLINE
    ]


@pytest.mark.slow
@pytest.mark.parametrize("closed_at", ["the start", "the first step"])
def test_a_closed_pipe_is_no_failure(sarl, monkeypatch, closed_at):
    reader, writer = os.pipe()
    head, out, err = os.fdopen(reader), os.fdopen(writer, "w", 1), os.fdopen(os.dup(writer), "w", 1)
    with head, out, err, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        patch.setattr(display.Progress, "step", lambda _: (head.close(), print("a method's own line")))
        if closed_at == "the start":
            head.close()
        status = sarl.attempt("--model sgd --fast 0").status
    assert status == 0 and "already finished" in sarl.train("--model sgd").out


def test_the_time_left_covers_the_whole_run_at_the_recent_pace(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(display.time, "monotonic", lambda: now)
    progress = display.Progress(total=100, done=10, quiet=False)
    for seconds in [1] * 20 + [2] * 10:
        now += seconds
        progress.step()
        progress.end_epoch(0.5)
    assert capsys.readouterr().err.endswith("step 40 of 100, about 02:00 left in the run\n")


def test_domain_il_is_called_by_its_name(capsys):
    assert display.accuracy_line([50, 70], [None, None], True) == "Accuracy for 2 task(s): \t [Domain-IL]: 60.00 %"
    metrics = {"class_il": 60, "task_il": None, "full_test": 60, "avg_incremental": 71, "aaa": 70}
    config = {"validation": None}
    display.print_summary({"config": config, "class_il": [], "metrics": metrics, "setting": "domain-il", "seconds": 1})
    labels = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert labels == [["Domain-IL", "accuracy"], ["Average", "incremental"], ["Average", "anytime"]]


@pytest.mark.slow
@pytest.mark.parametrize("width", ["80", "120"])
def test_list_is_short_and_a_name_gives_the_detail(sarl, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", width)
    overview = sarl("list").out
    assert len(overview.splitlines()) < 80 and "--op_weight" not in overview
    assert all(f"\n  {name} " in overview for name in ("sarl", "seq-cifar100", "resnet18_kwta"))
    detail = sarl("list sarl DER++ seq-folder resnet18_kwta").out
    assert all(part in detail for part in ("--op_weight", "derpp: ", "--data_dir", "--kw_local"))
    assert "did you mean seq-cifar100?" in sarl("list cifar100").err


@pytest.mark.parametrize("command", ["", "report", "sweep", "list", "analyze"])
def test_help_opens_with_examples(sarl, capsys, command):
    try:
        text = sarl(command, "--help").out
    except SystemExit:
        text = capsys.readouterr().out
    lines = text.splitlines()
    assert lines[2] == "Examples:" and lines[3].startswith(f"  python main.py {command}")
