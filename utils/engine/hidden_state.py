"""State that foreign code keeps where a checkpoint does not look. Once it changes, a run says it cannot resume."""

import inspect
import pickle
import zlib
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch

from utils.engine.state import StateKeeper, Unsaveable
from utils.names import short

SAVED_MODULES = ("utils.compat.buffer", "utils.compat.task_data")


def _fingerprint(value: Any) -> Any:
    """Equal for as long as the value is unchanged. An iterator that cannot be looked into always counts as changed."""
    if isinstance(value, ModuleType | type) or inspect.isroutine(value):
        return None
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray) and value.dtype != object:
        return zlib.crc32(np.ascontiguousarray(value).data)
    try:
        return zlib.crc32(pickle.dumps(value))
    except Exception:  # what pickle raises depends on the object
        return object() if isinstance(value, Iterator) else len(value) if hasattr(value, "__len__") else None


def shared_values(modules: Mapping[str, ModuleType]) -> dict[str, Any]:
    """A fingerprint of each global and class variable that the modules define."""
    owners: dict[str, Any] = dict(modules)
    for module in modules.values():
        classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
        owners |= {name: value for name, value in classes.items() if value.__module__ == module.__name__}
    return {
        f"{title}.{name}": mark
        for title, owner in owners.items()
        for name, value in list(vars(owner).items())
        if not name.startswith("__") and name != "NAME" and (mark := _fingerprint(value)) is not None
    }


def _constants(node: Any) -> Iterator[str]:
    """The anchors that a saved state takes to be unchanged."""
    if isinstance(node, dict) and node.get("kind") == "constant":
        yield node["anchor"]
    elif isinstance(node, dict | list | tuple):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _constants(item)


class WatchfulKeeper(StateKeeper):
    """Checks what `StateKeeper` takes on trust: that constants, opaque objects and shared variables stay the same.

    It is made after the model, as resuming repeats what construction does to shared variables.
    """

    def __init__(self, device: torch.device, modules: Mapping[str, ModuleType]) -> None:
        super().__init__(device)
        self.modules, self.shared = modules, shared_values(modules)
        self.marks: dict[str, Any] = {}

    def anchor(self, name: str, root: Any, **constants: Any) -> None:
        super().anchor(name, root, **constants)
        roots, self.roots = self.roots, {name: root}  # all that a new root holds is anchored, so this save succeeds
        paths, self.roots = [*_constants(super().save())], roots
        self.marks = {path: mark for path, mark in self.marks.items() if path.partition("/")[0] != name}
        self.marks |= {path: self._mark(path) for path in paths if path.partition("/")[0] == name}

    def save(self) -> dict[str, Any]:
        now = shared_values(self.modules)
        if shared := [name for name in now | self.shared if now.get(name) != self.shared.get(name)]:
            raise Unsaveable(f"{min(shared)} is a global or class variable that has changed")
        changed = {path for path, mark in self.marks.items() if mark != self._mark(path)}
        for path in changed:
            self.anchors[path].version = None
        state = super().save()
        for path in changed.intersection(_constants(state)):
            name = path.replace("/_modules", "").replace("/", ".")
            raise Unsaveable(f"{name} is a {type(self.anchors[path].value).__name__}")
        return state

    def may_construct(self, kind: Any) -> bool:
        return super().may_construct(kind) or (isinstance(kind, type) and short(kind.__module__) in SAVED_MODULES)

    def _mark(self, path: str) -> Any:
        return None if path == "model/dataset!" else _fingerprint(self.anchors[path].value)
