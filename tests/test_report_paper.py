"""The table that papers print: `report --rows ... --columns ...`, names, order and --per_seed."""

import random
import re
import statistics
from xml.etree import ElementTree

import pytest
from result_fixtures import presets, report_cells, report_rows, report_text, table_rows, write_run

from models import model_names
from utils.errors import Refusal
from utils.experiments import report
from utils.experiments.sweep.options import parse_options
from utils.experiments.sweep.summary import print_tables
from utils.results import page
from utils.results.naming import METHODS

ACCURACY = {"joint": 90, "sgd": 20, "er": 40, "derpp": 60, "sarl": 55}
BY_BUFFER = ("--rows", "model", "--columns", "dataset", "buffer_size", "--metrics", "class_il")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Two seeds, 2 apart. A larger buffer adds 10 and helps SARL by 10 more; CIFAR-100 takes 5, and lacks DER++."""
    root = tmp_path_factory.mktemp("results")
    for dataset, drop in (("seq-cifar10", 0), ("seq-cifar100", 5)):
        for model, accuracy in ACCURACY.items():
            gains = {200: 0, 500: 20 if model == "sarl" else 10} if "buffer_size" in presets(model) else {None: 0}
            for size, gain in gains.items() if (model, drop) != ("derpp", 5) else ():
                for seed in (0, 1):
                    flags = {"dataset": dataset, **({"buffer_size": size} if size else {})}
                    write_run(root, model, seed, accuracy + gain - drop + 2 * seed - 1, **flags)
    return root


def grid(capsys, *argv):
    """The Markdown table, with its means alone."""
    text = report_text(capsys, *argv, "--format", "md", "--digits", "0")
    return [[cell.replace(" ± 1", "") for cell in row] for row in table_rows(text)]


def test_methods_by_dataset_and_buffer(results, capsys):
    header, *rows = grid(capsys, results, *BY_BUFFER)
    assert header == ["Method", *(f"Class-IL, Seq-CIFAR{c}, Buffer {b}" for c in (10, 100) for b in (200, 500))]
    assert rows == [
        ["Joint", "90", "90", "85", "85"],
        ["SGD", "20", "20", "15", "15"],
        ["ER", "40", "50", "35", "45"],
        ["DER++", "**60**", "70", "–", "–"],
        ["SARL", "55", "**75**", "**50**", "**70**"],
    ]


def test_the_best_is_found_within_a_buffer_size_and_less_forgetting_is_better(results, capsys):
    assert grid(capsys, results, "--columns", "dataset", "--where", "dataset=seq-cifar10", "model=sgd,ER,DER++",
                "--metrics", "class_il", "forgetting")[1:] == [
        ["–", "SGD", "20", "70"],
        ["200", "ER", "40", "50"],
        ["", "DER++", "**60**", "**30**"],
        ["500", "ER", "50", "40"],
        ["", "DER++", "**70**", "**20**"],
    ]  # fmt: skip


def test_methods_across_the_top_with_names_and_order(results, tmp_path, capsys):
    (tmp_path / "paper.yaml").write_text("names: {sarl: Mine, seq-cifar10: C10}\norder: [sarl, 500]\nrows: dataset\n")
    flags = (
        "--rows",
        "dataset",
        "buffer_size",
        "--columns",
        "model",
        "--metrics",
        "class_il",
        "--where",
        "model=sgd,sarl",
    )
    names = "--config", tmp_path / "paper.yaml", "--names", "sarl=Ours (k=2)", "buffer_size=M", "class_il=A"
    assert grid(capsys, results, *flags, *names)[:3] == [
        ["Dataset", "M", "A, Ours (k=2)", "A, SGD"],
        ["C10", "500", "**75**", "20"],
        ["", "200", "**55**", "20"],
    ]
    plain = report_cells(capsys, results, "--where", "dataset=seq-cifar10", "buffer_size=200", "--order", "sarl", "er")
    assert [row["Method"] for row in plain] == ["Joint", "SGD", "SARL", "ER", "DER++"]


def test_every_format_has_the_same_table(results, capsys):
    flags = results, *BY_BUFFER, "--caption", "Main results", "--label", "tab:main"
    text, latex = (report_text(capsys, *flags, "--format", kind) for kind in ("text", "latex"))
    assert re.search(r"-+ Seq-CIFAR10 -+  -+ Seq-CIFAR100 -+\nMethod +Buffer 200 +Buffer 500", text)
    assert re.search(r"DER\+\+ +\*60.00 ± 1.41 +70.00 ± 1.41 +– +–\n", text) and text.startswith("Main results")
    assert r"DER++ & \textbf{60.00 $\pm$ 1.41} & 70.00 $\pm$ 1.41 & -- & -- \\" in latex
    assert r"\multicolumn{2}{c}{Seq-CIFAR100} \\" + "\n" + r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in latex
    assert "\\caption{Main results}\n\\label{tab:main}" in latex
    row = report_rows(capsys, *flags)[3]
    assert [row["model"], *(row[f"Seq-CIFAR{c} Buffer 500 class_il_mean"] for c in (10, 100))] == ["DER++", "70.00", ""]


def test_the_page_has_spanning_headings_and_bold(results, capsys, monkeypatch):
    monkeypatch.setattr(report, "MAX_DRAWN", 0)
    html = report_text(capsys, results, *BY_BUFFER, "--format", "html").removeprefix(page.HEAD)
    table = ElementTree.fromstring(re.search("<table>.*</table>", html, re.DOTALL)[0])
    spans = [(cell.text, cell.get("colspan")) for cell in table.iterfind(".//th[@colspan]")]
    assert spans == [("Class-IL", "4"), ("Seq-CIFAR10", "2"), ("Seq-CIFAR100", "2")]
    assert [cell.text[:2] for cell in table.iter("strong")] == ["60", "75", "50", "70"]


@pytest.mark.slow
def test_no_layout_averages_or_loses_a_row(tmp_path, capsys):
    rng = random.Random(0)
    choices = {"dataset": ["seq-cifar10", "other"], "buffer_size": [200, 5], "lr": [0.03, 1], "n_tasks": [5, 2]}
    choices |= {"data": ["official", "1a2b"], "validation": [None, 10], "source_hash": ["a1", "b2"], "alpha": [0, 1]}
    for trial in range(25):
        root = tmp_path / str(trial)
        for accuracy in range(10, 18):
            flags = {flag: rng.choice(values) for flag, values in choices.items() if rng.random() < trial / 30}
            write_run(root, rng.choice(["er", "derpp", "sgd"]), accuracy=accuracy, **flags)
        axes = rng.sample(["model", "dataset", "buffer_size", "lr", "n_tasks", "validation"], 3)
        text = report_text(capsys, root, "--rows", axes[0], "--columns", *axes[1:], "--metrics", "class_il")
        expected = {row["class_il_mean"] for row in report_rows(capsys, root)}
        assert set(re.findall(r"\b1\d\.\d\d\b", text)) == expected, axes


def test_what_would_share_a_cell_is_told_apart(tmp_path, capsys):
    for flags in ({}, {"kw": [0.3]}, {"n_tasks": 2}, {"validation": 10.0}):
        write_run(tmp_path, "sarl", **flags)
    flags = tmp_path, "--columns", "dataset", "--metrics", "class_il"
    assert grid(capsys, *flags)[:3] == [
        ["Method", "Class-IL, Seq-CIFAR10 (2 tasks)", "Class-IL, Seq-CIFAR10 (5 tasks)"],
        ["SARL", "50", "50"],
        ["SARL, kw=0.3", "–", "50"],
    ]
    assert grid(capsys, *flags, "--names", "sarl kw=.30=Sparser")[2][0] == "Sparser"
    assert "### Mine (Results, paper protocol, validation split (10%))" in report_text(
        capsys, *flags, "--caption", "Mine", "--format", "md"
    )


def test_a_cell_with_fewer_seeds_says_so(tmp_path, capsys):
    for model, seed, status in (
        ("er", 0, "finished"),
        ("er", 1, "finished"),
        ("sgd", 0, "finished"),
        ("sgd", 1, "failed"),
    ):
        write_run(tmp_path, model, seed, 40 + 2 * seed, status=status)
    flags = tmp_path, "--rows", "model", "--metrics", "class_il", "--baseline", "ER"
    assert grid(capsys, *flags)[1:] == [["SGD", "40 (n=1)", "+0"], ["ER", "**41**", "–"]]
    assert "SGD: n = 1 of 2; seed 1 failed" in report_text(capsys, *flags)


def test_per_seed_gives_the_runs_behind_the_means(results, capsys):
    flags = results, "--where", "dataset=seq-cifar10", "buffer_size=200", "--baseline", "er"
    runs = report_rows(capsys, *flags, "--per_seed")
    for row in report_rows(capsys, *flags):
        own = [run for run in runs if run["model"] == row["model"]]
        assert [run["seed"] for run in own] == ["0", "1"] and all(run["path"].startswith(str(results)) for run in own)
        assert f"{statistics.stdev(float(run['aaa']) for run in own):.2f}" == row["aaa_std"]
    cells = report_cells(capsys, *flags, "--per_seed")[-1]
    assert [cells[name] for name in ("Method", "Seed", "Class-IL", "Class-IL vs ER")] == [
        "SARL",
        "1",
        "56.00",
        "+15.00",
    ]
    assert ["SARL", "1", "56", "**76**", "**51**", "**71**"] in grid(capsys, results, *BY_BUFFER, "--per_seed")


def test_every_method_has_its_published_name():
    assert set(model_names()) <= set(METHODS) and len(set(METHODS.values())) == len(METHODS)


def test_two_methods_with_one_name_stay_apart_and_a_typo_is_named(results, capsys):
    flags = "--names", "er=X", "sgd=X", "--order", "derp", "--where", "model=er,sgd", "--columns", "dataset"
    assert report.run([str(results), *flags]) == 0
    out, err = capsys.readouterr()
    assert "X (er)" in out and "X (sgd)" in out and "--order: no run here matches derp: did you mean derpp?" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rows modle", "did you mean model"),
        ("--rows model --columns model", "named twice"),
        ("--where model=derp", "leaves no run: did you mean derpp"),
        ("--where buffer_size", "expected two parts"),
        ("--label a}b", "tab:main"),
        ("--ylim 90 20", "lower limit"),
        ("--figure_size huge", "one-column"),
    ],
)
def test_bad_layouts_are_refused(results, flags, cause):
    with pytest.raises(Refusal, match=cause):
        report.run([str(results), *flags.split()])


def test_a_sweep_refuses_a_bad_layout_before_it_trains(tmp_path):
    for section, cause in (("{colums: [dataset]}", "did you mean --columns"), ("{names: {er: }}", "two parts")):
        (tmp_path / "sweep.yaml").write_text(f"model: er\nreport: {section}\n")
        with pytest.raises(Refusal, match=f"`report`: .*{cause}"):
            parse_options([str(tmp_path / "sweep.yaml")])


def test_table_3_ends_in_its_own_layout_and_saves_it(tmp_path, capsys):
    off = {"alpha": 0.0, "beta": 0.0}
    parts = [{}, off, off | {"op_weight": 0.0}, off | {"sm_weight": 0.0}, off | {"op_weight": 0.0, "sm_weight": 0.0}]
    runs = [("sarl", flags) for flags in parts] + [("er", {})]
    planned = [(write_run(tmp_path, m, 0, 60 - i, **flags), presets(m) | flags) for i, (m, flags) in enumerate(runs)]
    print_tables(planned, parse_options(["paper/table3", "--output", str(tmp_path / "table.md")])[0])
    names = ["ER", "Sparsity", "Sparsity + L_OP", "Sparsity + L_SM", "Sparsity + L_OP + L_SM"]
    rows = table_rows((tmp_path / "table.md").read_text())
    assert rows[1:6] == [[name, f"{55 + index}.00"] for index, name in enumerate(names)] and rows[6][1] == "**60.00**"
    plain, _, layout = capsys.readouterr().out.rpartition("=====")
    assert "Paper's Class-IL" in plain and "*60.00" in layout
