"""A run's folder and its checkpoints under interruption, sharing and damage."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from data_fixtures import write_cifar
from filelock import FileLock
from runs import assert_same_run

from models.er import Er
from utils.engine.record import Record

pytestmark = pytest.mark.slow

FLAGS = "--model er --n_epochs 2 --buffer_size 12 --optimizer adam --lr 0.001"


def stop_early(sarl, monkeypatch, *flags, number=signal.SIGTERM):
    """Signal a run in the third step of its second task. Returns its folder."""
    observe = Er.observe

    def signalling(self, *batch):
        if (self.current_task, self.task_iteration) == (1, 2):
            os.kill(os.getpid(), number)
        return observe(self, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(Er, "observe", signalling)
        assert sarl.attempt(FLAGS, *flags).status == 128 + number
    return next((sarl.tmp_path / "results").rglob("result.json")).parent


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_within_the_epoch(sarl, monkeypatch, number):
    folder = stop_early(sarl, monkeypatch, number=number)
    assert len(torch.load(folder / "checkpoint.pt", weights_only=True)["position"]["losses"]) == 1
    assert "within task 2" in sarl("evaluate", folder).err
    assert_same_run(sarl.train(FLAGS), sarl.train(FLAGS, results="straight"))


def test_many_short_tasks_are_saved_by_the_clock_and_at_a_signal(sarl, monkeypatch):
    flags = "--dataset seq-cifar100 --n_tasks 50 --backbone mnistmlp --batch_size 1 --n_epochs 1 --checkpoint_every 1e6"
    saved, save = [], Record.save
    monkeypatch.setattr(Record, "save", lambda self, position: saved.append(position.task) or save(self, position))

    def train(more, results):
        saved.clear()
        return sarl.train(FLAGS, flags, more, results=results)

    assert train("--stop_after 20", "few") and saved == [*range(1, 21)]
    straight = train("--stop_after 21", "many")
    assert saved == [21] and straight.result["cost"]["buffer_bytes"] > 0
    assert train("--stop_after 21 --checkpoint_every 0", "always") and set(saved) == set(range(22))
    stop_early(sarl, monkeypatch, flags, "--stop_after 21")
    resumed = train("--stop_after 21", "results")
    assert "Resuming from" in resumed.out
    assert_same_run(straight, resumed)


def test_a_finished_run_is_repeated_only_on_request(sarl):
    first = sarl.train(FLAGS)
    before = first.result
    again = sarl.train(FLAGS)
    assert "already finished" in again.out and "loss" not in again.err and again.result == before
    assert sarl.train(FLAGS, "--overwrite").err.count(": loss ") == 4
    assert sarl.train(FLAGS, "--seed 1").folder != first.folder


@pytest.mark.parametrize("content", [None, "", '{"format": 1'])
def test_a_lost_result_is_rewritten_from_the_checkpoint(sarl, content):
    first = sarl.train(FLAGS)
    before, path = first.result, first.folder / "result.json"
    path.unlink() if content is None else path.write_text(content)
    again = sarl.train(FLAGS)
    assert "loss" not in again.err and again.result | {"seconds": 0} == before | {"seconds": 0}


def test_a_second_live_copy_is_refused(sarl, monkeypatch):
    with FileLock(stop_early(sarl, monkeypatch) / "run.lock"):
        assert "already running" in sarl.refused(FLAGS, "--overwrite")
    assert "Resuming" in sarl.train(FLAGS).out


def test_a_full_disk_names_the_path_and_leaves_the_checkpoint(sarl, monkeypatch):
    path = stop_early(sarl, monkeypatch) / "checkpoint.pt"
    before, fsync = path.read_bytes(), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        outcome = sarl.attempt(FLAGS)
    assert outcome.status and f"cannot write {path}: No space left" in outcome.err
    assert path.read_bytes() == before and not list(path.parent.glob(".*"))
    assert_same_run(sarl.train(FLAGS), sarl.train(FLAGS, results="straight"))


@pytest.mark.parametrize("flags", ["--results_path", "--savecheck last --checkpoint_path"])
def test_an_unwritable_folder_is_refused_before_training(sarl, tmp_path, flags):
    (tmp_path / "file").touch()
    assert f"cannot write to {tmp_path / 'file'}" in sarl.refused(FLAGS, flags, tmp_path / "file" / "below")


def test_changed_data_does_not_silently_restart_a_run(sarl, monkeypatch, tmp_path):
    data = ["--base_path", tmp_path / "data"]
    write_cifar(data[1], 10, 8, 2)
    folder = stop_early(sarl, monkeypatch, *data)
    write_cifar(data[1], 10, 8, 2, seed=1)
    assert "the data has changed" in sarl.refused(FLAGS, *data)
    assert sarl.train(FLAGS, *data, "--overwrite").folder != folder and (folder / "checkpoint.pt").exists()


def test_loadcheck_goes_on_exactly_and_only_with_the_same_settings(sarl, tmp_path):
    kept = tmp_path / "kept"
    sarl.train(FLAGS, "--stop_after 1 --savecheck last --ckpt_name mine --checkpoint_path", kept)
    (path,) = kept.glob("mine_er_seq-cifar10_*_last.pt")
    continued = sarl.train(FLAGS, "--loadcheck", path)
    assert continued.err.count(": loss ") == 2
    assert_same_run(continued, sarl.train(FLAGS, results="straight"))
    line = sarl.refused(FLAGS, "--model der --seed 4 --buffer_size 9 --permute_classes --loadcheck", path)
    for difference in ("--model was er, is der", "--seed was 0, is 4", "--buffer_size was 12", "--permute_classes"):
        assert difference in line
    write_cifar(tmp_path / "other", 10, 4, 2)
    assert "fingerprint" in sarl.refused(FLAGS, "--loadcheck", path, "--base_path", tmp_path / "other")


def test_weights_of_another_width_are_refused(sarl, tmp_path):
    torch.save(sarl.build("--model sgd --num_filters 3").net.state_dict(), tmp_path / "wide.pt")
    assert "wide.pt does not fit the backbone: conv1.weight" in sarl.refused(FLAGS, "--loadcheck", tmp_path / "wide.pt")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(torch.load(path, weights_only=True)["model"]["net.bn1.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)


def with_a_foreign_class(path):
    content = torch.load(path, weights_only=True)
    content["state"]["model"]["entries"].append(
        ("x", {"kind": "object", "number": -1, "class": ["subprocess", "Popen"]})
    )
    torch.save(content, path)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "checkpoint": lambda path: path.write_bytes(b""),
    "checksum": flip_a_bit,
    "tensors and plain values": lambda path: path.write_text("<html>Not found</html>"),
    "could run code": lambda path: torch.save({"format": 1, "model": Touch(path.with_name("ran"))}, path),
    "subprocess.Popen": with_a_foreign_class,
    "has format 2": lambda path: torch.save({"format": 2}, path),
    "lacks": lambda path: torch.save({"format": 1}, path),
}


@pytest.mark.parametrize("says", DAMAGE)
def test_a_bad_checkpoint_is_refused_by_name_and_kept(sarl, monkeypatch, says):
    path = stop_early(sarl, monkeypatch) / "checkpoint.pt"
    DAMAGE[says](path)
    before = path.read_bytes()
    for line in (
        sarl.refused(FLAGS),
        sarl.refused(FLAGS, "--loadcheck", path, results="b"),
        sarl("evaluate", path).err,
    ):
        assert str(path) in line and says in line
    assert path.read_bytes() == before and not path.with_name("ran").exists()


def test_a_state_that_cannot_be_saved_is_never_resumed(sarl, monkeypatch):
    monkeypatch.setattr(Er, "begin_task", lambda self, _: setattr(self, "rule", lambda: None))
    stop_early(sarl, monkeypatch)
    assert "model.rule is a function" in sarl.refused(FLAGS)


FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"


def test_files_of_format_1_still_open_and_resume(sarl, tmp_path):
    """`first_task.pt` is from the run whose end is in `run/`. These files are never made again."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "run" / "result.json").read_text())
    accuracy = f"{stored['metrics']['class_il']:.2f}"
    assert accuracy in sarl("report", tmp_path / "run").out
    assert f"[Class-IL]: {accuracy} %" in sarl("evaluate", tmp_path / "run").out
    flags = "--model sarl --dataset seq-digits --num_filters 1 --kw 0.75 --n_epochs 2 --warmup_epochs 0 --batch_size 32"
    resumed = sarl.train(flags, "--buffer_size 8 --precision fp64 --loadcheck", tmp_path / "first_task.pt").result
    assert resumed["run_id"] == stored["run_id"] and resumed["class_il"] == stored["class_il"]
    assert [e["loss"] for e in resumed["epochs"]] == pytest.approx([e["loss"] for e in stored["epochs"]], abs=1e-6)


def test_loadcheck_alone_resumes_in_the_runs_own_folder(sarl, monkeypatch):
    folder = stop_early(sarl, monkeypatch)
    resumed = sarl("--loadcheck", folder / "checkpoint.pt")
    assert resumed.folder == folder
    assert_same_run(resumed, sarl.train(FLAGS, results="straight"))


def test_a_flag_that_an_old_checkpoint_lacks_cannot_be_switched_on(sarl):
    outcome = sarl("--loadcheck", FORMAT_1 / "first_task.pt", "--average_weights 0.9 --base_path", sarl.tmp_path)
    assert outcome.status == 2 and "--average_weights was 0.0, is 0.9" in outcome.err


def test_changed_images_are_refused_however_their_folder_is_spelled(sarl, monkeypatch, tmp_path):
    shutil.copytree(sarl.base_path / "pictures", tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    flags = "--dataset seq-folder --n_tasks 2 --n_epochs 3 --data_dir"
    stop_early(sarl, monkeypatch, flags, "photos")
    next((tmp_path / "photos").rglob("*.png")).unlink()
    assert "the data has changed" in sarl.refused(FLAGS, flags, tmp_path / "photos")
