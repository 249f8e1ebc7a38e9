"""Model, dataset and backbone files written for Mammoth, in today's interface and in that of 2020."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from runs import ROOT, Outcome, assert_same_run

pytestmark = pytest.mark.slow

TODAY, OLD = (ROOT / "tests" / "fixtures" / f"mammoth_{name}" for name in ("today", "2020"))
DARK = "--model dark_replay --alpha 0.3 --buffer_size 12 --minibatch_size 4"
FILES = {
    "dark": (DARK, "--models_dir", TODAY),
    "herded": ("--model herded --buffer_size 8", "--models_dir", TODAY),
    "averaged": ("--model averaged --buffer_size 40 --minibatch_size 4", "--models_dir", OLD),
}


@pytest.fixture
def edited(tmp_path):
    """Makes a folder with a changed copy of dark.py, and gives the flags that run it."""

    def make(*changes, name="dark.py"):
        text = (TODAY / "dark.py").read_text()
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "mine").mkdir(exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
        return DARK, "--models_dir", tmp_path / "mine"

    return make


def test_their_way_of_writing_derpp_gives_our_weights(sarl):
    theirs = sarl.train(*FILES["dark"], "--precision fp64")
    ours = sarl.train(DARK, "--model derpp --precision fp64")
    torch.testing.assert_close(theirs.checkpoint["model"], ours.checkpoint["model"], rtol=0, atol=1e-9)
    assert "dark-replay" in sarl("report", sarl.tmp_path / "results").out


def test_hooks_come_in_order_and_exemplars_join_the_next_task(sarl):
    outcome = sarl.train(*FILES["herded"], "--n_epochs 2")
    first = ["task 0: classes 0-2, 16", "epoch 0", "epoch 1", "kept [4, 4]", "scored 1"]
    second = ["task 1: classes 2-4, 24", "epoch 0", "epoch 1", "kept [2, 2, 2, 2]"]
    assert outcome.result["method"][-1]["calls"][:10] == ["2 a task", *first, *second]
    assert [epoch["steps"] for epoch in outcome.result["epochs"]] == [2, 2, 3, 3]
    assert outcome.result["method"][-1]["calls"].count("epoch 0") == 2


def test_a_file_of_2020_keeps_its_optimiser_and_counter_and_its_second_net_is_scored(sarl, tmp_path):
    outcome = sarl.train(*FILES["averaged"], "--n_epochs 2 --decay 0.25 --csv_log --output_dir", tmp_path / "out")
    assert outcome.result["config"]["decay"] == 0.25 and len(outcome.result["method"][-1]["ema_model"]["class_il"]) == 2
    assert {path.parent.name for path in (tmp_path / "out").rglob("mean_accs.csv")} == {"cl", "cl_ema_model"}


def test_they_survive_kill_9(sarl):
    resumed = "--n_epochs 2 --optim_mom 0.5 --threads 1 --checkpoint_every 0"
    commands = {name: sarl.command(*flags, resumed, results=name) for name, flags in FILES.items()}
    script = [sys.executable, ROOT / "tests" / "killable.py", "0"]
    done = subprocess.run(script, input=json.dumps(commands), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, (*kills, last) in json.loads(done.stdout).items():
        assert {kill["status"] for kill in kills} == {-signal.SIGKILL} and last["status"] == 0, last["output"]
        assert_same_run(sarl.train(*FILES[name], resumed), Outcome(0, last["output"], ""))


def test_state_in_a_global_is_never_resumed_wrongly(sarl, edited, tmp_path):
    flags = edited(
        "\n\n@register", "SEEN = []\n\n\n@register", "        scores =", "        SEEN.append(1)\n        scores ="
    )
    first = sarl.train(*flags, "--savecheck task --checkpoint_path", tmp_path / "kept")
    assert "SEEN is a global or class variable that has changed" in first.err
    assert "SEEN" in sarl.refused(*flags, "--loadcheck", *(tmp_path / "kept").glob("*_0.pt"), results="again")


def test_a_folder_beats_a_built_in_and_says_so(sarl, edited):
    flags = *edited("dark-replay", "derpp"), "--model derpp"
    theirs, ours = sarl.train(*flags), sarl.train(DARK, "--model derpp")
    assert "dark.py, in place of" in theirs.err and "in place of" not in ours.err
    assert theirs.folder != ours.folder and "replays" not in ours.result["config"]


def test_line_endings_do_not_make_another_run_and_an_edit_does(sarl, edited):
    plain = sarl.train(*FILES["dark"]).folder
    assert sarl.train(*edited("\n", "\r\n")).folder == plain
    assert sarl.train(*edited("self.opt.step()", "pass")).folder != plain


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("utils.buffer import Buffer", "utils.ring_buffer import RingBuffer as Buffer", "needs utils.ring_buffer"),
        ("import torch.nn.functional as F", "import no_such_package as F", "needs the package no_such_package"),
        ("Buffer(args.buffer_size)", "Buffer(8, sample_selection_strategy='labrs')", "the buffer strategy 'labrs'"),
        ("def draw(self):", "def draw(self)", "cannot be read as Python"),
    ],
)
def test_a_file_that_needs_more_is_named_and_breaks_no_other(sarl, edited, old, new, says):
    flags = edited(old, new, name="dark_replay.py")
    line = sarl.refused(*flags)
    assert says in line and "dark_replay.py" in line
    sarl.train(*flags[1:], "--model sgd --stop_after 1")


def test_what_is_missed_only_in_training_is_named_too(sarl, edited):
    outcome = sarl.attempt(
        *edited("scores = self.net(inputs)", "scores = self.net(self.dataset.get_prompts(self.cpt))")
    )
    assert outcome.status == 1 and "get_prompts" in outcome.err and "Traceback" not in outcome.err


def test_a_required_flag_is_asked_for(sarl):
    assert "--alpha" in sarl.refused("--model dark_replay --models_dir", TODAY)


def test_their_config_file_gives_the_best_values_and_typed_flags_beat_them(sarl, edited, tmp_path):
    folder = edited()[1:]
    (tmp_path / "mine" / "config").mkdir()
    config = "default: {alpha: 0.1}\nseq-cifar10:\n  beta: 0.7\n  lr: 0.5\n  200: {alpha: 0.2}\n"
    (tmp_path / "mine" / "config" / "dark_replay.yaml").write_text(config)
    usual, best = (
        sarl.train(*folder, "--model dark_replay --lr 0.01 --stop_after 1 --model_config", name).result["config"]
        for name in ("default", "best")
    )
    assert [(run["alpha"], run["beta"], run["lr"]) for run in (usual, best)] == [(0.1, 0.5, 0.01), (0.2, 0.7, 0.01)]


def test_a_registered_dataset_and_backbone_have_their_flags_and_defaults(sarl):
    flags = "--model er --dataset seq-bars --images 96 --backbone flat --hidden 6 --n_epochs 3 --models_dir"
    outcome = sarl.train(flags, TODAY)
    assert outcome.result["tasks"] == [{"0": 24, "1": 24}, {"2": 24, "3": 24}] and outcome.result["config"]["lr"] == 0.2
    assert outcome.checkpoint["model"]["net.body.weight"].shape == (6, 192)
    assert outcome.result["metrics"]["class_il"] == 100


def test_a_file_dropped_into_models_runs_and_a_broken_one_beside_it_does_no_harm(sarl, tmp_path):
    project = tmp_path / "project"
    for folder in ("backbone", "datasets", "models", "utils"):
        shutil.copytree(ROOT / folder, project / folder)
    for path in ROOT.glob("*.py"):
        shutil.copy(path, project)
    shutil.copy(OLD / "averaged.py", project / "models")
    (project / "models" / "broken.py").write_text("import no_such_package\n")
    command = [sys.executable, project / "main.py", *sarl.command(FILES["averaged"][0], "--threads 1")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same_run(Outcome(0, done.stdout, ""), sarl.train(*FILES["averaged"], results="other"))


def test_what_files_of_2023_import_and_call(sarl, tmp_path):
    probe = """
    def task_report(self):
        from backbone.ResNet18 import resnet18
        from utils.buffer import reservoir
        from utils.training import evaluate

        logits, features = resnet18(10, nf=4)(torch.zeros(2, 3, 8, 8), returnt="all")
        slots = [reservoir(1, 2), *sorted({reservoir(3, 2) for _ in range(60)})]
        shapes = [*logits.shape, *features.shape]
        return {"i": self.dataset.i, "scores": evaluate(self, self.dataset), "slots": slots, "shapes": shapes}
