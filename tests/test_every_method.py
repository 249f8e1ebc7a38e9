"""What holds for every method in the registry, also for one added later."""

import json
import signal
import subprocess
import sys

import pytest
import torch
from runs import ROOT, Outcome, Runner, assert_same_run

from datasets import DATASETS
from models import get_model_class, model_names

# Every phase of a method should occur, and a reservoir should overflow. Flags that a method lacks are ignored.
RESUMED = (
    "--n_epochs 2 --lr_steps 1 --buffer_size 12 --minibatch_size 4 --optim_mom 0.5 --threads 1 --checkpoint_every 0"
)
PHASES = {"sarl": "--warmup_epochs 0", "sarl_online": "--warmup_iters 1 --teacher logits"}
BENCHMARKS = {
    "seq-cifar10": "",
    "seq-cifar100": "--n_tasks 50",
    "seq-tinyimg": "--n_tasks 50",
    "gcil-cifar100": "--epoch_size 8 --phase_class_upper 4",
    "seq-digits": "--validation 97",
    "seq-folder": "--n_tasks 3 --image_size 18",
}


def resumed_flags(name):
    return f"--model {name} {RESUMED} {PHASES.get(name, '')}"


@pytest.fixture(scope="module")
def killed(tmp_path_factory, small_data, request):
    """The attempts of each selected method, all made by one process."""
    tests = [item for item in request.session.items if "killed" in item.fixturenames]
    runner = Runner(tmp_path_factory.mktemp("killed"), small_data, None)
    commands = {}
    for name in (test.callspec.params["name"] for test in tests):
        commands[name] = runner.command(resumed_flags(name), results=name)
    script = [sys.executable, ROOT / "tests" / "killable.py", "0"]
    done = subprocess.run(script, input=json.dumps(commands), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.xdist_group("killed")
@pytest.mark.parametrize("name", model_names())
def test_kill_9_at_any_moment_changes_nothing(sarl, killed, name):
    *kills, last = killed[name]
    assert kills and {kill["status"] for kill in kills} == {-signal.SIGKILL} and last["status"] == 0, last["output"]
    straight, resumed = sarl.train(resumed_flags(name)), Outcome(0, last["output"], "")
    assert_same_run(straight, resumed)
    if "already finished" not in last["output"]:
        assert last["output"].count(": loss ") == len(straight.result["epochs"]) - last["saved"]
    assert not list(resumed.folder.glob(".*.tmp"))
    assert straight.err.split("Accuracy for")[-1].splitlines()[0] in sarl("evaluate", resumed.folder).out


def test_every_benchmark_is_covered():
    assert set(BENCHMARKS) == {
        name for name in DATASETS.names() if DATASETS.get(name).__module__.startswith("datasets.")
    }


@pytest.mark.parametrize("dataset", BENCHMARKS)
@pytest.mark.parametrize("name", model_names())
def test_two_tasks_run_or_are_refused_by_design(sarl, small_data, name, dataset):
    flags = [f"--model {name} --dataset {dataset} --minibatch_size 4", BENCHMARKS[dataset]]
    if dataset == "seq-folder":
        flags += ["--data_dir", small_data / "pictures"]
    if DATASETS.get(dataset).SETTING not in get_model_class(name).COMPATIBILITY:
        assert "has no disjoint tasks" in sarl.refused(*flags)
        return
    outcome = sarl.train(*flags)
    assert outcome.result["status"] == "finished" and 0 <= outcome.result["metrics"]["class_il"] <= 100
    assert len(outcome.result["class_il"]) == 2
    assert all(torch.isfinite(values).all() for values in outcome.checkpoint["model"].values())


def test_the_methods_page_is_what_list_prints(sarl):
    assert sarl("list --format md").out == (ROOT / "docs" / "methods.md").read_text(), "run list --format md again"


@pytest.mark.parametrize("name", model_names())
def test_list_gives_cost_and_verification(sarl, name):
    entry = sarl("list", name).out
    assert f"{name}: " in entry and "Cost: " in entry and "Verified: " in entry
