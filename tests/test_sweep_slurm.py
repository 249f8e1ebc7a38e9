"""A sweep on a real Slurm, which the test starts for itself. It has no GPU, so those get stand-in commands."""

import json
import os
import pickle
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from runs import assert_same_run
from slurm_cluster import Unavailable, private_cluster, wait_until
from sweeps import folders, in_training, log, outcome

from utils.experiments.sweep import liveness, slurm

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

NAME = "=a <b> & 'c' \"d\" #e $(f)"
EPOCHS = {"er": 40, "sarl": 1}  # er runs long enough to be interrupted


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
        options = "--seed 1 2 --threads 1 --checkpoint_every 0 --slurm --partition main --time 0:30:00 --mem 1G"
        return sarl("sweep", path, shlex.join(flags), options, *more)

    def interrupt():
        """Signal er's two seeds as they train; USR2 says that time is nearly up. Gives the queue before."""
        signals = {0: "KILL", 1: "USR2"}
        queue = wait_until(lambda: cluster("squeue", "--noheader", "--array", "--format=%F %P %l %m")).splitlines()
        while signals:
            task = wait_until(lambda: [task for task in signals if in_training(root, f"er/*seed{task + 1}*")])[0]
            job = cluster("squeue", "--noheader", f"--jobs={queue[0].split()[0]}_{task}", "--format=%A")
            cluster("scancel", "--signal", signals.pop(task), f"{job}.0")
        return queue

    with ThreadPoolExecutor() as pool:
        queue, followed = pool.submit(interrupt), sweep("--overwrite")
    array = re.search(r"Submitted 4 run\(s\) as Slurm job (\d+), in 4 task", followed.err)[1]
    assert queue.result() == [f"{array} main 30:00 1G"] * 4
    killed, requeued = folders(root, "er/*")
    (error,) = [line for line in followed.err.splitlines() if line.startswith("error: ")]
    assert followed.status == 1 and "1 of 2" in followed.out
    assert "er seq-cifar10 n_epochs=40 seed=1 did not finish" in error
    assert "Restarts=1" in cluster("scontrol", "show", "job", f"{array}_1")
    assert "Stopped in task" in log(requeued) and "Resuming from" in log(requeued)

    last = sweep()
    assert last.status == 0 and "Submitted 1 run(s)" in last.err and "Resuming from" in log(killed)
    for model, epochs in EPOCHS.items():
        for seed, folder in zip((1, 2), folders(root, f"{model}/*"), strict=True):
            assert_same_run(outcome(folder), sarl.train(f"--model {model} --n_epochs {epochs} --seed {seed}"))


def test_a_preempted_job_requeues_and_is_not_submitted_twice(sarl, cluster, tmp_path):
    flags = f"--model er --n_epochs {EPOCHS['er']} --threads 1 --checkpoint_every 0"
    command = shlex.join(sarl.command(flags, "--slurm"))
    assert sarl("sweep", command, "--detach").status == 0
    (folder,) = wait_until(lambda: in_training(tmp_path / "results"))
    cluster("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    followed = sarl("sweep", command)
    assert followed.status == 0 and "1 run(s) are already queued" in followed.err and "Submitted" not in followed.err
    assert "Stopped in task" in log(folder) and "Resuming from" in log(folder)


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


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Slurm's commands, which accept any job and never run it."""
    pytest.importorskip("submitit")
    (folder := tmp_path / "bin").mkdir()
    for name, script in {"sbatch": "echo Submitted batch job 7", "squeue": "true", "srun": "true"}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_runs_are_packed_onto_a_jobs_gpus_and_options_stay_text(sarl, stand_ins, tmp_path):
    flags = "--model sgd --seed 1 2 3 4 5 --device auto --slurm --detach --gpus a100:2 --runs_per_job 3 --jobs 1"
    command = sarl.command(flags, "--sbatch", shlex.quote(f"comment={NAME}"), "exclusive", results=NAME)
    assert sarl("sweep", shlex.join(command)).status == 0
    folder = tmp_path / NAME / "slurm"
    lines = [shlex.split(line) for line in (folder / "7_submission.sh").read_text().splitlines()]
    asked = {"--array=0-1%1", "--gres=gpu:a100:2", "--cpus-per-task=6", f"--comment={NAME}", "--exclusive"}
    assert asked <= {word for line in lines if line[:1] == ["#SBATCH"] for word in line}
    assert [line[-1] for line in lines if line[:1] == ["srun"]] == [str(folder)]
    jobs = [pickle.loads((folder / f"7_{task}_submitted.pkl").read_bytes()).args[1] for task in (0, 1)]
    devices = [[json.loads(word)[-2] for word in words if word.startswith("[")] for words in jobs]
    assert devices == [[f"--device=cuda:{index}" for index in pack] for pack in ("010", "01")]


def test_slurm_is_never_chosen_unasked_but_a_job_that_may_be_live_is_not_run_again(sarl, stand_ins, tmp_path):
    assert sarl("sweep", shlex.join(sarl.command("--model sgd --slurm --detach"))).status == 0
    (stand_ins / "squeue").write_text("#!/bin/sh\necho no controller >&2; exit 1\n")
    refused = sarl("sweep", shlex.join(sarl.command("--model sgd")))
    assert refused.status == 2 and "no controller" in refused.err and liveness.TICKET_FILE in refused.err

    (folders(tmp_path / "results")[0] / liveness.TICKET_FILE).unlink()
    local = sarl("sweep", shlex.join(sarl.command("--model sgd --fast 0")))
    assert local.status == 0 and "running on cpu" in local.err
