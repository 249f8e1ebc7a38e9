"""A sweep on a real Slurm, which the test starts for itself."""

import os
import re
import shlex

import pytest
from runs import assert_same_run
from slurm_cluster import Unavailable, private_cluster, wait_until
from sweeps import folders, in_training, log, outcome

from utils.experiments.sweep import liveness, slurm

NAME = "=a <b> & 'c' \"d\" #e $(f)"
EPOCHS = {"er": 40, "sgd": 1, "sarl": 1}  # er runs long enough to be interrupted


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("submitit")
    try:
        with private_cluster() as running, pytest.MonkeyPatch.context() as patch:
            patch.setenv("SLURM_CONF", str(running.configuration))
            patch.setattr(liveness, "SQUEUE_SECONDS", 0.5)
            patch.setattr(slurm, "POLL_SECONDS", 0.5)
            yield running
    except Unavailable as reason:
        if os.environ.get("SARL_REQUIRE_SLURM"):
            raise
        pytest.skip(str(reason))


def test_a_killed_job_is_named_and_a_timed_out_one_requeues(sarl, cluster, tmp_path):
    path, root = tmp_path / "sweep.yaml", tmp_path / NAME
    path.write_text("runs:\n" + "".join(f"- {{model: {model}, n_epochs: {n}}}\n" for model, n in EPOCHS.items()))
    flags = [word for word in sarl.command(results=NAME) if word not in ("--n_epochs", "1")]

    def sweep(*more):
        options = "--seed 1 2 3 --threads 1 --checkpoint_every 0 --slurm --partition main --time 0:30:00 --mem 1G"
        return sarl("sweep", path, shlex.join(flags), options, *more)

    first = sweep("--overwrite --detach")
    array = re.search(r"Submitted 9 run\(s\) as Slurm job (\d+), in 9 task", first.err)[1]
    again = sweep("--detach")
    assert again.status == 0 and "9 run(s) are live" in again.err and "Submitted" not in again.err
    assert (
        cluster("squeue", "--noheader", "--array", "--format=%F %P %l %m").splitlines()
        == [f"{array} main 30:00 1G"] * 9
    )

    signals = {"er/*seed1*": ("KILL", f"{array}_0"), "er/*seed2*": ("USR2", f"{array}_1")}  # USR2: time is nearly up
    while signals:
        due = wait_until(lambda: [pattern for pattern in signals if in_training(root, pattern)])[0]
        cluster("scancel", "--signal", *signals.pop(due))
    killed, requeued, _ = folders(root, "er/*")

    followed = sweep()
    (error,) = [line for line in followed.err.splitlines() if line.startswith("error: ")]
    assert followed.status == 1 and "Submitted" not in followed.err and "2 of 3" in followed.out
    assert "er seq-cifar10 n_epochs=40 seed=1 did not finish" in error
    assert "Restarts=1" in cluster("scontrol", "show", "job", f"{array}_1")
    assert "Stopped in task" in log(requeued) and "Resuming from" in log(requeued)

    last = sweep()
    assert last.status == 0 and "Submitted 1 run(s)" in last.err and "Resuming from" in log(killed)
    for model, epochs in EPOCHS.items():
        for seed, folder in zip((1, 2, 3), folders(root, f"{model}/*"), strict=True):
            assert_same_run(outcome(folder), sarl.train(f"--model {model} --n_epochs {epochs} --seed {seed}"))


def test_runs_share_a_job_and_a_percent_sign_stays_text(sarl, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = "--model sgd --seed 1 2 --fast 0 --threads 1 --slurm --runs_per_job 2"
    done = sarl("sweep", shlex.join(sarl.command(flags, results="100%j%a")))
    assert done.status == 0 and "in 1 task(s) with 2 CPU(s)" in done.err
    assert len(folders(tmp_path / "100%j%a")) == 2


@pytest.mark.parametrize("flags, cause", [("--partition absent", "invalid partition"), ("--device cuda", "gres")])
def test_what_slurm_refuses_is_one_line(sarl, cluster, flags, cause):
    done = sarl("sweep", shlex.join(sarl.command("--model sgd --slurm", flags)))
    assert done.status == 2 and "Slurm refused" in done.err.splitlines()[-1] and cause in done.err.lower()
