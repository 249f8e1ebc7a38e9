"""Made-up result files and Mammoth logs, for the tests of reports."""

import csv
import io
import json
import re
import uuid

import main
from utils.results.metrics import compute_metrics

SHARED = {"backbone": "resnet18", "num_filters": 64, "lr": 0.1, "n_epochs": 50, "batch_size": 32, "precision": "fp32"}
OWN_FLAGS = {
    "sgd": {},
    "joint": {},
    "derpp": {"buffer_size": 200, "lr": 0.03, "alpha": 0.1, "beta": 0.5},
    "sarl": {
        **{"buffer_size": 200, "backbone": "resnet18_kwta", "lr": 0.03, "n_epochs": 20, "kw": [0.8] * 4},
        **{"alpha": 0.2, "beta": 1.0, "op_weight": 0.5, "sm_weight": 0.01, "teacher": "net"},
    },
}
PRESET_KEYS = ("dataset", "protocol", "buffer_size", "weight_dist")


def presets(model, **flags):
    config = {"model": model, "dataset": "seq-cifar10", "protocol": "paper", "n_tasks": 5, "seed": 0}
    config |= {"validation": None, "stop_after": None, "debug_mode": False}
    config |= SHARED | OWN_FLAGS.get(model, {"buffer_size": 200})
    return config | {flag: value for flag, value in flags.items() if flag in PRESET_KEYS}


def flat_matrix(accuracy, tasks=5):
    """Every earlier task stands at `accuracy`, as does the last; the others were at 90 when just learned."""
    return [[accuracy] * task + [accuracy if task == tasks - 1 else 90.0] for task in range(tasks)]


def make_result(model="er", seed=0, accuracy=50.0, matrix=None, status="finished", data="official", extra=(), **flags):
    config = presets(model, **flags) | {"seed": seed, "device": "cpu", "notes": None} | flags
    matrix = flat_matrix(accuracy, config["stop_after"] or config["n_tasks"]) if matrix is None else matrix
    task_il = [[cell and (cell + 100) / 2 for cell in row] for row in matrix]
    tasks = len(matrix)
    result = {
        "format": 1,
        "status": status,
        "run_id": uuid.uuid4().hex,
        "error": "the loss is nan in task 2, epoch 1" if status == "failed" else None,
        "seconds": 100.0 + seed,
        "config": config,
        "default_settings": presets(model, **flags),
        "tasks": [{str(task): 100} for task in range(tasks)],
        "class_il": matrix,
        "task_il": task_il,
        "metrics": compute_metrics(matrix, task_il),
        "task_probability": [2 * (task + 1) / (tasks * (tasks + 1)) for task in range(tasks)],
        "epochs": [],
        "cost": {"networks": 1, "buffer_bytes": 2**19, "total_bytes": 43 * 2**20, "passes_per_step": 2.0},
        "environment": {"device": "cpu", "device_name": "Test CPU", "threads": 2},
    }
    result["environment"] |= {"data_fingerprint": data, "official_data": data == "official"}
    return result | dict(extra)


def write_run(root, *args, **options):
    """Write `make_result(...)` into a new folder under `root`, named so that folders sort as they were written."""
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"run{sum(1 for _ in root.iterdir()):04}"
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps(make_result(*args, **options)))
    return folder


def log_line(rows, model="derpp", seed=0, raw="", **flags):
    """A line as Mammoth prints it, with its leaked reprs. `raw` is more of the dict, as text."""
    args = {"dataset": "seq-cifar10", "model": model, "seed": seed, "lr": 0.03, "n_epochs": 50, "buffer_size": 200}
    args |= {"validation": None, "joint": 0, "conf_jobnum": str(uuid.uuid4()), "ckpt_name": uuid.uuid4().hex} | flags
    cells = [f"'accmean_task{t + 1}': np.float64({sum(row) / len(row)})" for t, row in enumerate(rows)]
    cells += [f"'accuracy_{j + 1}_task{t + 1}': {cell}" for t, row in enumerate(rows) for j, cell in enumerate(row)]
    leaked = "'device': device(type='cuda', index=0), 'backward_transfer': np.float64(-3.5), 'forward_transfer': nan"
    return f"{repr(args)[:-1]}, {leaked}, {raw}{', '.join(cells)}}}\n"


def write_log(root, text, scenario="class-il", model="derpp"):
    path = root / scenario / "seq-cifar10" / model / "logs.pyd"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def report_text(capsys, *argv):
    assert main.main(["report", *argv]) == 0
    return capsys.readouterr().out


def report_rows(capsys, *argv):
    """The report as CSV, one dict for each row."""
    return list(csv.DictReader(io.StringIO(report_text(capsys, *argv, "--format", "csv"))))


def table_rows(text):
    """The rows of the pipe tables in a text, headers included, without their padding and rules."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return [row for row in rows if not all(re.fullmatch(":?-+:?", cell) for cell in row)]


def report_cells(capsys, *argv):
    """The rows of a report's only table as a reader sees them, each a dict by column header."""
    header, *rows = table_rows(report_text(capsys, *argv, "--format", "md"))
    return [dict(zip(header, row, strict=True)) for row in rows]
