"""A finished run in the files that Mammoth and the SARL release write. However often it is written, it stands once."""

import csv
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from utils.atomic import replacing, write_text
from utils.compat.mammoth_reader import LOG_FILE
from utils.errors import Refusal
from utils.results.metrics import Matrix, compute_metrics, mean
from utils.results.store import Result

ID_KEY = "sarl_run_id"
SCENARIOS = {"class-il": "class_il", "task-il": "task_il"}


def write_logs(result: Result, results_root: Path) -> None:
    """One line of `<scenario>/<dataset>/<model>/logs.pyd`: a dict of plain literals, with tasks counted from 1."""
    config = result["config"]
    for scenario, matrix in _matrices(result):
        record = _flags(result) | _transfer(matrix)
        for task, row in enumerate(matrix, 1):
            if mean(row) is not None:
                record[f"accmean_task{task}"] = mean(row)
            record |= {f"accuracy_{j}_task{task}": value for j, value in enumerate(row, 1) if value is not None}
        path = results_root / scenario / config["dataset"] / config["model"] / LOG_FILE
        with _locked(path):
            _put_line(path, ascii(record).encode(), ascii({ID_KEY: result["run_id"]})[1:-1].encode())


def write_csv(result: Result, output_dir: Path, experiment_id: str) -> None:
    """`mean_accs.csv` has a row for each run with that id, and `task_performance.txt` the latest run's matrix."""
    config, nets = result["config"], {experiment_id: result}
    for name, report in result["method"][-1].items():  # a further net that the method scores has a folder of its own
        if isinstance(report, dict) and report.keys() == set(SCENARIOS.values()):
            reports = [task.get(name, {}) for task in result["method"]]
            rows = {key: [r.get(key, [None] * t) for t, r in enumerate(reports, 1)] for key in SCENARIOS.values()}
            nets[f"{experiment_id}_{name}"] = {**rows, "setting": result.get("setting")}
    for name, scores in nets.items():
        for scenario, matrix in _matrices(scores):
            folder = output_dir / "results" / scenario / config["dataset"] / config["model"] / name
            means = {f"task{task}": mean(row) for task, row in enumerate(matrix, 1)}
            cells = [[*row, *[0.0] * (len(matrix) - len(row))] for row in matrix]
            lines = [" ".join("nan" if value is None else f"{value:.2f}" for value in row) + "\n" for row in cells]
            with _locked(folder / "mean_accs.csv"):
                write_text(folder / "task_performance.txt", "".join(lines))
                _put_row(folder / "mean_accs.csv", means | _transfer(matrix) | _flags(result))


def _matrices(scores: Mapping[str, Any]) -> list[tuple[str, Matrix]]:
    """GCIL has no Task-IL, and Domain-IL has a folder of its own."""
    if scores.get("setting") == "domain-il":
        return [("domain-il", scores["class_il"])]
    return [(name, scores[key]) for name, key in SCENARIOS.items() if any(v is not None for v in scores[key][-1])]


def _flags(result: Result) -> dict[str, Any]:
    return result["config"] | {ID_KEY: result["run_id"]}


def _transfer(matrix: Matrix) -> dict[str, float | None]:
    metrics = compute_metrics(matrix, matrix)
    return {
        "forward_transfer": None,
        "backward_transfer": metrics["backward_transfer"],
        "forgetting": metrics["forgetting_max"],
    }


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            yield
    except (OSError, UnicodeError, csv.Error) as error:
        raise Refusal(
            f"cannot write {path}: {error}; the run's own result is saved, and its command writes this"
        ) from error


def _put_line(path: Path, line: bytes, own: bytes) -> None:
    """A new run is appended, as Mammoth may be appending too. Only one that was repeated has its line replaced."""
    content = path.read_bytes() if path.exists() else b""
    lines = content.split(b"\n")
    if not any(own in other for other in lines):
        with path.open("ab") as log:
            log.write(b"\n" * bool(lines[-1]) + line + b"\n")
            log.flush()
            os.fsync(log.fileno())
    elif line not in lines:
        with replacing(path) as file:
            file.write(b"\n".join(line if own in other else other for other in lines))


def _put_row(path: Path, row: Mapping[str, Any]) -> None:
    reader = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig") if path.exists() else ""))
    rows = {other.get(ID_KEY) or number: other for number, other in enumerate(reader)}
    rows[row[ID_KEY]] = {name: _as_text(value) for name, value in row.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*(reader.fieldnames or ()), *row])), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows.values())
    write_text(path, text.getvalue())


def _as_text(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula stays text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
