"""Reading and writing `result.json`. docs/runs.md describes the format."""

import json
from pathlib import Path
from typing import Any

from utils.atomic import write_text
from utils.errors import Refusal

FORMAT = 1
RESULT_FILE = "result.json"
REQUIRED = {
    "status": str,
    "config": dict,
    "tasks": list,
    "class_il": list,
    "task_il": list,
    "metrics": dict,
    "epochs": list,
    "environment": dict,
}

Result = dict[str, Any]


def write_result(folder: Path, result: Result) -> None:
    """Replace the run's result file with strict JSON, one top-level key on each line."""
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in result.items()]
    write_text(folder / RESULT_FILE, "{\n" + ",\n".join(lines) + "\n}\n")


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def read_result(path: Path) -> Result:
    """The content of a result file; a damaged, foreign or newer one is refused by name."""
    try:
        result = json.loads(path.read_bytes(), parse_constant=_no_constant)
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"{path} cannot be read as a result: {error}") from error
    if not isinstance(result, dict) or not isinstance(result.get("format"), int):
        raise Refusal(f"{path} is not a sarl result: it has no format number")
    if result["format"] > FORMAT:
        raise Refusal(f"{path} has format {result['format']}, and this release reads up to {FORMAT}; upgrade sarl")
    if broken := [key for key, kind in REQUIRED.items() if not isinstance(result.get(key), kind)]:
        raise Refusal(f"{path} is not a whole result: it lacks {', '.join(broken)}")
    return result
