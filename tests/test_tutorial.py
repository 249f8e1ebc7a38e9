"""docs/tutorial.md, as a reader would follow it."""

import re

import pytest
from runs import ROOT

from utils.experiments.sweep.in_process import InProcess

PAGE = (ROOT / "docs" / "tutorial.md").read_text()


@pytest.mark.slow
def test_it_ends_in_a_table_with_the_readers_method(sarl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("utils.experiments.sweep.launch.Local", lambda *_: InProcess())  # spares importing torch anew
    ((name, text),) = re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text(text)
    for command in re.findall(r"```bash\npython main.py (.*)\n```", PAGE):
        outcome = sarl(command, "" if command.startswith("report") else "--num_filters 2 --stop_after 1")
        assert outcome.status == 0, (command, outcome.err)
    assert len([*tmp_path.rglob("result.json")]) == 6
    assert all(word in (tmp_path / "table.tex").read_text() for word in ("smooth", "ER", "SGD", r"\toprule"))
