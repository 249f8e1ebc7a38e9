"""Running a foreign file. It gets an `__import__` of its own, so the rest of the process imports as before."""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from utils.compat.missing import MODULE_PREFIX, OUR_PACKAGES, Missing, refusing
from utils.compat.surface import surface
from utils.engine.hidden_state import shared_values
from utils.names import full, own_import
from utils.plugins import sources
from utils.registry import name_key


class Program:
    """A foreign file with the siblings that it imports. `run` fills `modules` and `registered`."""

    def __init__(self, root: sources.Source) -> None:
        self.root, self.sources = root, sources.with_siblings(root)
        self.digest = sources.digest(self.sources)
        self.files = [source.path for source in self.sources.values()]
        old = any(source.has_own_parser() for source in self.sources.values())
        self.interface = "2020" if old else "sarl" if root.is_native() else "mammoth"
        self.plain_because = next(filter(None, (source.plain_because() for source in self.sources.values())), None)
        self.modules: dict[str, ModuleType] = {}
        self.registered: dict[tuple[str, str], Any] = {}
        self._untouched: dict[str, Any] | None = None

    def run(self) -> ModuleType:
        """The root's module. The files are run again if anything has changed their global or class variables."""
        if self._untouched != shared_values(self.modules):
            self.modules, self.registered, self._untouched = {}, {}, None
            text = "".join(source.text for source in self.sources.values())
            self._additions = surface(self.interface, text)
            for kind, package in sources.PACKAGES.items():
                self._additions.setdefault(package, {})[f"register_{kind}"] = partial(self._register, kind)
            self._builtins = vars(builtins) | self._additions.pop("builtins", {}) | {"__import__": self._import}
            with refusing(self.files):
                self._module(self.root.module)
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
        if name.startswith(MODULE_PREFIX) or not (top in OUR_PACKAGES or top in self._additions):
            return own_import(name, None, None, fromlist or ())
        module = self._module(name)
        for item in fromlist or ():
            if item != "*" and not hasattr(module, item):
                try:
                    setattr(module, item, self._module(f"{name}.{item}"))
                except Missing as missing:
                    raise missing if str(missing) != f"{name}.{item}" else Missing(f"{item} from {name}") from None
        return module if fromlist else self._module(top)

    def _module(self, name: str) -> ModuleType:
        if name in self.modules:
            return self.modules[name]
        if name in self.sources:
            return self._execute(self.sources[name])
        try:
            real = importlib.import_module(full(name))
        except ModuleNotFoundError as error:
            if not f"{full(name)}.".startswith(f"{error.name}."):
                raise
            real = None
        if not self._is_adapted(name):
            if real is None:
                raise Missing(name)
            return real
        return self._view(name, real)

    def _is_adapted(self, name: str) -> bool:
        """Whether the module, or one inside it, differs from the real one."""
        return any(f"{other}.".startswith(f"{name}.") for other in (*self._additions, *self.sources))

    def _view(self, name: str, real: ModuleType | None) -> ModuleType:
        """The real module, if there is one, with our additions."""
        view, additions = ModuleType(name), self._additions.get(name, {})

        def look_up(item: str) -> Any:
            if self._is_adapted(f"{name}.{item}"):
                return self._module(f"{name}.{item}")
            return getattr(real or ModuleType(name), item)

        public = getattr(real, "__all__", [item for item in dir(real) if not item.startswith("_")])
        vars(view).update(additions, __getattr__=look_up, __all__=[*public, *additions])
        return view

    def _execute(self, source: sources.Source) -> ModuleType:
        # The name lets checkpoints and pickles find its classes, and keeps it apart from a built-in of the same name.
        module = ModuleType(f"sarl.{MODULE_PREFIX}{self.digest}.{source.module.partition('.')[2]}")
        vars(module).update(__file__=str(source.path), __package__=source.package, __builtins__=self._builtins)
        self.modules[source.module] = sys.modules[module.__name__] = module
        try:
            exec(compile(source.tree, str(source.path), "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self.modules[source.module]
            raise
        parent, _, child = source.module.rpartition(".")
        if parent in self.sources:
            setattr(self._module(parent), child, module)
        return module
