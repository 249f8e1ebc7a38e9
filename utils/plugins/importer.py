"""Running a user's file. It gets an `__import__` of its own, so the rest of the process imports as before."""

import builtins
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from utils import names
from utils.engine.hidden_state import shared_values
from utils.plugins import builtin, sources
from utils.plugins.code import Code
from utils.registry import name_key

MODULE_PREFIX = "models.foreign_"  # of the modules that users' files run as


class Program(Code):
    """A user's file with the files that it imports. `run` fills `modules` and `registered`.

    It imports our real classes. A subclass may add names to those, for files that were written for another project.
    """

    def __init__(self, root: sources.Source) -> None:
        self.root, self.sources = root, sources.with_siblings(root, self.provides, self.is_ours)
        ours = {module for source in self.sources.values() for module in source.modules()} - self.sources.keys()
        edited = builtin.edited_sources(ours)
        super().__init__([*edited, *self.sources.values()])
        self.former_digest = None if edited else sources.digest(self.sources)
        self.registered: dict[tuple[str, str], Any] = {}
        self._untouched: dict[str, Any] | None = None

    # What a subclass may change.

    interface = "sarl"

    def provides(self, module: str, name: str | None) -> bool:
        return sources.we_provide(module, name)

    def is_ours(self, source: sources.Source) -> bool:
        """Whether a file that this one imports is imported as any module of ours is."""
        return source.folder.is_ours

    def additions(self) -> dict[str, dict[str, Any]]:
        """By module, the names that these files get beside ours, or in their place."""
        return {}

    def missing(self, what: str) -> ImportError:
        return ImportError(f"cannot import {what}: neither sarl nor {self.root.folder.root} has it")

    def adopt(self, kind: str, name: str, entry: Any) -> Any:
        """What the files define, as the class or the factory that a run uses."""
        if kind != "backbone":
            entry.NAME = name
        return entry

    # Running.

    def run(self) -> ModuleType:
        """The root's module. The files are run again if anything has changed their global or class variables."""
        if self._untouched != shared_values(self.modules):
            self.modules, self.registered, self._untouched = {}, {}, None
            self._additions = self.additions()
            for kind, package in sources.PACKAGES.items():
                self._additions.setdefault(package, {})[f"register_{kind}"] = partial(self._register, kind)
            self._builtins = vars(builtins) | self._additions.pop("builtins", {}) | {"__import__": self._import}
            with self.explained():
                self._execute(self.root)
            self._untouched = shared_values(self.modules)
        return self.modules[self.root.module]

    def _register(self, kind: str, name: str) -> Any:
        def register(entry: Any) -> Any:
            self.registered[kind, name_key(name)] = entry
            return entry

        return register

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            name = importlib.util.resolve_name("." * level + name, (globals or {}).get("__package__"))
        top = name.partition(".")[0]
        if not (top in names.PACKAGES or self._is_adapted(top)):
            return builtins.__import__(name, None, None, fromlist or ())
        module = self._module(name)
        for item in fromlist or ():
            if item != "*" and not hasattr(module, item):
                if not (self._is_adapted(f"{name}.{item}") or self._real(f"{name}.{item}")):
                    raise self.missing(f"{item} from {name}")
                setattr(module, item, self._module(f"{name}.{item}"))
        return module if fromlist else self._module(top)

    def _module(self, name: str) -> ModuleType:
        source = self.sources.get(name)
        after_ours = source and name.partition(".")[0] in set(names.PACKAGES) - {source.folder.package}
        if source and not (after_ours and self.provides(name, None)):
            module = self._execute(source)
            parent, _, child = name.rpartition(".")
            if parent in self.sources:
                setattr(self._module(parent), child, module)
            return module
        if self._is_adapted(name):
            return self._view(name)
        if real := self._real(name):
            return real
        raise self.missing(name)

    def _real(self, name: str) -> ModuleType | None:
        top = name.partition(".")[0]
        if top in names.PACKAGES or any(other.partition(".")[0] == top for other in self._additions):
            try:
                return importlib.import_module(names.full(name))
            except ModuleNotFoundError as error:
                if not f"{names.full(name)}.".startswith(f"{error.name}."):
                    raise
        return None

    def _is_adapted(self, name: str) -> bool:
        """Whether the module, or one inside it, differs from the real one."""
        return any(f"{other}.".startswith(f"{name}.") for other in (*self._additions, *self.sources))

    def _view(self, name: str) -> ModuleType:
        """The additions, then the real module if there is one, then the user's module of that name."""
        view, real, additions = ModuleType(name), self._real(name), self._additions.get(name, {})

        def look_up(item: str) -> Any:
            if self._is_adapted(f"{name}.{item}"):
                return self._module(f"{name}.{item}")
            if name in self.sources and not item.startswith("__") and not hasattr(real, item):
                with suppress(AttributeError):
                    return getattr(self._execute(self.sources[name]), item)
            return getattr(real or ModuleType(name), item)

        public = getattr(real, "__all__", [item for item in dir(real) if not item.startswith("_")])
        vars(view).update(additions, __getattr__=look_up, __all__=[*public, *additions])
        return view

    def _execute(self, source: sources.Source) -> ModuleType:
        if source.module in self.modules:
            return self.modules[source.module]
        # The name lets checkpoints and pickles find its classes, and keeps it apart from a built-in of the same name.
        inside = source.module.startswith(f"{source.folder.package}.")
        tail = source.module.partition(".")[2] if inside else f"_beside.{source.module}"
        titles = [f"sarl.{MODULE_PREFIX}{digest}.{tail}" for digest in (self.digest, self.former_digest) if digest]
        module = self.modules[source.module] = ModuleType(titles[0])
        vars(module).update(__file__=str(source.path), __package__=source.package, __builtins__=self._builtins)
        sys.modules.update(dict.fromkeys(titles, module))
        try:
            exec(compile(source.tree, str(source.path), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self.modules[source.module]
            raise
        return module
