"""The `sarl` command, installed from a wheel and from a git URL, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from runs import ROOT

pytest.importorskip("setuptools", minversion="77")
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

SHIPPED = ("backbone", "datasets", "models", "utils")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")


def call(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(root):
    paths = (path for folder in SHIPPED for path in (root / folder).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture
def project(tmp_path):
    """A copy, so that building leaves nothing in the checkout."""
    copy = tmp_path / "project"
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (*ROOT.glob("*.py"), "pyproject.toml", "requirements.txt", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_command_trains_outside_the_checkout(project, tmp_path, origin):
    site, elsewhere, commit, pip = tmp_path / "site", tmp_path / "elsewhere", None, (sys.executable, "-m", "pip")
    if origin == "wheel":
        call(*pip, "wheel", *OFFLINE, "--wheel-dir", tmp_path, project)
        (source,) = tmp_path.glob("sarl-*.whl")
    else:
        git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
            call(*git, *command)
        source, commit = f"git+{project.as_uri()}", call(*git, "rev-parse", "HEAD").strip()
    call(*pip, "install", *OFFLINE, "--no-compile", "--target", site, source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "sarl"}
    assert files_under(site / "sarl") == files_under(project)

    (site / "datasets").mkdir()
    (site / "datasets" / "__init__.py").write_text("raise ImportError('this is another project, such as Hugging Face')")
    elsewhere.mkdir()
    flags = "--model sarl --dataset seq-digits --num_filters 2 --n_epochs 1 --stop_after 1 --threads 1 --device cpu"
    call(sys.executable, site / "bin" / "sarl", *flags.split(), cwd=elsewhere, env=os.environ | {"PYTHONPATH": site})
    (path,) = elsewhere.glob("data/results/seq-digits/sarl/*/result.json")
    result = json.loads(path.read_text())
    assert result["status"] == "finished" and result["environment"]["commit"] == commit
