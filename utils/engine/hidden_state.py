"""State that a method keeps where a checkpoint does not look. Once it changes, the run says that it cannot resume."""

import inspect
import pickle
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
import torch

from utils.engine.feature_cache import FeatureCache
from utils.engine.state import StateKeeper, Unsaveable


def _fingerprint(value: Any) -> Any:
    """Equal for as long as the value is unchanged. An iterator that cannot be looked into always counts as changed."""
    if isinstance(value, ModuleType | type) or inspect.isroutine(value):
        return None
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    if isinstance(value, np.ndarray) and value.dtype != object:
        return zlib.crc32(np.ascontiguousarray(value).data) if value.flags.writeable else id(value)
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


def _captured(function: Any) -> Iterator[Any]:
    """What a closure, or a method of another object, refers to."""
    yield getattr(function, "__self__", None)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            yield cell.cell_contents


def _constants(node: Any) -> Iterator[str]:
    """The anchors that a saved state takes to be unchanged."""
    if isinstance(node, dict) and node.get("kind") == "constant":
        yield node["anchor"]
    elif isinstance(node, dict | list | tuple):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _constants(item)


class WatchfulKeeper(StateKeeper):
    """Checks what `StateKeeper` takes on trust: that constants, opaque objects and shared variables stay the same.

    Shared variables are those of `modules`, and what `variables` gives. The keeper is made after the model, as
    resuming repeats what construction does to them.
    """

    def __init__(
        self,
        device: torch.device,
        modules: Mapping[str, ModuleType],
        variables: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        super().__init__(device)
        self.modules, self.variables = modules, variables
        self.shared = self._shared_marks()
        self.marks: dict[str, Any] = {}

    def anchor(self, name: str, root: Any, **constants: Any) -> None:
        super().anchor(name, root, **constants)
        self.marks = {path: mark for path, mark in self.marks.items() if path.partition("/")[0] != name}
        self.marks |= {path: self._mark(path) for path in self.unsaved_anchors(name)}

    def save(self) -> dict[str, Any]:
        changed = {path for path, mark in self.marks.items() if mark != self._mark(path)}
        for path in changed:
            self.anchors[path].version = None
        state, now = super().save(), self._shared_marks()
        if shared := [name for name in now | self.shared if now.get(name) != self.shared.get(name)]:
            raise Unsaveable(f"{min(shared)} is a global or class variable that has changed", state)
        for path in changed and changed.intersection(_constants(state)):
            name = path.replace("/_modules", "").replace("/", ".")
            raise Unsaveable(f"{name} is a {type(self.anchors[path].value).__name__}", state)
        return state

    def _shared_marks(self) -> dict[str, Any]:
        return shared_values(self.modules) | {name: _fingerprint(value) for name, value in self.variables().items()}

    def _mark(self, path: str) -> Any:
        value = self.anchors[path].value
        if inspect.isroutine(value):
            saved = {id(anchor.value) for anchor in self.anchors.values()}
            return [_fingerprint(each) for each in _captured(value) if id(each) not in saved]
        is_data = path in ("model/dataset!", "loader/data!") and not isinstance(value, torch.Tensor | np.ndarray)
        is_cache = isinstance(value, FeatureCache)
        return None if is_data or is_cache else _fingerprint(value)
