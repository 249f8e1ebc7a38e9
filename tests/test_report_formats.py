"""Each format read back by the kind of program that it is made for, with awkward names."""

import base64
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from result_fixtures import report_rows, report_text, write_run

from utils.experiments import report
from utils.results import figures, page

NAMES = ['=1+1|50%"$x^$"', "[a]*<b>x</b>&amp;\\", "_it's--é_#{~}"]
CAPTION = "100% of λ & # [x] ^^M \\end{table} Co²L –— ✓ 模\n\n$"
DATASET = "<script>alert(1)</script> & 100%"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("results") / "a_b&c"
    for name in NAMES:
        for seed in (0, 1):
            write_run(root, name, seed, 40 + seed, dataset=DATASET, n_tasks=2)
    write_run(root, NAMES[0], 2, dataset=DATASET, n_tasks=2, status="failed", extra={"error": "\x1b[2J\n模\ud800%"})
    (write_run(root) / "result.json").write_text("<")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "start"), [("txt", "<script>"), ("md", "###"), ("TEX", "%"), ("csv", "model,")])
def test_the_output_ending_gives_the_format(results, tmp_path, capsys, ending, start):
    path = tmp_path / "new" / f"report.{ending}"
    assert report_text(capsys, results, "--output", path) == ""
    assert path.read_text(encoding="utf-8").startswith(start)


def test_text_has_no_control_characters(results, capsys):
    text = report_text(capsys, results)
    assert all(name in text for name in NAMES) and text.replace("\n", "").isprintable()


def test_csv_has_no_formulas(results, capsys):
    assert [row["model"] for row in report_rows(capsys, results)] == ["'" + NAMES[0], *NAMES[1:]]


def test_markdown_renders_names_as_they_are(results, capsys):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = ElementTree.fromstring(f"<div>{parser.render(report_text(capsys, results, '--format', 'md'))}</div>")
    assert [row[0].text for row in html.iterfind(".//tbody/tr")] == NAMES
    assert html.findtext("h3").startswith(DATASET)
    assert any(item.text.startswith(f"{NAMES[0]}: n = 2 of 3") for item in html.iter("li"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("document", ["report", "paper"])
def test_latex_compiles_alone_and_inside_a_paper(results, tmp_path, capsys, document):
    report_text(capsys, results, "--baseline", NAMES[1], "--output", tmp_path / "report.tex")
    layout = "--rows", "dataset", "--columns", "model", "--caption", CAPTION, "--label", "tab:a_b"
    report_text(capsys, results, *layout, "--names", f"class_il={NAMES[2]}", "--output", tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{report}\input{table}\typeout{The paper goes on}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", document]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120).stdout
    assert f"Output written on {document}.pdf" in log, log
    assert ("The paper goes on" in log) == (document == "paper")
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", f"{document}.pdf", "-"], cwd=tmp_path).decode()
        assert all(part in text.replace(" ", "") for part in (NAMES[0], NAMES[1], "40.50"))
        assert ("Table1:100%ofλ&#[x]" in text.replace(" ", "")) == (document == "paper")


@pytest.fixture(scope="module")
def drawn(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    assert report.run([str(results), "--output", str(folder / "report.html")]) == 0
    return folder


@pytest.mark.slow
def test_every_figure_has_the_names_as_text(drawn):
    images = re.findall(r'base64,([^"]+)"', (drawn / "report.html").read_text(encoding="utf-8"))
    assert len(images) == 5
    for image in images:
        text = "".join(ElementTree.fromstring(base64.b64decode(image)).itertext())
        assert all(name in text for name in [*NAMES, DATASET])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(drawn):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, events = browser.new_page(viewport={"width": 420, "height": 800}, offline=True), []
        for event in ("request", "console", "pageerror"):
            tab.on(event, lambda seen: events.append(getattr(seen, "url", seen)))
        address = (drawn / "report.html").as_uri()
        tab.goto(address)
        table = tab.locator("tbody").first
        assert table.locator("td:first-child").all_inner_texts() == NAMES
        assert table.locator("td:nth-child(3)").all_inner_texts() == ["40.50 ± 0.71"] * 3
        assert tab.locator("h2").all_inner_texts() == [f"{DATASET}, paper protocol, 2 tasks", "Not read"]
        assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert events == [address] and tab.locator("script, b").count() == 0
        browser.close()


@pytest.mark.slow
def test_the_page_is_bounded_and_says_what_it_leaves_out(tmp_path, capsys, monkeypatch):
    limits = [(page, "MAX_TABLES", 2), (page, "MAX_ROWS", 3), (figures, "MAX_SERIES", 1), (report, "MAX_DRAWN", 1)]
    for limit in [*limits, (figures, "FIGURES", figures.FIGURES[:1])]:
        monkeypatch.setattr(*limit)
    for index in range(5):
        write_run(tmp_path, f"method{index}", accuracy=10 * index, dataset="a")
        write_run(tmp_path, dataset=f"b{index}")
    html = report_text(capsys, tmp_path, "--format", "html", "--metrics", "aaa")
    assert (html.count("<table>"), html.count("<tr><td>"), html.count("<img")) == (2, 4, 1)
    assert all(part in html for part in ("4 more tables", "2 more rows", "1 most accurate of 5", "first 1 tables"))
    assert re.findall(rb"method\d", base64.b64decode(re.search(r'base64,([^"]+)"', html)[1])) == [b"method4"]
