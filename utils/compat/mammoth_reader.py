"""Reading Mammoth's `logs.pyd`: one printed dict for each run, which is parsed here and never evaluated."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from utils.results.metrics import Matrix, compute_metrics, mean
from utils.results.runs import Run, frozen, number, pooled_settings

LOG_FILE = "logs.pyd"
SCENARIOS = ("class-il", "task-il", "domain-il", "general-continual", "biased-class-il")
UNKNOWN_SCENARIO = "scenario unknown (no class-il or task-il folder above the log)"
MAX_TASKS = 1000

OWN_ID = re.compile(r"""['"]sarl_run_id['"]: *['"]([^'"]*)['"]""")
CELL = re.compile(r"accuracy_(\d+)_task(\d+)")
AVERAGE = re.compile(r"accmean_task(\d+)")
# Outcomes, and arguments that name one launch or say how it is logged and executed.
NOT_A_SETTING = re.compile(
    r"(accuracy_\d|accmean_task|conf_|wandb_|sarl_run_id).*|(for|back)ward_transfer|forgetting|[cg]pu_memory_usage"
    r"|nowand|num_workers|code_optimization|(enable|ignore)_other_metrics|save_checkpoint_mode|save_after_interrupt"
    r"|load_best_args|model_config|data_root|cache_path_noisy_labels|disable_noisy_labels_cache"
)
WRAPPER = re.compile(r"array|tensor|(float|u?int)\d*|(bool|str)_?")
NAMED = {"nan": None, "inf": None, "True_": True, "False_": False}

Record = dict[str, Any]


def _literal(node: ast.expr | None) -> Any:
    """The plain value of an expression: `np.float64(1.5)` is 1.5, and `device(type='cpu')` is only that text."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub(), operand):
            amount = number(_literal(operand))
            return None if amount is None else -amount
        case ast.Name(name) | ast.Attribute(_, name) if name in NAMED:
            return NAMED[name]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [first, *_]) if WRAPPER.fullmatch(name):
            return _literal(first)
    return node and ast.unparse(node)


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Each entry with its line number. NumPy wraps a long array onto indented lines."""
    line = 1
    for entry in re.split(r"\n(?![ \t])", text):
        if entry.strip():
            yield line, entry.strip()
        line += entry.count("\n") + 1


def _numbered(record: Record) -> tuple[list[list[float | None]], list[float | None]]:
    """The accuracies on each task, and their average, at every evaluation that was logged."""
    cells: dict[int, dict[int, float | None]] = defaultdict(dict)
    averages = {}
    for key, value in record.items():
        if found := CELL.fullmatch(key):
            cells[int(found[2])][int(found[1])] = number(value)
        elif found := AVERAGE.fullmatch(key):
            averages[int(found[1])] = number(value)
    if any(max(row) > MAX_TASKS for row in cells.values()):
        raise ValueError(f"it has more than {MAX_TASKS} tasks")
    rows = [[row.get(task + 1) for task in range(max(row))] for _, row in sorted(cells.items())]
    return [row for row in rows if row], [value for _, value in sorted(averages.items())]


def _ends_with_test_pass(record: Record, rows: list[list[float | None]]) -> bool:
    """After a validation run Mammoth logs one more evaluation, on the test set, and erases its `validation` flag."""
    if record.get("stop_after") and len(rows[-1]) > record["stop_after"] and not record.get("joint"):
        return True
    every = record.get("eval_epochs")
    per_task = 1 + ((record.get("n_epochs") or 1) - 1) // every if every else 1
    return len(rows) > 1 and sum(len(row) == len(rows[-1]) for row in rows) == per_task + 1


def _run(place: str, record: Any, scenario: str) -> Run:
    if not (isinstance(record, dict) and all(isinstance(record.get(key), str) for key in ("model", "dataset"))):
        raise ValueError("it names no model or no dataset")
    if record.get("eval_future"):
        raise ValueError("--eval_future mixes past and future tasks in its rows")
    config = {name: value for name, value in record.items() if not NOT_A_SETTING.fullmatch(name)}
    config["model"] = record["model"].replace("-", "_")
    if record.get("joint") and config["model"] != "joint":
        config["model"] += "+joint"
    if record.get("permute_classes") and not (record.get("custom_class_order") or record.get("custom_task_order")):
        config.pop("class_order", None)  # it follows from the seed
    if scenario not in ("class-il", "task-il"):
        config["scenario"] = scenario
    rows, curve = _numbered(record)
    matrix: Matrix = ()
    if rows:
        if _ends_with_test_pass(record, rows):
            config["validation"] = record.get("validation") or True
            rows.pop()
        last = {len(row): row for row in rows}  # --eval_epochs logs earlier rows of the same length
        matrix = [last.get(task + 1, [None] * (task + 1)) for task in range(max(last))]
        curve, values = [mean(row) for row in matrix], compute_metrics(matrix, matrix) | {"task_il": None}
    elif curve:
        values = {"class_il": curve[-1], "aaa": None if record.get("eval_epochs") else mean(curve)}
        curve = [] if record.get("eval_epochs") else curve
    else:
        raise ValueError("it has no accuracies")
    if curve and not record.get("stop_after"):
        config.setdefault("n_tasks", len(curve))
    seed = frozen(record.get("seed"))
    if seed is None:  # each unseeded launch is a sample of its own
        seed = f"unseeded {record.get('conf_jobnum') or record.get('conf_timestamp') or place}"
    source = "logs.pyd" if "sarl_run_id" in record else "Mammoth"
    run = Run(place, pooled_settings(config), seed, source=source, run_id=str(record.get("conf_jobnum") or ""))
    if scenario == "task-il":
        run.values = {"task_il": values["class_il"]}
    elif any(curve) or values["class_il"]:  # a method that needs task labels has zeros logged as its Class-IL
        run.values, run.matrix, run.curve = values, matrix, curve
    return run


def _read(path: Path, scenario: str, known: Container[str], problems: list[str]) -> list[Run]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        problems.append(f"{path} cannot be read: {error.strerror}")
        return []
    runs = []
    for line, entry in _entries(text):
        if (own := OWN_ID.search(entry)) and own[1] in known:
            continue
        try:
            runs.append(_run(f"{path} line {line}", _literal(ast.parse(entry, mode="eval").body), scenario))
        except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else error
            problems.append(f"{path} line {line} cannot be read as a Mammoth result: {reason}")
    return runs


def _by_launch(runs: list[Run]) -> dict[Hashable, Run]:
    """Runs under keys that are equal in both files of a pair: the launch's id, or its settings and their turn."""
    turns: Counter[Hashable] = Counter()
    keyed: dict[Hashable, Run] = {}
    for run in runs:
        launch = run.run_id or (frozenset(run.settings.items()), None if isinstance(run.seed, str) else run.seed)
        turns[launch] += 1
        keyed[launch, turns[launch]] = run
    return keyed


def log_files(path: Path) -> tuple[tuple[str, Path], ...]:
    """The files that make up a log, by scenario: Mammoth writes a Class-IL run again under `task-il`."""
    parts = path.parts if set(path.parts) & set(SCENARIOS) else path.resolve().parts
    depth = max((depth for depth, part in enumerate(parts) if part in SCENARIOS), default=None)
    if depth is None:
        return ((UNKNOWN_SCENARIO, path),)
    names = SCENARIOS[:2] if parts[depth] in SCENARIOS[:2] else parts[depth : depth + 1]
    twins = [(name, Path(*parts[:depth], name, *parts[depth + 1 :])) for name in names]
    return tuple((name, twin) for name, twin in twins if name == parts[depth] or twin.is_file())


def read_log(files: tuple[tuple[str, Path], ...], known: Container[str], problems: list[str]) -> list[Run]:
    """The runs in `log_files`, but for our own whose ids are `known`. Bad entries are added to `problems`."""
    runs: dict[Hashable, Run] = {}
    for scenario, path in files:
        for launch, run in _by_launch(_read(path, scenario, known, problems)).items():
            runs.setdefault(launch, run).values.update(run.values)
    return list(runs.values())


def read_logs(paths: Sequence[Path], known: Container[str], problems: list[str]) -> list[Run]:
    """The runs in these logs and in their twins, reading each pair once."""
    return [run for files in dict.fromkeys(map(log_files, paths)) for run in read_log(files, known, problems)]
