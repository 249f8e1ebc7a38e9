"""Processors that share a name are told apart, in reports, in benchmarks and when a run resumes."""

import pytest

from benchmarks import timing
from utils.engine import environment

SGD = "--model sgd --dataset seq-digits --n_epochs 1 --num_filters 2 --device cpu"
EPYC = "vendor_id\t: AuthenticAMD\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: AMD EPYC\n"


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "CPU_INFO", tmp_path / "cpuinfo")
    return environment.CPU_INFO.write_text


def test_a_report_names_each_generation_that_its_times_come_from(sarl, move_to):
    folders = []
    for seed, generation in enumerate([(25, 1), (26, 2)]):
        move_to(EPYC.format(*generation))
        folders.append(sarl.train(SGD, f"--stop_after 1 --seed {seed}").folder)
    report = sarl("report", *folders, "--metrics time").out
    assert "AMD EPYC (family 25 model 1)" in report and "AMD EPYC (family 26 model 2)" in report


@pytest.mark.parametrize(
    ("before", "announced"),
    [(EPYC.format(25, 1), True), (EPYC.format(26, 2), False), ("model name\t: AMD EPYC\n", False)],
    ids=["another", "the same", "unknown"],
)
def test_resuming_on_another_generation_is_announced(sarl, move_to, before, announced):
    move_to(before)
    first = sarl.train(SGD, "--stop_after 1")
    move_to(EPYC.format(26, 2))
    resumed = sarl.train(SGD, "--stop_after 2 --loadcheck", first.folder)
    assert ("rounding may differ" in resumed.err) == announced
    assert ("family 25 model 1 is now family 26 model 2" in resumed.err) == announced


def test_a_benchmark_names_the_generation_in_its_heading(move_to, capsys):
    move_to(EPYC.format(26, 2))
    timing.parse(timing.make_parser(None, 0), ["--device", "cpu"])
    assert capsys.readouterr().out.startswith("AMD EPYC (family 26 model 2), ")
