"""What `report` pools, keeps apart and computes."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from result_fixtures import make_result, presets, report_cells, report_rows, report_text, write_run

from utils.errors import Refusal
from utils.experiments import report
from utils.experiments.collect import results
from utils.results import revisions


def test_metrics_are_means_with_the_sample_deviation(tmp_path, capsys):
    for seed, accuracy in enumerate([40, 50, 66]):
        write_run(tmp_path, "er", seed, matrix=[[80], [accuracy - 20, accuracy + 20]], n_tasks=2)
    assert report_cells(capsys, tmp_path) == [
        {
            **{"Method": "ER", "n": "3", "Class-IL": "52.00 ± 13.11", "Task-IL": "76.00 ± 6.56"},
            **{"AAA": "66.00 ± 6.56", "Forgetting": "48.00 ± 13.11", "Stability": "32.00 ± 13.11"},
            **{"Plasticity": "76.00 ± 6.56", "Trade-off": "44.39 ± 14.10", "Time (s)": "101.00 ± 1.00"},
            **{"Memory (MiB)": "43.00", "Passes/step": "2"},
        }
    ]


def test_one_seed_has_no_spread_and_an_undefined_metric_is_not_zero(tmp_path, capsys):
    write_run(tmp_path, n_tasks=1, extra={"cost": None})
    (row,) = report_cells(capsys, tmp_path)
    assert (row["Class-IL"], row["Forgetting"], row["Memory (MiB)"]) == ("50.00 ± n/a", "n/a", "n/a")


def test_a_metric_that_some_seeds_lack_has_its_own_n(tmp_path, capsys):
    write_run(tmp_path, seed=0)
    write_run(tmp_path, seed=1, extra={"seconds": None})
    assert report_cells(capsys, tmp_path)[0]["Time (s)"] == "100.00 ± n/a n=1"


def test_duplicates_count_once_and_a_disagreement_is_named(tmp_path, capsys):
    first = write_run(tmp_path / "a", seed=0, accuracy=40)
    write_run(tmp_path / "a", seed=1, status="failed")
    write_run(tmp_path / "a", seed=1, accuracy=60, device="cuda:0", notes="again")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert "different results" not in report_text(capsys, tmp_path, first, first / "result.json")
    other = write_run(tmp_path / "c", seed=0, accuracy=99)
    (row,) = report_cells(capsys, tmp_path)
    assert (row["n"], row["Class-IL"]) == ("2", "50.00 ± 14.14")
    assert f"{other} does not" in " ".join(report_text(capsys, tmp_path).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "sign"),
    [
        ({"lr": 0.5}, " lr"),
        ({"precision": "bf16"}, "bf16"),
        ({"new_flag": 3}, "new_flag"),
        ({"buffer_size": 500}, "buffer_size"),
        ({"protocol": "online"}, "online protocol"),
        ({"validation": 10.0}, "validation split (10%)"),
        ({"stop_after": 2}, "stopped after task 2"),
        ({"debug_mode": True}, "smoke runs"),
        ({"task_sizes": [6, 1, 1, 1, 1]}, "6 + 4 x 1 classes"),
        ({"class_order_seed": 0}, "class order seed 0"),
        ({"source_hash": "1a2b3c4d5e6f"}, "ER (code 1a2b3c4d)"),
        ({"revision": 9}, "ER (revision 9)"),
        ({"data": "1a2b"}, "data 1a2b (not the official set)"),
    ],
)
def test_different_runs_are_not_pooled_and_the_difference_is_shown(tmp_path, capsys, change, sign):
    write_run(tmp_path, seed=0)
    assert sign not in report_text(capsys, tmp_path)
    write_run(tmp_path, seed=1, **change)
    assert [row["n"] for row in report_rows(capsys, tmp_path)] == ["1", "1"]
    assert sign in report_text(capsys, tmp_path)


def test_a_result_from_before_a_flag_existed_joins_the_runs_that_have_its_default(tmp_path, capsys):
    old = write_run(tmp_path, seed=0)
    for seed, freeze in ((1, False), (2, True)):
        later = {"flag_defaults": {"freeze": False}, "default_settings": presets("er") | {"freeze": False}}
        write_run(tmp_path, seed=seed, freeze=freeze, extra=later)
    assert [(row["freeze"], row["seeds"]) for row in report_rows(capsys, tmp_path)] == [("0", "0 1"), ("1", "2")]
    config = presets("er") | {"freeze": False}
    report.print_summary([(old, config), (tmp_path / "never", config | {"seed": 1})])
    assert "freeze" not in (text := capsys.readouterr().out) and "1 of 2" in text


def test_a_run_from_before_a_correction_is_marked_and_is_no_baseline(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(revisions.REVISIONS, "er", 2)
    write_run(tmp_path, "er", accuracy=10)
    write_run(tmp_path, "sarl", source_hash="1a2b")
    assert "ER (outdated revision 1) was run before the method was corrected" in report_text(capsys, tmp_path)
    write_run(tmp_path, "er", accuracy=30, revision=2)
    rows = {row["Method"]: row for row in report_cells(capsys, tmp_path, "--baseline", "er")}
    differences = {method: row["Class-IL vs ER"].split()[0] for method, row in rows.items()}
    assert differences == {"ER (outdated revision 1)": "-20.00", "ER": "baseline", "SARL": "+20.00"}
    assert rows["ER"]["Paper's Class-IL"] and not rows["SARL"]["Paper's Class-IL"]
    assert "SARL ran your own or edited code (source_hash=1a2b)" in report_text(capsys, tmp_path)


def test_costs_are_shown_where_a_run_measured_them(tmp_path, capsys):
    write_run(tmp_path, "er")
    cost = {"parameters": 11_173_962, "training_flops": 2.5e15, "peak_memory_bytes": 3 * 2**29}
    write_run(tmp_path, "sarl", extra={"cost": cost})
    headers = "Parameters (M)", "Training PFLOPs", "Peak memory (MiB)"
    cells = [[row[header] for header in headers] for row in report_cells(capsys, tmp_path)]
    assert cells == [["n/a"] * 3, ["11.17", "2.50", "1536.00"]]
    assert float(report_rows(capsys, tmp_path)[1]["flops_mean"]) == 2.5e15


def test_tables_say_which_accuracy_they_show(tmp_path, capsys):
    metrics = {"class_il": 50, "full_test": 35, "avg_incremental": 45}
    write_run(tmp_path / "equal", extra={"metrics": metrics})
    write_run(tmp_path / "unequal", extra={"metrics": metrics, "tasks": [{"0": 9, "1": 9}, {"2": 9}]})
    domains = write_run(tmp_path / "domains", extra={"setting": "domain-il"})
    assert "Full test" not in report_text(capsys, tmp_path / "equal")
    (row,) = report_cells(capsys, tmp_path / "unequal")
    assert (row["Full test"], row["Avg. incremental"]) == ("35.00 ± n/a", "45.00 ± n/a")
    assert "Class-IL is the mean of the tasks'" in report_text(capsys, tmp_path / "unequal", "--rows", "model")
    report.print_summary([(domains, presets("er")), (tmp_path / "never", presets("er") | {"seed": 1})])
    text = capsys.readouterr().out
    assert "Class-IL" not in text and "Domain-IL" in text and "1 of 2" in text


def test_rows_are_one_flat_dict_for_each_run(tmp_path):
    first = write_run(tmp_path, "sarl", 3, accuracy=40, stability=7)
    write_run(tmp_path, "sgd", status="failed")
    (write_run(tmp_path) / "result.json").write_text("{")
    found = results(str(tmp_path))
    ours, other = found.rows()
    expected = {"model": "sarl", "seed": 3, "kw": (0.8,) * 4, "class_il": 40, "seconds": 103, "buffer_bytes": 2**19}
    expected |= {"stability": 40, "flag_stability": 7, "status": "finished", "path": str(first)}
    assert expected.items() <= ours.items() and list(ours) == list(other)
    assert (other["status"], other["kw"], len(found), len(found.problems)) == ("failed", None, 2, 1)
    with pytest.raises(Refusal, match="does not exist"):
        results(tmp_path / "absent")


def test_flags_that_only_belong_to_different_methods_are_left_out(tmp_path, capsys):
    for model in ("sgd", "er", "derpp", "sarl"):
        write_run(tmp_path, model)
    rows = report_cells(capsys, tmp_path, "--metrics", "aaa")
    assert list(rows[0]) == ["Method", "n", "AAA", "backbone", "n_epochs", "lr"]
    assert [row["alpha"] for row in report_rows(capsys, tmp_path)] == ["", "0.1", "", "0.2"]


def test_changes_from_the_presets_are_always_shown(tmp_path, capsys):
    write_run(tmp_path, "derpp", alpha=0.9, precision="bf16")
    write_run(tmp_path, "sarl", precision="bf16")
    assert [row["Changed from presets"] for row in report_cells(capsys, tmp_path)] == ["alpha=0.9", ""]
    assert "Changed from the presets: precision=bf16." in report_text(capsys, tmp_path)


def test_the_flags_of_another_backbone_are_shown(tmp_path, capsys):
    write_run(tmp_path, "er", backbone="resnet18_kwta", kw=[0.3])
    write_run(tmp_path, "sarl")
    assert [row["Changed from presets"] for row in report_cells(capsys, tmp_path)] == ["kw=0.3", ""]


def test_any_two_rows_can_be_told_apart(tmp_path, capsys):
    rng = random.Random(0)
    choices = {"alpha": [0.2, 0.1], "beta": [1.0, 0], "lr": [0.03, 1], "buffer_size": [200, 5], "extra_flag": [1, 2]}
    for trial in range(20):
        for _ in range(rng.randint(2, 8)):
            flags = {flag: rng.choice(values) for flag, values in choices.items() if rng.random() < 0.1 + trial / 27}
            write_run(tmp_path / str(trial), rng.choice(["sarl", "derpp"]), **flags)
        rows = report_cells(capsys, tmp_path / str(trial))
        keys = [tuple(row.values())[: list(row).index("n")] for row in rows]
        assert len(set(keys)) == len(keys)


def test_failed_and_unfinished_seeds_are_counted_and_named(tmp_path, capsys):
    write_run(tmp_path, seed=1)
    failed = write_run(tmp_path, seed=3, accuracy=10, status="failed")
    write_run(tmp_path, seed=5, matrix=[[99]], status="running")
    (row,) = report_cells(capsys, tmp_path)
    assert (row["n"], row["Class-IL"]) == ("1 of 3", "50.00 ± n/a")
    text = " ".join(report_text(capsys, tmp_path).split())
    assert f"n = 1 of 3; seed 3 failed: the loss is nan in task 2, epoch 1 ({failed})" in text
    assert "seed 5 is unfinished, with 1 of 5 tasks done" in text


def test_a_sweep_summary_counts_runs_that_left_no_result(tmp_path, capsys):
    folders = [write_run(tmp_path, seed=0), write_run(tmp_path, seed=1), tmp_path / "never", write_run(tmp_path)]
    (folders[3] / "result.json").write_text("{")
    planned = [(folder, presets("er") | {"seed": seed}) for seed, folder in enumerate(folders)]
    write_run(tmp_path, "sgd")
    report.print_summary([*planned, (tmp_path / "neither", presets("sarl") | {"kw": (0.8,) * 4})])
    text = " ".join(capsys.readouterr().out.split())
    assert "ER: n = 2 of 4; seed 2 has no result" in text and "seed 3 is unreadable" in text
    assert "SARL 0 of 1 n/a" in text and text.count("paper protocol") == 1 and "SGD" not in text


DAMAGE = [
    b"",
    b'{"format": 1, "status": "fin',
    b"\xff\xfe\x00",
    b"[" * 100_000,
    json.dumps(make_result()).replace('"seconds": 100.0', '"seconds": 1e999').encode(),
    *(
        json.dumps(make_result() | change).encode()
        for change in [
            {"format": 99},
            {"config": {}},
            {"class_il": []},
            {"class_il": [[1, 2]]},
            {"class_il": [3]},
            {"metrics": {"aaa": "high"}},
            {"cost": [1]},
            {"seconds": 10**400},
            {"default_settings": "none"},
        ]
    ),
]


def test_damaged_files_are_named_and_stop_nothing(tmp_path, capsys):
    write_run(tmp_path, seed=7)
    damaged = [write_run(tmp_path) / "result.json" for _ in DAMAGE]
    for path, content in zip(damaged, DAMAGE, strict=True):
        path.write_bytes(content)
    text = report_text(capsys, tmp_path)
    assert report.run([str(tmp_path), "--format", "csv"]) == 0
    table, warnings = capsys.readouterr()
    assert all(str(path) in text and str(path) in warnings for path in damaged)
    assert len(table.splitlines()) == 2


def test_differences_are_paired_by_seed(tmp_path, capsys):
    ours, theirs = {1: 52.0, 3: 64.5, 5: 71.0, 9: 20.0}, {5: 70.0, 3: 60.0, 1: 50.0, 7: 99.0}
    for model, accuracies in (("sarl", ours), ("er_ace", theirs)):
        for seed, accuracy in accuracies.items():
            write_run(tmp_path, model, seed, accuracy)
    margin = 4.302653 * np.std([2, 4.5, 1], ddof=1) / 3**0.5
    low, high = f"{2.5 - margin:.2f}", f"{2.5 + margin:.2f}"
    cells = [row["Class-IL vs ER-ACE"] for row in report_cells(capsys, tmp_path, "--baseline", "er-ace")]
    assert cells == ["baseline", f"+2.50 ({low}, +{high}) n=3"]
    row = report_rows(capsys, tmp_path, "--baseline", "er_ace")[1]
    assert [row[f"class_il_diff{part}"] for part in ("", "_low", "_high", "_n")] == ["2.50", low, high, "3"]


def test_each_row_meets_the_baseline_that_fits_it(tmp_path, capsys):
    write_run(tmp_path, "er", accuracy=10)
    write_run(tmp_path, "er", accuracy=20, lr=0.03)
    write_run(tmp_path, "er", accuracy=30, buffer_size=500)
    for size in (200, 500, 1000):
        write_run(tmp_path, "sarl", buffer_size=size)
    write_run(tmp_path, "sgd")
    differences = [row["Class-IL vs ER"].split()[0] for row in report_cells(capsys, tmp_path, "--baseline", "er")]
    assert differences == ["n/a", "baseline", "+10.00", "+30.00", "baseline", "+20.00", "n/a"]
    text = report_text(capsys, tmp_path, "--baseline", "er")
    assert "Several rows of ER fit equally: SGD." in text and "Compared with" in text


@pytest.mark.parametrize(
    ("model", "flags", "figure"),
    [
        ("sarl", {}, "70.97 ± 0.47"),
        ("sarl", {"seed": 4, "device": "cuda:0", "buffer_size": 500}, "75.64 ± 0.36"),
        ("sgd", {}, "19.62 ± 0.05"),
        ("er", {"protocol": "online", "buffer_size": 1000}, "43.83 ± 4.84"),
        ("er", {"dataset": "gcil-cifar100", "weight_dist": "longtail"}, "19.27 ± 0.77"),
        ("er", {"backbone": "vit_small"}, "21.92 ± 1.70"),
        ("sarl", {"alpha": 0.0, "beta": 0.0, "sm_weight": 0.0}, "62.53 ± 0.41"),
        ("sarl", {"kw": [0.9] * 4}, "70.08 ± 1.48"),
        ("er_ace", {"dataset": "seq-cifar100"}, "†27.44 ± 0.64"),
        ("sarl", {"kw": [0.9, 0.8, 0.8, 0.8]}, None),
        ("sarl", {"n_epochs": 1}, None),
        ("sarl", {"buffer_size": 300}, None),
        ("sarl", {"protocol": "mammoth"}, None),
        ("sarl", {"data": "subset"}, None),
        ("sarl", {"validation": 10}, None),
        ("sarl", {"stop_after": 2}, None),
        ("sarl", {"n_tasks": 10}, None),
        ("sarl", {"extra": {"default_settings": None}}, None),
    ],
)
def test_the_papers_figure_stands_only_beside_its_own_settings(tmp_path, capsys, model, flags, figure):
    write_run(tmp_path, model, **flags)
    (row,) = report_cells(capsys, tmp_path)
    assert (row.get("Paper's Class-IL"), row["Class-IL"]) == (figure, "50.00 ± n/a")
    text = report_text(capsys, tmp_path)
    assert ("not measured here" in " ".join(text.split())) == bool(figure)
    assert ("† suspect" in text) == (model == "er_ace")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "figure"),
    [
        ("sarl --dataset seq-cifar100 --buffer_size 500 --seed 3", "55.30"),
        ("joint --dataset seq-tinyimg", "59.99"),
        ("sarl --dataset gcil-cifar100 --weight_dist longtail", "35.26"),
        ("sarl --dataset seq-cifar10 --alpha 0 --beta 0 --op_weight 0", "61.60"),
        ("sarl_online --dataset seq-cifar10 --protocol online --num_filters 64", "57.21"),
        ("derpp --dataset seq-cifar100 --protocol online", "11.79"),
        ("sarl --dataset seq-cifar10 --kw 0.9 0.9 0.9 0.9 --alpha 1", "64.04"),
        ("sarl --dataset seq-cifar10 --backbone resnet18", None),
    ],
)
def test_real_commands_meet_their_cell_of_the_paper(tmp_path, capsys, command, figure):
    from utils.experiments.configuration import resolve

    plan = resolve(["--model", *command.split()])
    write_run(tmp_path, extra={"config": plan.config, "default_settings": plan.default_settings})
    assert report_rows(capsys, tmp_path)[0].get("paper_class_il_mean") == figure


@pytest.mark.parametrize("width", [80, 120])
def test_text_fits_the_terminal_and_loses_no_column(tmp_path, capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    for model in ("er", "er_ace", "sarl"):
        write_run(tmp_path, model)
        write_run(tmp_path, model, buffer_size=500)
    text = report_text(capsys, tmp_path)
    assert max(map(len, text.splitlines())) <= width
    assert all(header in text for header in report_cells(capsys, tmp_path)[0])


def test_results_are_found_where_training_puts_them(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, model in (("data/results", "er"), ("base/results", "sgd"), ("data/mine", "sarl")):
        write_run(tmp_path / folder, model)
    ways = [[], ["--base_path", "base"], ["--results-path=mine"], ["--results_path", tmp_path / "base"]]
    assert [report_rows(capsys, *way)[0]["model"] for way in ways] == ["er", "sgd", "sarl", "sgd"]


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["absent"], "absent does not exist"),
        (["empty"], "no readable result.json"),
        ([".", "--baseline", "derp"], "did you mean derpp"),
        ([".", "--metrics", "forgeting"], "did you mean forgetting"),
        ([".", "--output", "table.xlsx"], "does not tell the format"),
        ([".", "--output", "run0000/result.json", "--format", "csv"], "file of results"),
        ([".", "--output", "run0000/result.json/table.md"], "cannot write"),
        ([".", "--base_path", "data"], "not both"),
    ],
)
def test_bad_requests_are_refused(tmp_path, monkeypatch, argv, cause):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path, "derpp")
    (tmp_path / "empty").mkdir()
    with pytest.raises(Refusal, match=cause):
        report.run(argv)


@pytest.mark.slow
def test_a_table_needs_no_torch_no_matplotlib_and_no_unicode_terminal(tmp_path):
    write_run(tmp_path, "er_ace")
    script = (
        "import sys, main; sys.stdout.reconfigure(encoding='ascii'); "
        "main.main(['report', sys.argv[1]]); assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1], capture_output=True)
    assert done.returncode == 0 and b"50.00" in done.stdout, done.stderr
