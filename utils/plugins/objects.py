"""Classes, functions and nets that were handed to the Python API. They may have no file, so their code is hashed.

The hash covers all of the user's functions, classes and values that they refer to by name. Libraries count by name.
"""

import dis
import functools
import hashlib
import inspect
import pickle
import site
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datasets.utils.continual_dataset import ContinualDataset
from models.utils.continual_model import ContinualModel
from utils.engine.state import HOOKS, PLAIN
from utils.names import short
from utils.plugins import builtin
from utils.plugins.code import Code, short_hash

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_OF_EVERY_LAYER = frozenset(vars(nn.Module()))
_LAYOUT = ("NOP", "EXTENDED_ARG", "RESUME")  # instructions that depend on how the lines are broken


def is_users(thing: Any) -> bool:
    """Whether a module, or that of a class or a function, is neither installed nor ours."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(getattr(thing, "__module__", None) or "")
    if module is None or module.__name__ == "__main__":
        return True
    ours = module.__name__.partition(".")[0] == "sarl" and module.__spec__
    file = getattr(module, "__file__", None)
    return not ours and bool(file) and not any(Path(str(file)).is_relative_to(place) for place in _LIBRARIES)


class ObjectCode(Code):
    """`thing` and what it refers to. A net counts by its layers, and not by its weights, which a checkpoint holds."""

    def __init__(self, thing: Any) -> None:
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._readers: dict[str, Callable[[], Any]] = {}
        self._ours: set[str] = set()
        self._defined: list[Any] = []
        self._weights = {id(tensor) for tensor in _weights_of(thing)}
        family = [base for base in getattr(thing, "__mro__", ()) if issubclass(base, ContinualModel | ContinualDataset)]
        self._packages = {base.__module__.partition(".")[0] for base in family} - {"sarl"}  # even if installed
        description = self._describe(thing)
        super().__init__(builtin.edited_sources(self._ours))
        self.digest = short_hash((self.digest, description))
        self.files += [Path(each.__code__.co_filename) for each in self._defined if isinstance(each, FunctionType)]
        self.classes = [each for each in self._defined if isinstance(each, type)]
        if text := "\n\n".join(self._texts()):
            self.copies[Path("definitions.py")] = text.encode()

    def variables(self) -> Mapping[str, Any]:
        return {name: read() for name, read in self._readers.items()}

    def _is_users(self, thing: Any) -> bool:
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
        return module.partition(".")[0] in self._packages or is_users(thing)

    def _describe(self, value: Any) -> Any:
        if type(value) in (*PLAIN, bytes, complex, torch.dtype, type(...)):
            return value
        if isinstance(value, tuple):
            return [*map(self._describe, value)]
        if isinstance(value, set | frozenset):
            return sorted(ascii(self._describe(item)) for item in sorted(value, key=repr))
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        return self._content(value)

    def _content(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._describe, value)]
        if isinstance(value, dict):
            return [(self._describe(key), self._describe(item)) for key, item in value.items()]
        if isinstance(value, Tensor):
            numbers = id(value) not in self._weights and value.detach().cpu().double().numpy()
            return "tensor", list(value.shape), self._describe(numbers)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, CodeType):
            steps = [step for step in dis.get_instructions(value) if step.opname not in _LAYOUT]
            parameters = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
            return parameters, [(step.opname, self._describe(step.argval)) for step in steps]
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if parts := _parts(value):
            return self._describe(parts)
        if isinstance(value, nn.Module):
            return self._describe((type(value), _layer_attributes(value)))
        if hasattr(value, "__dict__") and (self._is_users(type(value)) or type(value).__name__.endswith("Namespace")):
            return self._describe((type(value), vars(value)))
        with suppress(Exception):  # what pickle raises depends on the object
            return hashlib.sha256(pickle.dumps(value, 4)).hexdigest()
        return type(value).__qualname__

    def _definition(self, thing: Any) -> Any:
        if not self._is_users(thing):
            self._ours.add(short(thing.__module__ or ""))
            return short(thing.__module__ or ""), thing.__qualname__
        if not isinstance(thing, type) and hasattr(thing, "__wrapped__"):  # a decorator's function, under their name
            closure = [cell.cell_contents for cell in thing.__closure__ or ()]
            return thing.__code__.co_name, self._describe((thing.__code__, *filter(inspect.isfunction, closure)))
        self._defined.append(thing)
        if isinstance(thing, type):
            members = {name: item for name, item in vars(thing).items() if _counts(name, item)}
            for name in members:
                self._readers[f"{thing.__name__}.{name}"] = functools.partial(vars(thing).get, name)
            return self._describe((thing.__bases__, members))
        defaults = (thing.__defaults__, thing.__kwdefaults__)
        self._readers[f"the defaults of {thing.__name__}"] = lambda: defaults
        return self._describe((thing.__code__, defaults, dict(self._referred(thing))))

    def _referred(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """The values that a function takes from its closure, from its globals, and from the user's modules there."""
        steps = list(_instructions(function.__code__))
        readers: dict[str, Callable[[], Any]] = {
            name: functools.partial(getattr, cell, "cell_contents")
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        }
        for name in dict.fromkeys(step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))):
            if name in function.__globals__:
                readers[name] = functools.partial(function.__globals__.get, name)
        attributes = dict.fromkeys(step.argval for step in steps if step.opname.endswith(("_ATTR", "_METHOD", "_FROM")))
        imported = [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        modules = [each for each in (*imported, *(read() for read in readers.values())) if isinstance(each, ModuleType)]
        for module in modules:
            for name in (name for name in attributes if self._is_users(module) and name in vars(module)):
                readers[f"{module.__name__}.{name}"] = functools.partial(vars(module).get, name)
                if isinstance(inner := vars(module)[name], ModuleType) and inner not in modules:
                    modules.append(inner)
        self._readers |= readers
        return ((name, read()) for name, read in readers.items())

    def _texts(self) -> Iterator[str]:
        """The source of each definition, as far as Python has kept it. A notebook keeps only that of functions."""
        written: list[str] = []
        for thing in self._defined:
            if not any(thing.__qualname__.startswith(f"{outer}.") for outer in written):
                with suppress(OSError, TypeError):
                    yield f"# {thing.__qualname__}\n{textwrap.dedent(inspect.getsource(thing))}"
                    written.append(thing.__qualname__)


def _layer_attributes(layer: nn.Module) -> dict[str, Any]:
    """Not its mode, nor what PyTorch keeps for itself and may rename."""
    own = {
        name: value for name, value in vars(layer).items() if name not in _OF_EVERY_LAYER or (name in HOOKS and value)
    }
    return own | {name: dict(vars(layer)[name]) for name in ("_parameters", "_buffers", "_modules")}


def _weights_of(thing: Any) -> list[Tensor]:
    return list(thing.state_dict(keep_vars=True).values()) if isinstance(thing, nn.Module) else []


def _counts(name: str, member: Any) -> bool:
    """Python's own notes on a class, such as its docstring and line number, do not."""
    return name not in ("NAME", "_abc_impl") and (not name.startswith("__") or isinstance(member, FunctionType))


def _parts(value: Any) -> tuple[Any, ...]:
    """What a wrapper around a function holds."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.cached_property):
        return (value.func,)
    return (value.__wrapped__,) if "__wrapped__" in dir(value) else ()


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
