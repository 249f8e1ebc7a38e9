"""Training, resuming, sweeping and reporting without what Windows lacks."""

import io
import os
import runpy
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch._dynamo  # noqa: F401  (libraries go by the real system, so they are imported before anything is taken away)
from runs import ROOT

from models.sgd import Sgd
from utils import atomic
from utils.errors import Refusal
from utils.experiments.sweep import worker

LACKING = {
    os: "sysconf fork killpg getpgid setsid getuid sched_getaffinity wait4 statvfs fchmod O_DIRECTORY",
    signal: "SIGUSR1 SIGUSR2 SIGKILL SIGHUP SIGPIPE SIGALRM pthread_sigmask sigpending",
}
NOTES = "β → 漢"


@pytest.fixture
def windows(monkeypatch, tmp_path):
    for module, names in LACKING.items():
        for name in names.split():
            monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "cp1252")
    exists, replace, start, tries = Path.exists, Path.replace, subprocess.Popen.__init__, Counter()
    monkeypatch.setattr(
        Path, "exists", lambda path, **options: path.parts[1:2] != ("proc",) and exists(path, **options)
    )

    def replace_unless_open(source, target):
        """Somebody is reading each file at the first try."""
        tries[target] += 1
        if tries[target] == 1 and Path(target).exists():
            raise PermissionError(13, "Access is denied")
        tries[target] = 0
        return replace(source, target)

    def start_python_only(process, command, **options):
        if command[0] != sys.executable:
            raise FileNotFoundError(2, "The system cannot find the file specified")
        start(process, command, **options)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(subprocess.Popen, "__init__", start_python_only)


@pytest.mark.slow
def test_a_run_is_stopped_resumed_swept_and_reported(sarl, windows, monkeypatch):
    flags, stops = ["--model sgd --notes", Path(NOTES)], [signal.SIGINT]
    monkeypatch.setattr(Sgd, "end_epoch", lambda *_: stops and signal.raise_signal(stops.pop()))
    assert sarl.attempt(*flags).status == 130
    resumed = sarl.train(*flags)
    assert "Resuming" in resumed.out and "peak_memory_bytes" not in resumed.result["cost"]
    swept = sarl("sweep", shlex.join(sarl.command(*flags)))
    assert swept.status == 0 and "1 finished" in swept.err
    report = sarl("report", sarl.tmp_path / "results")
    assert report.status == 0 and f"{resumed.result['metrics']['class_il']:.2f}" in report.out


def test_a_worker_starts_and_its_log_is_read(windows, monkeypatch, tmp_path):
    runpy.run_path(str(ROOT / "utils/experiments/sweep/slurm_task.py"))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    monkeypatch.setattr(worker, "MAIN", [sys.executable, "-S", "-c", "import sys; print(sys.argv[1])"])
    child = worker.Worker(tmp_path, [NOTES])
    child.process.wait()
    assert child.status() == 0 and worker.latest_lines(tmp_path) == [NOTES]


def test_a_worker_is_stopped_when_the_pipe_from_its_sweep_closes(windows, monkeypatch, tmp_path):
    monkeypatch.setattr(worker, "MAIN", [sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    child = worker.Worker(tmp_path, [])
    child._guard.communicate()
    assert child.process.wait(30) == -signal.SIGTERM


def test_a_file_that_stays_open_is_named_and_left_whole(windows, monkeypatch, tmp_path):
    atomic.write_text(path := tmp_path / "result.json", "old")
    monkeypatch.setattr(atomic, "PATIENCE_SECONDS", -1)
    with pytest.raises(Refusal, match=r"result\.json: Access is denied"):
        atomic.write_text(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
