"""`utils/best_args.py` of a fork of Mammoth, which `--load_best_args` asks for. It is read, and not run."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from utils.errors import Refusal
from utils.registry import name_key

NO_BUFFER = "_1"  # the key -1, as `name_key` writes it


def best_args_file(model_file: Path) -> Path | None:
    path = model_file.parent.parent / "utils" / "best_args.py"
    return path if model_file.parent.name == "models" and path.is_file() else None


def best_values(path: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The entry `best_args[dataset][model]([weight_dist])[buffer_size]`."""
    entry: Any = _table(path)
    for name in ("dataset", "model", "weight_dist", "buffer_size"):
        choices = {name_key(str(key)): value for key, value in entry.items()}
        key = name_key(str(settings.get(name)))
        if name == "weight_dist" and key not in choices:
            continue
        entry = choices.get(key, choices.get(NO_BUFFER) if name == "buffer_size" else None)
        if not isinstance(entry, dict):
            what = f"{settings['model']} on {settings['dataset']} with --{name} {settings.get(name)}"
            raise Refusal(f"{path} has no values for {what}: leave --load_best_args out, and pass the values yourself")
    return entry


def _table(path: Path) -> dict[Any, Any]:
    try:
        for node in ast.parse(path.read_bytes()).body:
            match node:
                case ast.Assign([ast.Name("best_args")], ast.Dict() as table):
                    return ast.literal_eval(table)
    except (SyntaxError, ValueError):
        pass
    raise Refusal(f"{path} does not define best_args as plain values: leave --load_best_args out, and pass the values")
