"""Sweeps on this machine. Most tests train in this process, as each real worker spends seconds importing torch."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from statistics import fmean

import pytest
import torch
from filelock import FileLock
from runs import ROOT, assert_same_run
from slurm_cluster import wait_until
from sweeps import folders, in_training, log, outcome, result

import main
from utils.experiments.sweep import local
from utils.experiments.sweep.liveness import is_locked
from utils.experiments.sweep.worker import begin_log

pytestmark = pytest.mark.slow

DIVERGES = "1e30"
OWN_METHOD = """
from models.utils.continual_model import ContinualModel

class Scaled(ContinualModel):
    NAME = "scaled"
    COMPATIBILITY = ["class-il", "task-il"]

    @staticmethod
    def get_parser(parser):
        parser.add_argument("--scale", type=float, required=True)
        return parser

    def observe(self, inputs, labels, not_aug_inputs, epoch=None):
        self.opt.zero_grad()
        loss = self.args.scale * self.loss(self.net(inputs), labels)
        loss.backward()
        self.opt.step()
        return loss.item()
"""


def sweep(sarl, *parts, results="results"):
    return sarl("sweep", shlex.join(sarl.command(*parts, results=results)))


@pytest.fixture
def started(monkeypatch):
    """Makes workers train in this process, and lists their command lines."""
    commands = []

    class Worker:
        def __init__(self, folder, words):
            commands.append(words)
            begin_log(folder, "")
            with (folder / "log.txt").open("a") as file, redirect_stdout(file), redirect_stderr(file):
                status = main.main([*words, "--device=cpu", "--threads=1"])
            self.status, self.close = lambda: status, lambda: None

    monkeypatch.setattr(local, "Worker", Worker)
    monkeypatch.setattr(local, "IDLE_SECONDS", 0.02)
    return commands


def values(commands, flag):
    return [[word for word in words if word.startswith(f"--{flag}=")][-1].partition("=")[2] for words in commands]


def test_launching_again_skips_finished_runs_and_overwrite_repeats_them(sarl, started, tmp_path):
    first = sweep(sarl, "--model sgd er --seed 0 1 --baseline sgd")
    assert first.status == 0 and len(started) == 4
    assert first.err.count("not the complete official") == 1
    mean = fmean(result(folder)["metrics"]["class_il"] for folder in folders(tmp_path / "results", "er/*"))
    assert any(line.startswith("ER ") and f"{mean:.2f} ±" in line for line in first.out.splitlines())
    assert "vs SGD" in first.out

    (folders(tmp_path / "results", "er/*seed1*")[0] / "result.json").write_text("{")
    again = sweep(sarl, "--model sgd er --seed 0 1 --baseline sgd")
    assert again.status == 0 and "3 finished, 1 to do" in again.err and len(started) == 5

    repeated = sweep(sarl, "--model sgd --overwrite")
    assert "0 finished, 1 to do" in repeated.err and values(started[5:], "overwrite") == ["0"]
    assert "already finished" not in log(folders(tmp_path / "results", "sgd/seed0*")[0])


def test_a_failure_is_named_and_stops_no_other_run(sarl, started, tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(f"runs:\n- {{model: sgd, lr: {DIVERGES}}}\n- {{model: er, seed: [1, 2, 3]}}")
    broken = sarl.train("--model er --seed 2").folder
    (broken / "result.json").unlink()
    (broken / "checkpoint.pt").write_bytes(b"cut short")
    done = sarl("sweep", path, shlex.join(sarl.command()))
    errors = [line for line in done.err.splitlines() if line.startswith("error: ")]
    assert done.status == 1 and len(errors) == 2 and "2 of 3" in done.out
    assert f"sgd seq-cifar10 lr={DIVERGES} seed=0 did not finish" in errors[0] and "not finite" in errors[0]
    assert "er seq-cifar10 seed=2" in errors[1] and str(broken / "log.txt") in errors[1]


def test_a_live_run_is_waited_for_and_not_started_twice(sarl, started):
    folder = sarl.train("--model sgd --seed 1").folder
    finished = (folder / "result.json").read_text()
    (folder / "result.json").unlink()
    lock = FileLock(folder / "run.lock", thread_local=False)
    lock.acquire()
    assert "which is running" in sweep(sarl, "--model sgd --seed 1 2 --overwrite").err

    def finish_after_the_other():
        wait_until(lambda: started)
        (folder / "result.json").write_text(finished)
        lock.release()

    threading.Thread(target=finish_after_the_other, daemon=True).start()
    done = sweep(sarl, "--model sgd --seed 1 2")
    assert done.status == 0 and values(started, "seed") == ["2"] and "seed=1: already running elsewhere" in done.err


@pytest.mark.parametrize(
    "gpus, flags, devices, threads", [(2, "", "010", 4), (2, "--jobs 4", "010", 2), (1, "--jobs 3", "000", 3)]
)
def test_cores_and_gpus_are_shared_out(sarl, started, monkeypatch, gpus, flags, devices, threads):
    monkeypatch.setattr(local, "get_device", lambda name: torch.device("cuda:0"))
    monkeypatch.setattr(local, "torch", type("Machine", (), {"get_num_threads": lambda: 9, "cuda": torch.cuda}))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert sweep(sarl, "--model sgd --stop_after 1 --seed 1 2 3 --device auto", flags).status == 0
    assert values(started, "device") == [f"cuda:{index}" for index in devices]
    assert values(started, "threads") == [str(threads)] * 3


def test_tuning_chooses_by_the_mean_validation_score_alone(sarl, started, tmp_path):
    command = f"--model sgd --stop_after 1 --seed 1 2 --validation 25 --grid lr=0.01,0.02,{DIVERGES} --n_epochs 2"
    assert sweep(sarl, command).status == 1  # the setting that diverges is named, and is out
    runs = [result(folder) for folder in folders(tmp_path / "results")]
    assert [own["status"] for own in runs if not own["config"]["validation"]] == ["finished"] * 2

    for best, other in ((0.01, 0.02), (0.02, 0.01)):
        scores = {(best, 1): 40, (best, 2): 70, (other, 1): 90, (other, 2): 10}
        for folder in folders(tmp_path / "results"):
            own = result(folder)
            if own["status"] == "finished":
                score = scores[own["config"]["lr"], own["config"]["seed"]]
                own["metrics"]["class_il"] = score if own["config"]["validation"] else 100 - score
                (folder / "result.json").write_text(json.dumps(own))
        done = sweep(sarl, command.replace(f",{DIVERGES}", ""))
        assert done.status == 0 and f"lr={best} is the best of 2, with Class-IL 55.00" in done.out
        assert f"lr={best}" in done.out.rpartition("validation split.")[2]
    tested = [own["config"] for own in map(result, folders(tmp_path / "results")) if not own["config"]["validation"]]
    assert sorted((own["lr"], own["seed"]) for own in tested) == [(0.01, 1), (0.01, 2), (0.02, 1), (0.02, 2)]


def test_tuning_never_chooses_between_benchmarks_or_buffer_sizes(sarl, started):
    done = sweep(sarl, "--model er --stop_after 1 --validation 25 --buffer_size 4 8 --grid n_tasks=5,10")
    assert done.status == 0 and done.out.count("is the best of 1") == 4 and len(started) == 8


def test_stopped_and_killed_sweeps_leave_no_process_and_end_as_the_run_alone(sarl, tmp_path):
    name = "=a <b> & 'c' \"d\" 100%j $(e)"
    root, flags = tmp_path / name, "--model er --n_epochs 25 --checkpoint_every 0 --threads 1"

    def terminate_in_training():
        wait_until(lambda: in_training(root))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=terminate_in_training, daemon=True).start()
    stopped = sweep(sarl, flags, "--seed 1 2", results=name)
    (folder,) = folders(root)
    assert stopped.status == 143 and not is_locked(folder) and log(folder).count("Stopped in task") == 1

    command = [sys.executable, ROOT / "main.py", "sweep", *sarl.command(flags, "--seed 1", results=name)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        epochs = len(result(folder)["epochs"])
        wait_until(lambda: len(result(folder)["epochs"]) > epochs)
        parent.kill()
    wait_until(lambda: not is_locked(folder))
    assert log(folder).count("Stopped in task") == 2

    assert sweep(sarl, flags, "--seed 1", results=name).status == 0
    assert log(folder).count("Resuming from") == 2
    assert_same_run(outcome(folder), sarl.train(flags, "--seed 1", results="alone"))


def test_a_method_of_models_dir_is_swept_beside_ours_with_its_own_flags(sarl, started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "scaled.py").write_text(OWN_METHOD)
    done = sweep(sarl, "--model scaled sgd --models_dir mine --stop_after 1 --grid scale=0.5,2")
    assert done.status == 0 and values(started, "models_dir") == [str(tmp_path / "mine")] * 3
    configs = [result(folder)["config"] for folder in folders(tmp_path / "results", "scaled/*")]
    assert sorted(config["scale"] for config in configs) == [0.5, 2]
    assert {line.split()[1] for line in done.out.splitlines() if re.match(r"scaled +\d", line)} == {"0.5", "2"}
