"""What holds for every method in the registry, also for one added later."""

import json
import signal
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
import yaml
from runs import ROOT, Outcome, Runner, assert_same_run

from datasets import DATASETS
from models import get_model_class, model_names
from utils.experiments.configuration import resolve

pytestmark = pytest.mark.slow

# Every phase of a method should occur, and a reservoir should overflow. Flags that a method lacks are ignored.
RESUMED = (
    "--n_epochs 2 --lr_steps 1 --buffer_size 12 --minibatch_size 4 --optim_mom 0.5 --threads 1 --checkpoint_every 0"
)
PHASES = {
    "sarl": "--warmup_epochs 0",
    "sarl_online": "--warmup_iters 1 --teacher logits",
    "bic": "--valset_split 0.4 --bic_epochs 2",
    "dri": "--gan_width 2",
    "lucir": "--fitting_epochs 2",
    "mir": "--subsample 6",
    # These make one pass, which needs enough steps for a kill.
    **dict.fromkeys(("simplecil", "slda", "fecam"), "--batch_size 4"),
    "ranpac": "--batch_size 4 --rp_size 20",
}
# These resume on the much cheaper MLP. The others cover BatchNorm, in trained, frozen and averaged nets.
ON_MLP = {"agem", "der", "dri", "er", "er_ace", "er_obc", "ewc_on", "fdr", "gcr", "gem", "icarl", "joint", "la_maml"}
ON_MLP |= {"lwf", "mer", "mir", "ocm", "sgd", "si", "vrmcl", "xder"}
# Between them: recurring classes, 100 classes, Domain-IL, one channel, the MLP, an odd size and unequal tasks.
# A method that is refused on a benchmark runs on the one beside it.
BENCHMARKS = {
    "gcil-cifar100": ("--epoch_size 8 --phase_class_upper 4", "seq-cifar100 --n_tasks 50"),
    "perm-mnist": ("--n_tasks 2 --validation 85", "seq-mnist"),
    "seq-folder": ("--task_sizes 1 3 --image_size 18", None),
}
REFUSALS = {"general-continual": "has no disjoint tasks", "domain-il": "no new classes"}
LEARNING = (
    "--dataset seq-digits --backbone mnistmlp --mlp_hidden_size 32 --task_sizes 4 3 3 --validation 85 --augment 0 "
    "--n_epochs 3 --batch_size 16 --minibatch_size 4"
)
QUICKER = {
    "dri": "--GAN 0",
    "mer": "--n_epochs 1",
    "ocm": "--lr 0.004 --minibatch_size 16",
    "vrmcl": "--inner_batch_size 16",
}


def resumed_flags(name):
    backbone = "--backbone mnistmlp --mlp_hidden_size 16 --lr 0.003" if name in ON_MLP else ""
    return f"--model {name} {RESUMED} {PHASES.get(name, '')} {backbone}"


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


def assert_learns(sarl, name):
    """Random features alone can classify digits, so the features have to change too, in both tasks."""
    flags = f"--model {name}", LEARNING, PHASES.get(name, ""), QUICKER.get(name, "")
    outcome = sarl.train(*flags, "--savecheck task --checkpoint_path", sarl.tmp_path / "kept")
    first, second = outcome.result["task_il"][-1]
    assert first > 50 and second > 60  # guessing gives 25 and 33
    if outcome.result["config"].get("freeze") == "all":  # the method fits a classifier, and by design nothing else
        return
    kept = (torch.load(path, weights_only=True)["model"] for path in sorted((sarl.tmp_path / "kept").iterdir()))
    layers = [sarl.build(*flags).net.fc1.weight, *(weights["net.fc1.weight"] for weights in kept)]
    assert not any(torch.equal(before, after) for before, after in pairwise(layers))


@pytest.mark.parametrize("name", model_names())
def test_it_learns_two_unequal_tasks(sarl, name):
    assert_learns(sarl, name)


@pytest.mark.parametrize("name", ["er", "icarl"])
def test_without_the_optimisers_step_that_check_fails(sarl, monkeypatch, name):
    monkeypatch.setattr(torch.optim.SGD, "step", lambda *_: None)
    with pytest.raises(AssertionError, match=r"assert (\(|not True)"):
        assert_learns(sarl, name)


@pytest.mark.parametrize("dataset", BENCHMARKS)
@pytest.mark.parametrize("name", model_names())
def test_two_tasks_run_or_are_refused_by_design(sarl, small_data, name, dataset):
    flags = [f"--model {name} --minibatch_size 4", PHASES.get(name, "")]
    if dataset == "seq-folder":
        flags += ["--data_dir", small_data / "pictures"]
    (options, substitute), setting = BENCHMARKS[dataset], DATASETS.get(dataset).SETTING
    chosen = f"--dataset {dataset} {options}"
    if setting not in get_model_class(name).COMPATIBILITY:
        assert REFUSALS[setting] in sarl.refused(*flags, chosen)
        chosen = f"--dataset {substitute}"
    outcome = sarl.train(*flags, chosen)
    assert outcome.result["status"] == "finished" and len(outcome.result["class_il"]) == 2
    assert all(torch.isfinite(values).all() for values in outcome.checkpoint["model"].values())


def test_methods_that_need_new_classes_do_not_claim_domain_il():
    needing = ["bic", "co2l", "dri", "er_ace", "icarl", "la_maml", "lucir", "lwf", "ocm", "vrmcl", "xder"]
    assert [name for name in needing if "domain-il" in get_model_class(name).COMPATIBILITY] == []


@pytest.mark.parametrize("path", sorted((ROOT / "models" / "config").glob("*.yaml")), ids=lambda path: path.stem)
def test_presets_name_real_benchmarks_and_resolve_on_them(path):
    conditions = [rule.get("when", {}).get("dataset", []) for rule in yaml.safe_load(path.read_text())]
    datasets = {name for names in conditions for name in ([names] if isinstance(names, str) else names)}
    for dataset in datasets - {"seq-cifar10", "seq-digits", *BENCHMARKS}:  # the tests above train on those
        assert resolve(["--model", path.stem, "--dataset", dataset]).presets


def test_the_methods_page_is_what_list_prints(sarl):
    assert sarl("list --format md").out == (ROOT / "docs" / "methods.md").read_text(), "run list --format md again"


@pytest.mark.parametrize("name", model_names())
def test_list_gives_cost_and_verification(sarl, name):
    entry = sarl("list", name).out
    assert f"{name}: " in entry and "Cost: " in entry and "Verified: " in entry
