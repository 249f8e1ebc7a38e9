"""The README's commands as a reader would type them, the links between the pages, and the tables of results."""

import json
import re
from statistics import mean, stdev

import pytest
from result_fixtures import table_rows
from runs import ROOT

README = (ROOT / "README.md").read_text()
BLOCKS = "".join(re.findall(r"```bash\n(.*?)```", README, re.DOTALL))
COMMANDS = [command.strip() for command in re.findall(r"python main\.py ([^#\n]*)", BLOCKS)]
SHORT = "--num_filters 2 --n_epochs 1 --batch_size 8 --stop_after 1 --threads 1 --device cpu"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_commands_run_one_after_the_other(sarl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = "--base_path", sarl.base_path, "--results_path", tmp_path / "results"
    for command in COMMANDS:
        trains = command.startswith(("--", "sweep"))
        outcome = sarl(command, *((SHORT, *places) if trains else places if command.startswith("report") else ()))
        assert outcome.status == 0, (command, outcome.err)
    results = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    assert {result["status"] for result in results} == {"finished"}
    assert {"sarl", "derpp", "er_ace"} <= {result["config"]["model"] for result in results}
    assert "ER-ACE" in (tmp_path / "report.html").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def reported(page):
    """Each report on the kept results that the page names, with the table that follows it."""
    return re.findall(r"python main\.py (report docs/results/.*)\n+((?:\|.*\n)+)", page.read_text())


@pytest.mark.parametrize("page", ["README.md", "docs/results.md", "docs/sarl_plus.md", "docs/pretrained.md"])
def test_the_tables_are_what_report_makes_of_the_kept_results(sarl, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    assert reported(ROOT / page)
    for command, table in reported(ROOT / page):
        assert table_rows(sarl(command).out) == table_rows(table)


def finished_result(folder):
    [path] = (ROOT / "docs/results" / folder).rglob("result.json")
    result = json.loads(path.read_text())
    assert result["status"] == "finished"
    return result


@pytest.mark.parametrize("folder", ["main/seq-cifar100/sarl", "plus_paper"])
def test_the_readme_leads_with_the_kept_result_of_the_main_experiment(folder):
    result, opening = finished_result(folder), README.partition("```")[0]
    hours, minutes = divmod(round(result["seconds"] / 60), 60)
    assert f"{mean(result['class_il'][-1]):.2f}%" in opening and f"{hours} hours and {minutes} minutes" in opening


def test_the_readme_gives_the_kept_result_on_seq_cifar10():
    result = finished_result("main/seq-cifar10/sarl")
    assert f"SARL reaches {mean(result['class_il'][-1]):.2f}% Class-IL" in README


def test_the_vit_table_is_what_the_kept_results_give():
    rows = [row for row in table_rows((ROOT / "docs/pretrained.md").read_text()) if row[1:3] == ["whole", "task 10"]]
    names = {"simplecil": "Class", "ranpac": "RanPAC", "fecam": "FeCAM", "slda": "SLDA"}
    kept = {}
    for path in (ROOT / "docs/results/pretrained").rglob("result.json"):
        result = json.loads(path.read_text())
        name = "Ridge" if result["config"].get("rp_size") == 0 else names[result["config"]["model"]]
        kept[name] = f"{mean(result['class_il'][-1]):.2f}"
    assert len(kept) == 5 and {row[0].split()[0]: row[3] for row in rows} == kept


def test_the_mnist_table_is_what_the_kept_results_give():
    page = (ROOT / "docs/mnist.md").read_text().replace("−", "-")
    rows = [row for row in table_rows(page) if row[0].endswith("-mnist`") and row[1].isdigit()]
    assert len(rows) == 18
    for dataset, buffer, method, ours, published, difference in rows:
        folder = ROOT / "docs/results/mnist" / dataset.strip("`") / method.lower().replace("+", "p")
        results = [json.loads(path.read_text()) for path in folder.glob(f"buffer{buffer}-*/result.json")]
        assert sorted(result["config"]["seed"] for result in results) == [0, 1, 2, 3, 4]
        finals = [mean(result["class_il"][-1]) for result in results]
        assert ours == f"{mean(finals):.2f} ± {stdev(finals):.2f}"
        published_mean, _ = published.split(" ± ")
        assert difference == f"{mean(finals) - float(published_mean):+.2f}"
