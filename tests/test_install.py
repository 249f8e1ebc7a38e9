"""The package and its command, installed from a wheel and from a git URL, and used outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runs import ROOT

pytest.importorskip("setuptools", minversion="77")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

SHIPPED = ("backbone", "datasets", "models", "utils")
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")


def call(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(root):
    paths = (path for folder in SHIPPED for path in (root / folder).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts}


def copy_project(copy):
    """So that building leaves nothing in the checkout."""
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (
        *ROOT.glob("*.py"),
        "py.typed",
        "pyproject.toml",
        "requirements.txt",
        "README.md",
        "LICENSE",
        ".gitignore",
    ):
        shutil.copy(ROOT / name, copy)
    return copy


def install(source, site):
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "sarl"}
    assert files_under(site / "sarl") == files_under(ROOT)
    (site / "datasets").mkdir()
    (site / "datasets" / "__init__.py").write_text("WHOSE = 'another project, such as Hugging Face'")
    return os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which the wheel is installed."""
    folder = tmp_path_factory.mktemp("wheel")
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, copy_project(folder / "project"))
    return install(*folder.glob("sarl-*.whl"), folder / "site")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_command_from_a_git_url_trains_and_records_its_commit(tmp_path):
    git = ("git", "-C", copy_project(tmp_path / "project"), "-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        call(*git, *command)
    environment = install(f"git+{(tmp_path / 'project').as_uri()}", tmp_path / "site")
    flags = "--model sarl --dataset seq-digits --num_filters 2 --n_epochs 1 --stop_after 1 --device cpu"
    call(sys.executable, tmp_path / "site" / "bin" / "sarl", *flags.split(), cwd=tmp_path, env=environment)
    (path,) = tmp_path.glob("data/results/seq-digits/sarl/*/result.json")
    result = json.loads(path.read_text())
    assert result["status"] == "finished" and result["environment"]["commit"] == call(*git, "rev-parse", "HEAD").strip()


def test_the_tests_run_in_a_folder_named_as_a_downloaded_archive_is(tmp_path):
    copy = copy_project(tmp_path / "sarl-main (1)")
    (copy / "tests").mkdir()
    for name in ("conftest.py", "data_fixtures.py", "runs.py"):
        shutil.copy(ROOT / "tests" / name, copy / "tests")
    (copy / "tests" / "test_one.py").write_text("def test_list(sarl): assert 'derpp' in sarl('list').out")
    assert "1 passed" in call(sys.executable, "-m", "pytest", cwd=copy)


BEFORE = """
import os, sys
import datasets, utils
before = list(sys.path), os.getcwd()
import sarl
assert "torch" not in sys.modules and before == (sys.path, os.getcwd())
"""
AFTER = """
import models
assert (datasets.WHOSE[:7], utils.WHOSE, models.WHOSE) == ("another", "mine", "mine")
assert sys.modules["utils"] is utils and os.getcwd() == before[1]
assert [each.config["model"] for each in runs] == ["sarl", "derpp"] and len(rows) == 2
assert net.classes == list(range(10)) and len(later.class_il) == 3 and later.path != run.path
assert sarl.run(model="own", models_dir="methods", stop_after=1, **small).config["source_hash"]
"""


def test_the_examples_of_the_api_run_beside_the_users_own_modules(installed, tmp_path):
    for name in ("utils.py", "models/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("WHOSE = 'mine'")
    (tmp_path / "methods").mkdir()
    (tmp_path / "methods" / "own.py").write_text(
        "import sarl\nfrom models.er import Er\nclass Own(Er, sarl.ContinualModel): pass"
    )
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join([BEFORE, *examples, AFTER]))
    call(sys.executable, "script.py", cwd=tmp_path, env=installed)


def test_the_notebook_runs_and_its_method_remembers(installed, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(""))
    notebook.cells[-1].source = "assert mine.metrics['class_il'] > 70 > 40 > sgd.metrics['class_il']\n"
    notebook.cells[-1].source += "assert np.mean(net.predict(images) == labels) > 0.7\n"
    notebook.cells[-1].source += "assert 'def observe' in (mine.path / 'source/model/definitions.py').read_text()"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute(env=installed)


def test_type_checkers_see_the_api(installed):
    """As `py.typed` promises. The names are imported lazily, so the two lists of them must agree."""
    import sarl

    source = (ROOT / "__init__.py").read_text()
    checked = re.findall(r"^    from (\.\S+) import (.*)$", source, re.MULTILINE)
    homes = {name: f"sarl{module}" for module, names in checked for name in names.split(", ")}
    assert homes == {name: getattr(sarl, name).__module__ for name in sarl.__all__}
    assert Path(installed["PYTHONPATH"], "sarl", "py.typed").exists()
