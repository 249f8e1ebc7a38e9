"""The whole state of any method, as tensors and plain values, with no code in the method for it.

A run that resumes first constructs its model again. The objects that construction makes are *anchors*, known by their
path from the model. Saving walks everything that the model refers to. Restoring refills anchors in place, and makes
the other objects (a teacher, an optimiser) anew. Shared references stay shared. Functions are never stored, so they
must be anchors; and only a few families of classes are made anew, so that a checkpoint cannot run code.
"""

import importlib
import random
import sys
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from utils.names import MOVED, full, short

PLAIN = (type(None), bool, int, float, str)
CONTAINERS = {kind.__name__: kind for kind in (list, set, deque, dict, OrderedDict, Counter, defaultdict)}
FROZEN = {"tuple": tuple, "frozenset": frozenset, "Size": torch.Size}
FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}
BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}
CLASS_FAMILIES = ("backbone.", "datasets.", "models.", "torch.nn.modules.", "torch.optim.", "torchvision.transforms.")
CLASS_MODULES = ("utils.buffer", "utils.ring_buffer", "utils.compat.buffer", "utils.compat.task_data")
HOOKS = frozenset(name for name in vars(nn.Module()) if "_hook" in name)


class Unsaveable(Exception):
    """The method holds something that a checkpoint cannot. The message names it; `state` may have the rest."""

    def __init__(self, message: str, state: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.state = state or {}


@dataclass
class _Anchor:
    value: Any
    path: str
    keys: list[Any]  # what it held when it was anchored
    version: int | None = None  # set for a constant, which is not saved while it stays as it is


def _is_record(value: Any) -> bool:
    """Whether the object is no more than its attributes."""
    if isinstance(value, nn.Module | Namespace | SimpleNamespace):
        return True
    special = isinstance(value, type | FunctionType | MethodType | ModuleType | Tensor)
    native = any(not base.__flags__ & (1 << 9) for base in type(value).__mro__[:-1])  # not all are Python classes
    return hasattr(value, "__dict__") and not special and not native


def entries_of(value: Any) -> dict[Any, Any] | None:
    """What a mapping or a record holds."""
    if isinstance(value, dict):
        return value
    if isinstance(value, torch.optim.Optimizer):
        return value.__getstate__()
    if isinstance(value, nn.Module):
        return {name: item for name, item in vars(value).items() if name not in HOOKS or item}
    return vars(value) if _is_record(value) else None


def _walk(value: Any, path: str, visited: set[int]) -> Iterator[tuple[Any, str]]:
    if type(value) in PLAIN or id(value) in visited:
        return
    visited.add(id(value))
    yield value, path
    entries = dict(enumerate(value)) if isinstance(value, list | tuple | deque) else entries_of(value) or {}
    for number, (key, item) in enumerate(entries.items()):
        # The keys of a module's hooks come from a counter of the process, and tensors have no name.
        named = type(key) in PLAIN and not path.endswith("_hooks")
        yield from _walk(item, f"{path}/{key if named else number}", visited)


def reachable(root: Any, skip: Iterable[Any] = ()) -> list[Any]:
    """Every object that `root` refers to, other than through those of `skip`."""
    return [value for value, _ in _walk(root, "", {id(value) for value in skip})]


class StateKeeper:
    """Saves and restores what was anchored, and all that it has come to refer to."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.roots: dict[str, Any] = {}
        self.anchors: dict[str, _Anchor] = {}
        self.own_classes: list[type] = []  # the user's, which may have no module to find them in

    def anchor(self, name: str, root: Any, **constants: Any) -> None:
        """Track a freshly constructed `root`, in place of any of that name. `constants` are made anew by each run."""
        self.roots[name] = root
        self.anchors = {path: a for path, a in self.anchors.items() if path.partition("/")[0] != name}
        for key, value in constants.items():
            self.anchors[f"{name}/{key}!"] = _Anchor(value, f"{name}/{key}!", [], getattr(value, "_version", 0))
        for value, path in _walk(root, name, {id(anchor.value) for anchor in self.anchors.values()}):
            self.anchors[path] = _Anchor(value, path, [key for key in entries_of(value) or () if type(key) in PLAIN])

    def save(self) -> dict[str, Any]:
        """The state of each root. Its tensors are the live ones, so write it before training goes on."""
        encoder = _Encoder(self)
        return {name: encoder.encode(root, name) for name, root in self.roots.items()}

    def unsaved_anchors(self, name: str) -> list[str]:
        """The paths of what a state takes to be as it was when the root `name` was anchored."""
        probe = _Probe(self)
        own = (anchor for path, anchor in self.anchors.items() if path.partition("/")[0] == name)
        return [anchor.path for anchor in own if anchor.version is not None or not probe.can_encode(anchor.value)]

    def restore(self, state: dict[str, Any]) -> None:
        """Put a saved state into the anchored roots."""
        decoder = _Decoder(self)
        for name, node in state.items():
            if name in self.roots:
                decoder.decode(node)

    def find_class(self, module: str, name: str) -> Any:
        """Among the user's classes, and what is imported already."""
        for kind in self.own_classes:
            if kind.__qualname__ == name:  # whether it is now defined in a script, a notebook or a module
                return kind
        found: Any = importlib.import_module(full(module)) if module in MOVED else sys.modules.get(full(module))
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        return found

    def may_construct(self, kind: Any) -> bool:
        """Whether objects of this class may be created when a checkpoint is loaded."""
        own = {type(root).__module__ for root in self.roots.values()}
        if not isinstance(kind, type):
            return False
        module = short(kind.__module__)
        listed = module.startswith(CLASS_FAMILIES) or module in CLASS_MODULES or kind.__module__ in own
        listed = listed or kind in (Namespace, SimpleNamespace, *self.own_classes)
        return listed or any(type(anchor.value) is kind for anchor in self.anchors.values())


class _Encoder:
    def __init__(self, keeper: StateKeeper) -> None:
        self.keeper = keeper
        self.anchors = {id(anchor.value): anchor for anchor in keeper.anchors.values()}
        self.met: dict[int, tuple[int, Any]] = {}  # holds the objects too, so that no id is used twice

    def encode(self, value: Any, path: str) -> Any:
        if type(value) in PLAIN:
            return value
        if type(value) in FROZEN.values():
            return {"kind": type(value).__name__, "items": self.each(value, path)}
        if id(value) in self.met:
            return {"kind": "again", "number": self.met[id(value)][0]}
        node: dict[str, Any] = {"number": len(self.met)}
        self.met[id(value)] = len(self.met), value
        if anchor := self.anchors.get(id(value)):
            node["anchor"] = anchor.path
            if anchor.version == getattr(value, "_version", 0):
                return node | {"kind": "constant"}
        if content := self.content(value, path):
            entries = entries_of(value) or {}
            return node | content | {"removed": [key for key in anchor.keys if key not in entries] if anchor else []}
        if anchor:
            return node | {"kind": "constant"}
        raise Unsaveable(f"{path.replace('/_modules', '').replace('/', '.')} is a {type(value).__name__}")

    def each(self, values: Iterable[Any], path: str) -> list[Any]:
        return [self.encode(value, f"{path}/{number}") for number, value in enumerate(values)]

    def pairs(self, entries: dict[Any, Any], path: str) -> list[Any]:
        return [(self.encode(key, path), self.encode(item, f"{path}/{key!s:.40}")) for key, item in entries.items()]

    def content(self, value: Any, path: str) -> dict[str, Any] | None:
        kind = type(value)
        if kind in (Tensor, nn.Parameter):
            return self.tensor(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return {"kind": "array", "data": torch.from_numpy(np.array(value)), "scalar": isinstance(value, np.generic)}
        if kind is torch.device:
            return {"kind": "device", "at_home": value.type == self.keeper.device.type}
        if kind is torch.dtype:
            return {"kind": "dtype", "example": torch.zeros(0, dtype=value)}
        if kind is range:
            return {"kind": "range", "items": [value.start, value.stop, value.step]}
        if kind is torch.Generator:
            return {"kind": "generator", "state": value.get_state(), "device": str(value.device)}
        if kind is np.random.RandomState:
            return {"kind": "numpy generator", "state": self.encode(value.get_state(), path)}
        if kind is np.random.Generator:
            return {"kind": "bit generator", "state": self.encode(value.bit_generator.state, path)}
        if kind is random.Random:
            return {"kind": "python generator", "state": value.getstate()}
        if kind in (list, set, deque):
            return {"kind": kind.__name__, "items": self.each(value, path), "limit": getattr(value, "maxlen", None)}
        if kind in CONTAINERS.values():
            factory = getattr(value, "default_factory", None)
            if factory in (None, *FACTORIES.values()) or id(value) in self.anchors:
                name = getattr(factory, "__name__", None)
                return {"kind": kind.__name__, "entries": self.pairs(value, path), "factory": name}
        elif _is_record(value) and self.keeper.may_construct(kind):
            names = [short(kind.__module__), kind.__qualname__]
            if id(value) in self.anchors or self.keeper.find_class(*names) is kind:
                return {"kind": "object", "class": names, "entries": self.pairs(entries_of(value) or {}, path)}
        return None

    def tensor(self, value: Tensor) -> dict[str, Any]:
        return {
            "kind": "tensor",
            "data": value.detach(),
            "grad": value.grad if value.is_leaf else None,
            "parameter": isinstance(value, nn.Parameter),
            "requires_grad": value.requires_grad and value.is_leaf,
            "at_home": value.device.type == self.keeper.device.type,
        }


class _Probe(_Encoder):
    """Looks at one object, and not at what that holds."""

    def can_encode(self, value: Any) -> bool:
        return type(value) in FROZEN.values() or bool(self.content(value, ""))

    def encode(self, value: Any, path: str) -> Any:
        return None

    def pairs(self, entries: dict[Any, Any], path: str) -> list[Any]:
        return []


class _Decoder:
    def __init__(self, keeper: StateKeeper) -> None:
        self.keeper = keeper
        self.made: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if type(node) in PLAIN:
            return node
        if node["kind"] in FROZEN:
            return FROZEN[node["kind"]](map(self.decode, node["items"]))
        if node["kind"] == "again":
            return self.made[node["number"]]
        anchor = self.keeper.anchors.get(node.get("anchor"))
        value = self.made[node["number"]] = self.make(node, anchor and anchor.value)
        if "entries" in node:
            self.fill(value, node)
        elif node["kind"] in CONTAINERS:
            items = [self.decode(item) for item in node["items"]]
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)
        return value

    def make(self, node: dict[str, Any], anchored: Any) -> Any:
        """The object for a node: the anchored one where there is one. Containers and records are filled afterwards."""
        kind = node["kind"]
        if kind == "tensor":
            return self.tensor(node, anchored)
        if kind == "array":
            array = node["data"].numpy()[() if node["scalar"] else ...]
            if isinstance(anchored, np.ndarray) and anchored.shape == array.shape and anchored.flags.writeable:
                anchored[...] = array
                return anchored
            return array
        if kind.endswith("generator"):
            return self.generator(node, anchored)
        if kind == "device":
            return self.keeper.device if node["at_home"] else torch.device("cpu")
        if kind == "dtype":
            return node["example"].dtype
        if kind == "range":
            return range(*node["items"])
        if anchored is not None or kind == "constant":
            return anchored
        if kind == "deque":
            return deque(maxlen=node["limit"])
        if kind == "defaultdict":
            return defaultdict(FACTORIES.get(node["factory"]))
        return self.record(*node["class"]) if kind == "object" else CONTAINERS[kind]()

    def generator(self, node: dict[str, Any], anchored: Any) -> Any:
        if node["kind"] == "generator":
            return (anchored or torch.Generator(node["device"])).set_state(node["state"])
        if node["kind"] == "python generator":
            (generator := anchored or random.Random()).setstate(node["state"])
            return generator
        state = self.decode(node["state"])
        if node["kind"] == "numpy generator":
            (generator := anchored or np.random.RandomState()).set_state(state)
        else:
            generator = anchored or np.random.Generator(BIT_GENERATORS[state["bit_generator"]]())
            generator.bit_generator.state = state
        return generator

    def record(self, module: str, name: str) -> Any:
        kind = self.keeper.find_class(module, name)
        if not self.keeper.may_construct(kind):
            raise ValueError(f"it asks for an object of the class {module}.{name}")
        value = kind.__new__(kind)
        if isinstance(value, nn.Module):
            nn.Module.__init__(value)
        return value

    def fill(self, value: Any, node: dict[str, Any]) -> None:
        """Entries that the checkpoint does not know, as those of a later release, keep their constructed values."""
        entries = {self.decode(key): self.decode(item) for key, item in node["entries"]}
        target = value if isinstance(value, dict) else vars(value)
        for key in (*node["removed"], *entries):
            target.pop(key, None)
        for key, item in entries.items():
            target[key] = item
        if isinstance(value, nn.Module):  # release 0.1 gave a user's backbone a hook that no longer exists
            for key in [key for key, hook in value._forward_pre_hooks.items() if hook is None]:
                del value._forward_pre_hooks[key]
        if isinstance(value, torch.optim.Optimizer):
            value.__setstate__(entries)

    def tensor(self, node: dict[str, Any], anchored: Any) -> Tensor:
        device = self.keeper.device if node["at_home"] else "cpu"
        value = node["data"].to(device)
        if isinstance(anchored, Tensor):
            anchored.data, value = value, anchored
        elif node["parameter"]:
            value = nn.Parameter(value, requires_grad=False)
        if value.is_leaf:
            value.requires_grad_(node["requires_grad"])
            value.grad = None if node["grad"] is None else node["grad"].to(device)
        return value
