"""`report` over Mammoth's logs.pyd."""

import numpy as np
import pytest
from result_fixtures import log_line, report_cells, report_rows, report_text, write_log, write_run

ROWS = [[90.0], [50.0, 80.0]]
MASKED = [[90.0], [85.0, 95.0]]


def test_a_log_and_its_twin_make_one_row_beside_ours(tmp_path, capsys):
    write_run(tmp_path / "ours", "er_ace", n_tasks=2)
    for scenario, rows in (("class-il", ROWS), ("task-il", MASKED)):
        lines = [log_line(rows, "er-ace", seed, conf_jobnum=f"job{seed}") for seed in (0, 1)]
        write_log(tmp_path, "".join(lines), scenario, "er_ace")
    ours, theirs = report_cells(capsys, tmp_path)
    assert (ours["Method"], ours["n"], theirs["Method"], theirs["n"]) == ("ER-ACE", "1", "ER-ACE (Mammoth)", "2")
    scores = [theirs[name] for name in ("Class-IL", "Task-IL", "AAA", "Forgetting", "Time (s)")]
    assert scores == ["65.00 ± 0.00", "90.00 ± 0.00", "77.50 ± 0.00", "40.00 ± 0.00", "n/a"]
    assert report_cells(capsys, tmp_path, "--baseline", "er_ace")[1]["Class-IL vs ER-ACE"] == "baseline"
    for half in ("class-il", "task-il"):
        (row,) = report_rows(capsys, tmp_path / half)
        assert (row["class_il_mean"], row["task_il_mean"]) == ("65.00", "90.00")


@pytest.mark.parametrize(
    ("scenario", "rows", "expected"),
    [("class-il", ROWS, ("65.00", "n/a")), ("task-il", ROWS, ("n/a", "65.00")), ("class-il", [[0]], ("n/a", "n/a"))],
)
def test_what_a_log_lacks_is_undefined(tmp_path, capsys, scenario, rows, expected):
    write_log(tmp_path, log_line(rows), scenario)
    (row,) = report_rows(capsys, tmp_path)
    assert (row["class_il_mean"], row["task_il_mean"]) == expected


def test_a_log_out_of_its_folders_is_not_taken_for_class_il(tmp_path, capsys):
    (tmp_path / "logs.pyd").write_text(log_line(ROWS))
    assert report_cells(capsys, tmp_path)[0]["Accuracy"] == "65.00 ± n/a"
    assert "scenario unknown" in report_text(capsys, tmp_path)


def test_a_log_with_averages_alone(tmp_path, capsys):
    write_log(tmp_path, log_line([], raw="'accmean_task1': 90.0, 'accmean_task2': 70.0"), "domain-il")
    (row,) = report_cells(capsys, tmp_path)
    assert (row["Domain-IL"], row["AAA"], row["Forgetting"]) == ("70.00 ± n/a", "80.00 ± n/a", "n/a")


def test_wrapped_arrays_windows_line_ends_and_a_class_order_for_each_seed(tmp_path, capsys):
    orders = [f"'class_order': {np.random.default_rng(seed).permutation(100)!r}, " for seed in (0, 1)]
    text = "".join(log_line(ROWS, seed=seed, permute_classes=True, raw=orders[seed]) for seed in (0, 1))
    assert text.count("\n") > 2
    write_log(tmp_path, "\ufeff" + text.replace("\n", "\r\n") + "\r\n")
    assert [row["n"] for row in report_rows(capsys, tmp_path)] == ["2"]


def test_unseeded_launches_all_count_and_repeats_do_not(tmp_path, capsys):
    unseeded = log_line(ROWS, seed=None)
    write_log(tmp_path, unseeded * 2 + log_line(ROWS, seed=None) + log_line(ROWS, seed=1) + log_line(ROWS, seed=1))
    assert [row["n"] for row in report_rows(capsys, tmp_path)] == ["3"]


@pytest.mark.parametrize(
    ("rows", "flags", "aaa", "validation"),
    [
        ([[10.0], ROWS[0], [20.0, 30.0], ROWS[1]], {"eval_epochs": 25}, "77.50", ""),
        ([*ROWS, [1.0, 2.0]], {}, "77.50", "1"),
        ([[10.0], ROWS[0], [20.0, 30.0], ROWS[1], [1.0, 2.0]], {"eval_epochs": 25}, "77.50", "1"),
        ([*ROWS, [1.0, 2.0, 3.0]], {"stop_after": 2}, "77.50", "1"),
        (ROWS[1:], {"joint": 1}, "n/a", ""),
    ],
)
def test_extra_evaluations_are_not_taken_for_tasks(tmp_path, capsys, rows, flags, aaa, validation):
    write_log(tmp_path, log_line(rows, **flags))
    (row,) = report_rows(capsys, tmp_path)
    assert (row["class_il_mean"], row["aaa_mean"], row["validation"]) == ("65.00", aaa, validation)


def test_nothing_is_evaluated_and_bad_lines_are_named(tmp_path, capsys):
    marker = tmp_path / "evaluated"
    call = log_line(ROWS, raw=f"'notes': open({str(marker)!r}, 'w'), ")
    bad = [
        log_line(ROWS)[:80] + "\n",
        "[1, 2]\n",
        "(" * 5000 + "\n",
        "{\0}\n",
        log_line([]),
        log_line(ROWS, eval_future=1),
    ]
    path = write_log(tmp_path, call + "".join(bad))
    text = report_text(capsys, tmp_path)
    assert [line for line in range(1, 9) if f"{path} line {line} cannot be read" in text] == [2, 3, 4, 5, 6, 7]
    assert "65.00" in text and not marker.exists()


def test_our_own_line_is_not_counted_beside_its_result(tmp_path, capsys):
    write_run(tmp_path / "ours", "derpp", n_tasks=2, extra={"run_id": "derpp-s0-1a2b"})
    for scenario in ("class-il", "task-il"):
        write_log(tmp_path, log_line(ROWS, sarl_run_id="derpp-s0-1a2b", conf_jobnum=None), scenario)
    assert [row["Method"] for row in report_cells(capsys, tmp_path)] == ["DER++"]
    assert [row["Method"] for row in report_cells(capsys, tmp_path / "class-il")] == ["DER++ (logs.pyd)"]
