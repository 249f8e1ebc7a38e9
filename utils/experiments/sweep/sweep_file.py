"""Sweep files: flags for every run, a `grid`, `runs` (entries with flags and a grid of their own) and a `report`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from utils.errors import Refusal, suggestion
from utils.experiments.report_options import from_mapping
from utils.experiments.sweep.grid import AXES, Entry, Grid, Value, flag_name, narrowed, values_of, with_grid
from utils.experiments.yaml_file import read_yaml

SHIPPED = Path(__file__).resolve().parents[1] / "sweeps"
MAX_FLAGS = 200
MAX_ENTRIES = 1000


def shipped_names() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))


def read_sweep(name: str | None, typed: Entry) -> Grid:
    """The sweep that a file, if there is one, and the typed flags ask for."""
    written = [{}] if name is None else _read(_find(name))
    if not (entries := narrowed(written, typed)):
        raise Refusal(f"{name} has no run with these flags; `sweep {name} --dry_run` lists its runs")
    return Grid(entries, typed, written, name or "")


def read_layout(name: str | None) -> Namespace:
    """The flags of `report` in a sweep file's `report` section."""
    content = None if name is None else read_yaml(_find(name))
    section = content.get("report") if isinstance(content, dict) else None
    return from_mapping(section or {}, f"{name}: `report`")


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    if (stem := name.removesuffix(".yaml")) in shipped_names():
        return SHIPPED / f"{stem}.yaml"
    raise Refusal(f"{name} is neither a file nor one of the shipped sweeps: {suggestion(stem, shipped_names())}")


def _read(path: Path) -> list[Entry]:
    content = read_yaml(path)
    try:
        runs = content.pop("runs", [{}]) if isinstance(content, dict) else [{}]
        if not isinstance(runs, list) or not 0 < len(runs) <= MAX_ENTRIES:
            raise Refusal(f"`runs` must be a list of 1 to {MAX_ENTRIES:,} entries, as in `- {{model: er, lr: 0.1}}`")
        if isinstance(content, dict):
            content.pop("report", None)
        common = _entry(content)
        return [common | _entry(entry) for entry in runs]
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None


def _entry(content: Any) -> Entry:
    if not isinstance(content, dict):
        raise Refusal("a sweep and each of its `runs` must map flags to values, as in `model: [er, sarl]`")
    grid = content.pop("grid", None) or {}
    if not isinstance(grid, dict) or not all(isinstance(values, list) and values for values in grid.values()):
        raise Refusal("`grid` must map flags to lists of values, as in `grid: {lr: [0.03, 0.1]}`")
    if len(content) + len(grid) > MAX_FLAGS:
        raise Refusal(f"an entry has at most {MAX_FLAGS} flags")
    fixed = [(flag_name(key), _fixed(flag_name(key), value)) for key, value in content.items()]
    varied = [(flag_name(key), [_value(key, value) for value in values]) for key, values in grid.items()]
    return with_grid({}, fixed + varied)


def _fixed(name: str, content: Any) -> list[Value]:
    value = _value(name, content)
    if name in AXES and value is not None:
        return values_of(name, [value] if isinstance(value, str) else value)
    return [value]


def _value(name: str, content: Any) -> Value:
    if content is None or isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(item, str) for item in content):
        return content[0] if len(content) == 1 else tuple(content)
    raise Refusal(f"{name} must be a value or a list of values")
