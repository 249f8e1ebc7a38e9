"""Which code a run belongs to, and what earlier releases stored and exported."""

import ast
import importlib
import json
import shutil
import subprocess
import sys

import pytest
import torch
from runs import ROOT

from utils.names import ROOT as PACKAGE
from utils.plugins import builtin
from utils.plugins.code import syntax_hash
from utils.results import revisions

FIXTURES = ROOT / "tests" / "fixtures"
RECORD = 'python -c "from utils.plugins import builtin; builtin.record_hashes()"'
BARS = "--dataset seq-bars --backbone flat --buffer_size 8 --batch_size 8 --n_epochs 2 --precision fp64 --device cpu"


def test_our_files_are_known():
    advice = f"if a method's results have changed, raise its number in utils/results/revisions.py; then run {RECORD}"
    assert json.loads(builtin.KNOWN_FILE.read_text()) == builtin.present_hashes(), advice


def test_the_hash_of_a_syntax_tree_is_the_same_on_every_python():
    code = "def f(a, *, b=None):\n    '''Words.'''\n    return f'{a:>{b}} x', [0, None, ''], lambda: -1.5"
    code += "\nclass C(f): x: int = 1"
    assert syntax_hash(ast.parse(code)) == "61cbe3317cbd"
    changes = [("-1.5", "1.5"), ("None, ''", "''"), ("0,", "False,"), (" x'", " y'"), ("a, *, b", "a, b")]
    assert len({syntax_hash(ast.parse(code.replace(*change))) for change in changes} - {"61cbe3317cbd"}) == len(changes)


EDITS = """
import contextlib, io, json, os, pathlib, sys
import torch._dynamo
flags, printed = json.loads(sys.argv[1]), []
for file, old, new, command in json.loads(sys.argv[2]):
    path = pathlib.Path(file)
    assert old in (text := path.read_text() if path.exists() else "")
    path.write_text(text.replace(old, new, 1))
    if not os.fork():
        import main
        main.main(command.split() + (flags if command.startswith("--") else []))
        print("=====", flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.slow
def test_an_edited_built_in_is_another_run_and_another_row(sarl, tmp_path):
    project = tmp_path / "project"
    for folder in ("backbone", "datasets", "models", "utils"):
        shutil.copytree(PACKAGE / folder, project / folder)
    for path in PACKAGE.glob("*.py"):
        shutil.copy(path, project)
    flags = "--backbone mnistmlp --stop_after 1 --threads 1"
    first = sarl.train("--model derpp", flags)
    counting = "from models.sgd import Sgd\nSEEN = []\nclass Mine(Sgd):\n    def end_task(self, _): SEEN.append(1)"
    steps = [
        ("models/derpp.py", "Cost:", "Its cost:", "--model derpp"),
        ("models/derpp.py", "self.args.beta *", "0 *", "--model derpp --seed 1"),
        ("models/utils/rehearsal.py", "self.args.minibatch_size", "1", "--model derpp"),
        ("models/mine.py", "", counting, "--model mine"),
    ]
    command = [sys.executable, "-c", EDITS, json.dumps(sarl.command(flags)), json.dumps(steps)]
    done = subprocess.run(command, cwd=project, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    comment, edit, shared, added, _ = done.stdout.split("=====")
    assert "already finished" in comment and "already finished" not in edit + shared
    assert "cannot be resumed" in added and "SEEN is a global" in added
    (copy,) = first.folder.parent.glob("*seed1*/source/model/models/derpp.py")
    assert "0 * self.loss" in copy.read_text()
    rows = sarl("report --format csv", first.folder.parent).out.splitlines()
    assert len(rows) == 1 + 3

    refused = sarl("evaluate", copy.parents[3])
    assert refused.status == 2 and "no file here has its source" in refused.err
    assert sarl("evaluate", copy.parents[3], "--models_dir", copy.parents[2]).status == 0


@pytest.mark.slow
def test_a_run_from_before_a_correction_opens_but_is_not_reused(sarl, monkeypatch):
    flags = "--model er --backbone mnistmlp --stop_after 1"
    old = sarl.train(flags)
    monkeypatch.setitem(revisions.REVISIONS, "er", 2)
    new = sarl.train(flags)
    assert new.folder != old.folder and new.result["config"]["revision"] == 2
    assert sarl("evaluate", old.folder).status == 0
    assert "--revision was 1, is 2" in sarl.refused(flags, "--loadcheck", old.folder)
    assert len(sarl("report --format csv", old.folder.parent).out.splitlines()) == 1 + 2


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dark-replay --alpha 0.3", "herded"])
def test_runs_of_users_files_from_format_1_are_found_opened_and_resumed(sarl, tmp_path, model):
    """The release of format 1 wrote them from the files in mammoth_today/, whose text must therefore not change."""
    shutil.copytree(FIXTURES / "format1" / "plugins", tmp_path, dirs_exist_ok=True)
    name, files = model.split()[0], ("--models_dir", FIXTURES / "mammoth_today")
    stored = sarl("--model", model, BARS, *files, "--base_path", tmp_path)
    assert "already finished" in stored.out
    assert f"{stored.result['metrics']['class_il']:.2f} %" in sarl("evaluate", stored.folder, *files).out
    resumed = sarl("--loadcheck", tmp_path / f"{name}_first_task.pt", *files, "--base_path", tmp_path / "new")
    assert resumed.folder.name == stored.folder.name
    torch.testing.assert_close(resumed.checkpoint["model"], stored.checkpoint["model"], rtol=0, atol=1e-9)


def test_every_released_module_function_and_class_can_still_be_imported():
    lost = []
    for module, names in json.loads((FIXTURES / "released_names.json").read_text()).items():
        if "triton" not in module or importlib.util.find_spec("triton"):
            lost += [f"{module}.{name}" for name in names.split() if not hasattr(importlib.import_module(module), name)]
    assert lost == []
    assert importlib.import_module("utils.engine.run") is importlib.import_module("sarl.utils.experiments.execution")
