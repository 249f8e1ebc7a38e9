"""How this project's modules are named.

Our files import `models`, `datasets`, `backbone` and `utils`, as Mammoth's do, but a library may not take those names
from the process. So each module is loaded once, as `sarl.<name>`, with an `__import__` that maps the four names there.
In a checkout, `import models` finds our folder, whose `__init__` then makes that name an alias of `sarl.models`.
"""

import builtins
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("backbone", "datasets", "models", "utils")

_COMPAT = "benchmark buffer mammoth_dataset model_bases model_flags surface task_data"
# The import paths of earlier releases, and the modules that hold their content now.
MOVED = {
    **{f"utils.engine.foreign.{name}": [f"utils.compat.{name}"] for name in _COMPAT.split()},
    **{f"utils.engine.{name}": [f"utils.experiments.{name}"] for name in ("building", "representations", "trained")},
    **{f"utils.experiments.upstream_{name}": [f"utils.compat.upstream_{name}"] for name in ("config", "flags")},
    **{f"utils.results.mammoth_{name}": [f"utils.compat.mammoth_{name}"] for name in ("reader", "writer")},
    **{f"utils.results.{name}": [f"utils.experiments.{name}"] for name in ("collect", "report")},
    "utils.engine.foreign": [],
    "utils.engine.foreign.catalogue": ["utils.compat.catalogue", "utils.plugins.catalogue"],
    "utils.engine.foreign.construction": ["utils.compat.construction", "utils.experiments.building"],
    "utils.engine.foreign.hidden_state": ["utils.engine.hidden_state"],
    "utils.engine.foreign.importer": ["utils.plugins.importer"],
    "utils.engine.foreign.missing": ["utils.compat.missing"],
    "utils.engine.foreign.sources": ["utils.plugins.sources"],
    "utils.engine.run": ["utils.experiments.execution"],
    "utils.engine.upstream_files": ["utils.compat.upstream_files", "utils.experiments.weights"],
}


def short(module: str) -> str:
    """A module's name as our files and checkpoints write it."""
    return module.removeprefix("sarl.")


def full(module: str) -> str:
    """The name under which Python knows a module that our files or a checkpoint name."""
    return f"sarl.{module}" if module.partition(".")[0] in PACKAGES else module


def own_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    """`__import__`, with the four names standing for ours."""
    if level or full(name) == name:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(full(name), globals, locals, fromlist)
    return module if fromlist else sys.modules[full(name.partition(".")[0])]


_BUILTINS = vars(builtins) | {"__import__": own_import}


class _OwnLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # A run's identity goes by the source that was loaded, as the file may be edited while a notebook is open.
        vars(module).update(__builtins__=_BUILTINS, __source__=self.get_data(self.path))
        super().exec_module(module)


class _Alias(Loader):
    """Gives the one module that it stands for, or else a module with the content of them all."""

    def __init__(self, targets: Sequence[str]) -> None:
        self.targets = targets

    def exec_module(self, module: ModuleType) -> None:
        targets = [importlib.import_module(full(target)) for target in self.targets]
        if len(targets) == 1:
            sys.modules[module.__name__] = targets[0]
        for target in reversed(targets):
            vars(module).update({name: value for name, value in vars(target).items() if not name.startswith("__")})


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in PACKAGES and getattr(sys.modules.get(top), "__name__", None) == full(top):
            return ModuleSpec(name, _Alias([name])) if _exists(name) else None
        if top != "sarl" or name == top:
            return None
        if short(name) in MOVED:
            return ModuleSpec(name, _Alias(MOVED[short(name)]), is_package=True)
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _OwnLoader(name, spec.origin)
        return spec


def _exists(name: str) -> bool:
    parent = sys.modules[name.rpartition(".")[0]] if "." in name else None
    return full(name) in sys.modules or bool(_Finder.find_spec(full(name), getattr(parent, "__path__", None)))


def install() -> None:
    """Called once, by `import sarl`."""
    sys.meta_path.insert(0, _Finder)