"""
    (tmp_path / "averaged.py").write_text((OLD / "averaged.py").read_text() + probe)
    result = sarl.train(FILES["averaged"][0], "--models_dir", tmp_path).result
    scores = [result["class_il"][-1], result["task_il"][-1]]
    assert result["method"][-1] == {"i": 4, "scores": scores, "slots": [1, -1, 0, 1], "shapes": [2, 10, 2, 32]}


def test_load_best_args_takes_the_forks_values_or_is_refused(sarl, tmp_path):
    for folder in ("models", "utils"):
        (tmp_path / folder).mkdir()
    shutil.copy(OLD / "averaged.py", tmp_path / "models" / "er.py")
    (tmp_path / "utils" / "best_args.py").write_text("best_args = {'seq-cifar10': {'er': {200: {'lr': 0.07}}}}")
    flags = "--model er --load_best_args --models_dir", tmp_path / "models"
    assert sarl.build(*flags).args.lr == 0.07
    assert "best_args.py has no values" in sarl.refused(*flags, "--buffer_size 500")


def test_a_scenario_that_their_code_cannot_serve_is_refused_before_training(sarl):
    assert "raise --buffer_size to the number of classes, 4" in sarl.refused(*FILES["herded"], "--buffer_size 3")
    assert "herded.py assumes that all tasks have the same" in sarl.refused(*FILES["herded"], "--n_tasks 3")
