"""What the protocols and the files `models/config/<model>.yaml` set."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from utils.errors import Refusal
from utils.experiments.identity import ancestors, is_built_in
from utils.experiments.yaml_file import read_yaml
from utils.registry import name_key

PRESET_FOLDER = Path(__file__).resolve().parents[2] / "models" / "config"

PROTOCOLS: dict[str, dict[str, Any]] = {
    "paper": {},
    "mammoth": {"drop_last": False, "class_il_over": "seen"},
    "online": {"n_epochs": 1, "num_filters": 20, "buffer_size": 1000, "lr_steps": []},
}
OFFLINE = {"protocol": ["paper", "mammoth"]}  # where a rule applies unless it names protocols


@dataclass(frozen=True)
class Preset:
    """Values for flags, as text, and where they come from."""

    values: dict[str, Any]
    origin: str


def _holds(conditions: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    return all(
        str(settings.get(name)) in (wanted if isinstance(wanted, list) else [wanted])
        for name, wanted in conditions.items()
    )


def _origin(rule: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    note, scope = rule.get("note"), rule.get("for", {})
    if rule.get("source") == "published":
        if _holds(scope, settings):
            return f"published; {note}" if note else "published"
        terms = (
            f"--{name} {' or '.join(value) if isinstance(value, list) else value}" for name, value in scope.items()
        )
        note = f"published for {', '.join(terms)}"
    return f"our default; {note}" if note else "our default"


def preset_file(model: str, source: Path | None = None) -> Path:
    """The one beside a foreign method's `source` file, or else ours of that name."""
    beside = (source.parent / "config").glob("*.yaml") if source else ()
    return next((path for path in beside if name_key(path.stem) == name_key(model)), PRESET_FOLDER / f"{model}.yaml")


def inherited_files(method: type) -> dict[type, Path]:
    """The preset files of the methods that a user's method derives from, the remotest first.

    A built-in method has only its own presets, so the line ends at the nearest of those.
    """
    files = {}
    for parent in ancestors(method):
        place = getattr(sys.modules.get(parent.__module__), "__file__", None)
        name = vars(parent).get("NAME") or parent.__module__.rpartition(".")[2]
        if place and (path := preset_file(name, Path(place))).exists() and isinstance(read_yaml(path), list):
            files[parent] = path
        if is_built_in(parent):
            break
    return dict(reversed(files.items()))


def matching_presets(path: Path, settings: Mapping[str, Any]) -> list[Preset]:
    """A file's rules whose `when` holds, in the file's order: a later one beats an earlier one."""
    rules = (read_yaml(path) if path.exists() else None) or []
    if not isinstance(rules, list) or not all(isinstance(rule, dict) and "set" in rule for rule in rules):
        raise Refusal(f"{path} must be a list of rules, each with `when`, `source` and `set`")
    return [
        Preset(rule["set"], _origin(rule, settings))
        for rule in rules
        if _holds(OFFLINE | rule.get("when", {}), settings)
    ]
