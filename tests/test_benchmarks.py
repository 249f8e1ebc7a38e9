"""The benchmarks run and print their tables. The sizes are the smallest, and no time is judged."""

import io
import json
import sys

import pytest
import torch
from result_fixtures import table_rows

from benchmarks import gpu, kwta, scale, step, synthetic, timing, versus_avalanche, whole_run, workload
from datasets.utils.cifar import load_cifar
from datasets.utils.tiny_imagenet import load_tiny_imagenet

SMALLEST = ["--device", "cpu", "--num_filters", "2", "--seconds", "0"]


@pytest.fixture(autouse=True)
def one_round(monkeypatch):
    monkeypatch.setattr(timing, "MIN_ROUNDS", 1)


def rows(capsys):
    """The printed tables' rows, by their first cell."""
    return {first: rest for first, *rest in table_rows(capsys.readouterr().out)}


def test_speeds_are_ratios_within_a_round_and_the_warm_up_is_not_counted(monkeypatch, capsys):
    monkeypatch.setattr(timing, "MIN_ROUNDS", 3)
    slow, fast = iter([9, 0.004, 0.008, 0.006]), iter([9, 0.001, 0.004, 0.002])
    timing.print_ratios(timing.interleave({"slow": slow.__next__, "fast": fast.__next__}, 0))
    assert rows(capsys)["fast"] == ["2.00", "3.00×", "2.00 to 4.00"]


@pytest.mark.slow
def test_the_ladder_has_the_plain_path_the_default_path_the_floor_and_a_profile(capsys):
    step.main([*SMALLEST, "--profile", "--flags=--n_tasks 2 --batch_size 2"])
    expected = step.PLAIN, f"+ Winograd {step.DEFAULT}", "floor: the convolutions alone", "all else, and Python"
    assert set(expected) <= rows(capsys).keys()


@pytest.mark.slow
def test_k_winners_is_timed_on_a_runs_net(sarl, monkeypatch, capsys):
    monkeypatch.setattr(kwta, "IMAGES", 2)
    run = sarl.train("--model sgd --stop_after 1")
    kwta.main([*SMALLEST, "--checkpoint", str(run.folder), "--base_path", str(sarl.base_path)])
    assert {"ReLU", "k-WTA 0.7", "k-WTA 0.8", "k-WTA 0.9", "kthvalue, whole net"} <= rows(capsys).keys()


@pytest.mark.slow
def test_a_worker_reports_the_bytes_of_a_full_buffer(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    scale.main([*SMALLEST, "--model", "er", "--worker", "5000", "2"])
    report = json.loads(capsys.readouterr().out.rpartition(timing.REPORT)[2])
    assert report["buffer_bytes"] == pytest.approx(5000 * (3 * 32 * 32 + 8), rel=0.001)


def test_a_worker_that_ends_early_is_named():
    worker = timing.Worker("-c", f"input(); print({timing.REPORT + json.dumps({'seconds': 2})!r}); exit(3)")
    assert worker() == 2
    with pytest.raises(SystemExit, match="status 3"):
        worker()
    worker.close()


def test_a_step_that_fell_back_is_not_timed():
    model = workload.last_task(torch.device("cpu"), "--model", "sgd", "--num_filters", 2, "--n_tasks", 1)
    with pytest.raises(SystemExit, match="cuda graph: broken"):
        workload.training(model, 1, workload.StepPath(True, fallbacks=["cuda graph: broken"]))()


@pytest.mark.slow
def test_synthetic_files_are_read_as_the_benchmarks(tmp_path):
    for write in (synthetic.write_cifar100, synthetic.write_tiny_imagenet):
        write(tmp_path, 2)
    cifar, tiny = load_cifar(100, tmp_path), load_tiny_imagenet(tmp_path, tmp_path / "cache")
    assert (cifar.train.images.shape, tiny.train.images.shape) == ((200, 32, 32, 3), (400, 64, 64, 3))


@pytest.mark.slow
def test_a_whole_run_gives_its_time_and_peak(capsys):
    flags = "--per_class 1 --model sgd --backbone mnistmlp --n_epochs 1 --stop_after 1 --device cpu --threads 1"
    whole_run.main(flags.split())
    out = capsys.readouterr().out
    assert "peak of main memory" in out and "1 task(s), 1 steps" in out


def test_the_gpu_command_writes_each_part_and_marks_those_that_fail(tmp_path):
    parts = [("-c 'print(6 * 7)'", 30), ("-c 'exit(3)'", 30)]
    assert gpu.run_parts(parts, tmp_path / "figures.md", 60) == 1
    assert "\n42\n" in (text := (tmp_path / "figures.md").read_text()) and "FAILED with status 3" in text
    assert gpu.run_part("-c 'import time; time.sleep(60)'", 0.1)[0] == "FAILED to end in time"
    assert all((gpu.ROOT / word).exists() for part, _ in gpu.PARTS for word in part.split() if word.endswith(".py"))


def test_what_is_missing_is_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "avalanche", None)
    for main, argv, word in ((gpu.main, [], "no CUDA device"), (versus_avalanche.main, SMALLEST, "avalanche-lib")):
        with pytest.raises(SystemExit):
            main(argv)
        assert word in capsys.readouterr().err.splitlines()[-1]
