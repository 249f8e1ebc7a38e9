"""What a Python file tells without being run: what it defines, and which of the user's files it imports."""

import ast
import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from utils import names
from utils.errors import Refusal
from utils.names import ROOT
from utils.registry import name_key

PACKAGES = {"model": "models", "dataset": "datasets", "backbone": "backbone"}
NEVER_THEIRS = ("models", "models.utils", "models.utils.continual_model")  # even if their folder has these files
MAY_REGISTER = re.compile(r"register_(model|dataset|backbone)|def get_data_loaders")

Provides = Callable[[str, str | None], bool]
"""Whether we have a module, or that name in it."""


def file_of(module: str, root: Path) -> Path | None:
    """The file that `import module` means under `root`."""
    stem = root.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if path.is_file()), None)


@dataclass(frozen=True)
class Folder:
    """A folder whose files are imported as `package`.<name>."""

    path: Path
    package: str

    @property
    def is_ours(self) -> bool:
        return self.path.resolve() == ROOT / self.package

    @property
    def root(self) -> Path:
        """Where the user's `utils` would be: beside a folder called `models`, and inside any other."""
        return self.path.parent if self.path.name == self.package else self.path

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.py") if not path.name.startswith(("_", ".")))

    def source(self, module: str) -> "Source | None":
        """The file that `import <package>.name` means here."""
        top, _, rest = module.partition(".")
        path = file_of(rest, self.path) if top == self.package and rest and module not in NEVER_THEIRS else None
        return Source(self, module, path) if path else None

    def imported(self, module: str) -> "Source | None":
        """The user's file that any `import module` in this folder may mean."""
        top = module.partition(".")[0]
        if self.is_ours or top == self.package:
            return self.source(module)
        if top not in names.PACKAGES:
            if self.root != self.path and self._is_installed(top):  # a method clip.py may import the library clip
                return None
            if sibling := self.source(f"{self.package}.{module}"):
                return sibling
        return Source(self, module, path) if (path := file_of(module, self.root)) else None

    def _is_installed(self, top: str) -> bool:
        spec = importlib.util.find_spec(top) if top != "__main__" else None
        own = [file_of(top, folder.resolve()) for folder in (self.path, self.root)]
        return bool(spec and spec.origin and Path(spec.origin).resolve() not in own)


@functools.lru_cache(maxsize=1024)
def _parse(content: bytes, path: Path) -> tuple[str, ast.Module]:
    text = importlib.util.decode_source(content)  # with the declared encoding, and one kind of line ending
    return text, ast.parse(content, str(path))


class Source:
    """One file, as it is when this is made, or with the given `content`."""

    def __init__(self, folder: Folder, module: str, path: Path, content: bytes | None = None) -> None:
        self.folder, self.module, self.path = folder, module, path
        self.package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        try:
            self.content = path.read_bytes() if content is None else content
            self.text, self.tree = _parse(self.content, path)
        except (OSError, SyntaxError, ValueError) as error:
            raise Refusal(f"{path} cannot be read as Python: {error}") from error

    def imports(self) -> list[tuple[str, str | None]]:
        """(module, name taken from it) of each import, those inside functions too."""
        return _imports(self.tree, self.package)

    def modules(self) -> frozenset[str]:
        """Whatever may be a module that the imports run."""
        return _modules(self.tree, self.package)

    def defines(self) -> dict[str, list[str]]:
        """By kind, the names that it registers. Beside those, a method without one is named like the file."""
        found = dict(_registered(self.tree)) if MAY_REGISTER.search(self.text) else {}
        if found and "model" not in found and "ContinualModel" in self.text:
            found["model"] = [name_key(self.path.stem)]
        return found


@functools.lru_cache(maxsize=1024)
def _imports(tree: ast.Module, package: str) -> list[tuple[str, str | None]]:
    found: list[tuple[str, str | None]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found += [(module, alias.name) for alias in node.names]
    return found


@functools.lru_cache(maxsize=1024)
def _modules(tree: ast.Module, package: str) -> frozenset[str]:
    paths = [[*module.split("."), *filter(None, [name])] for module, name in _imports(tree, package)]
    return frozenset(".".join(parts[:end]) for parts in paths for end in range(1, len(parts) + 1))


@functools.lru_cache(maxsize=256)
def _registered(tree: ast.Module) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(function) | ast.Attribute(_, function), arguments, keywords):
                kind, values = function.removeprefix("register_"), [*arguments, *(each.value for each in keywords)]
                if kind in PACKAGES and kind != function and values and isinstance(values[0], ast.Constant):
                    found.setdefault(kind, []).append(str(values[0].value))
            case ast.ClassDef(body=body, decorator_list=[]):
                for name in _dataset_name(body):
                    found.setdefault("dataset", []).append(name)
    return found


def _dataset_name(body: list[ast.stmt]) -> Iterator[str]:
    """A dataset is also known by the `NAME` of a class with `get_data_loaders`."""
    if any(isinstance(node, ast.FunctionDef) and node.name == "get_data_loaders" for node in body):
        for node in body:
            match node:
                case ast.Assign([ast.Name("NAME")], ast.Constant(str(name))):
                    yield name


def own_module(module: str) -> object | None:
    """Our module of that name, if there is one."""
    exists = file_of(module, ROOT) or any(f"{module}.".startswith(f"{moved}.") for moved in names.MOVED)
    return importlib.import_module(names.full(module)) if exists else None


def we_provide(module: str, name: str | None = None) -> bool:
    """Whether this project has the module, and that name in it."""
    found = own_module(module)
    return bool(found) and (name in (None, "*") or hasattr(found, name) or bool(own_module(f"{module}.{name}")))


def with_siblings(
    root: Source, provides: Provides = we_provide, is_ours: Callable[[Source], bool] = lambda _: False
) -> dict[str, Source]:
    """`root` and the user's files that it imports, however indirectly, by the names under which they are imported.

    The user's `utils`, `datasets` and `backbone` come after ours: a file there counts only for what we do not provide.
    """
    folder, found, waiting = root.folder, {root.module: root}, [root]

    def is_needed(module: str, importer: Source) -> bool:
        if module.partition(".")[0] not in set(names.PACKAGES) - {folder.package} or not provides(module, None):
            return True
        wanted = [name for other, name in importer.imports() if other == module]
        whole = folder.root == folder.path and (None in wanted or "*" in wanted)
        return whole or any(not (provides(module, name) or folder.imported(f"{module}.{name}")) for name in wanted)

    while waiting:
        importer = waiting.pop()
        for module in sorted(importer.modules() - found.keys()):
            if is_needed(module, importer) and (source := folder.imported(module)) and not is_ours(source):
                found[module] = source
                waiting.append(source)
    return found


def digest(sources: dict[str, Source]) -> str:
    """The hash of the files' whole text, by which release 0.1 named them."""
    texts = [(module, sources[module].text) for module in sorted(sources)]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:12]
