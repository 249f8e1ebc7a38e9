"""What can be told about a Python file without running it: whose interface it expects, and what it defines."""

import ast
import functools
import hashlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source, resolve_name
from pathlib import Path

from utils.errors import Refusal
from utils.names import ROOT
from utils.registry import name_key

PACKAGES = {"model": "models", "dataset": "datasets", "backbone": "backbone"}
# Mammoth has none of these, so a file that imports one was written for this project.
OUR_MODULES = frozenset(
    {
        *("models.utils.training", "models.utils.rehearsal", "models.utils.look_ahead"),
        *("datasets.utils.source", "datasets.utils.tasks", "datasets.utils.mnist"),
        *("backbone.ops", "utils.flag_types", "utils.errors"),
    }
)
NEVER_THEIRS = ("models", "models.utils", "models.utils.continual_model")  # even if their folder has these files
# The fast kernels cannot be differentiated twice, and `view` fails on channels-last tensors.
NEEDS_PLAIN = re.compile(r"\.view\w*|\w+_to_vector|\bcreate_graph\b|\bfunctional\.[hjv]\w+|\bfunc(torch)?\b")
MAY_REGISTER = re.compile(r"register_(model|dataset|backbone)|def get_data_loaders")
TRANSPARENT = {"torch", "torchvision", "numpy", "tqdm", "PIL", "utils", *PACKAGES.values(), *sys.stdlib_module_names}


@dataclass(frozen=True)
class Folder:
    """A folder whose files are imported as `package`.<name>."""

    path: Path
    package: str

    @property
    def is_ours(self) -> bool:
        return self.path.resolve() == ROOT / self.package

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.py") if not path.name.startswith(("_", ".")))

    def source(self, module: str) -> "Source | None":
        """The file that `import module` means here."""
        top, *parts = module.split(".")
        if top == self.package and parts and module not in NEVER_THEIRS:
            stem = self.path.joinpath(*parts)
            for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if path.is_file():
                    return Source(self, module, path)
        return None


@functools.lru_cache(maxsize=1024)
def _parse(content: bytes, path: Path) -> tuple[str, ast.Module]:
    text = decode_source(content)  # with the declared encoding, and one kind of line ending
    return text, ast.parse(content, str(path))


class Source:
    """One file, as it is when this is made."""

    def __init__(self, folder: Folder, module: str, path: Path) -> None:
        self.folder, self.module, self.path = folder, module, path
        self.package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        try:
            self.text, self.tree = _parse(path.read_bytes(), path)
        except (OSError, SyntaxError, ValueError) as error:
            raise Refusal(f"{path} cannot be read as Python: {error}") from error

    def imports(self) -> Iterator[tuple[str, str | None]]:
        """(module, name taken from it) of each import, those inside functions too."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= self.package.count(".") + 1:
                module = resolve_name("." * node.level + (node.module or ""), self.package)
                yield from ((module, alias.name) for alias in node.names)

    def modules(self) -> set[str]:
        """Whatever may be a module that the imports run."""
        paths = [[*module.split("."), *filter(None, [name])] for module, name in self.imports()]
        return {".".join(parts[:end]) for parts in paths for end in range(1, len(parts) + 1)}

    def is_native(self, beneath: tuple[str, ...] = ()) -> bool:
        """Whether it imports a module that only this project has, or takes a class from a method that does."""
        if self.modules() & OUR_MODULES:
            return True
        folders, beneath = (self.folder, Folder(ROOT / "models", "models")), (*beneath, self.module)
        for module, name in self.imports():
            if module.startswith("models.") and name and name[0].isupper() and module not in beneath:
                parent = next(filter(None, (folder.source(module) for folder in folders)), None)
                if parent and parent.is_native(beneath):
                    return True
        return False

    def has_own_parser(self) -> bool:
        """A module-level `get_parser` marks the interface of 2020."""
        return any(isinstance(node, ast.FunctionDef) and node.name == "get_parser" for node in self.tree.body)

    def defines(self) -> dict[str, list[str]]:
        """By kind, the names that it registers. Beside those, a method without one is named like the file."""
        names = dict(_registered(self.tree)) if MAY_REGISTER.search(self.text) else {}
        if names and "model" not in names and "ContinualModel" in self.text:
            names["model"] = [name_key(self.path.stem)]
        return names

    def plain_because(self) -> str | None:
        """What in it may not work on the fast paths."""
        if found := NEEDS_PLAIN.search(self.text):
            return f"{self.path.name} uses `{found[0]}`"
        libraries = sorted({module.partition(".")[0] for module in self.modules()} - TRANSPARENT)
        return f"{self.path.name} imports {libraries[0]}" if libraries else None


@functools.lru_cache(maxsize=256)
def _registered(tree: ast.Module) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(function) | ast.Attribute(_, function), arguments, keywords):
                kind, values = function.removeprefix("register_"), [*arguments, *(each.value for each in keywords)]
                if kind in PACKAGES and kind != function and values and isinstance(values[0], ast.Constant):
                    names.setdefault(kind, []).append(str(values[0].value))
            case ast.ClassDef(body=body, decorator_list=[]):
                for name in _dataset_name(body):
                    names.setdefault("dataset", []).append(name)
    return names


def _dataset_name(body: list[ast.stmt]) -> Iterator[str]:
    """Mammoth also knows a dataset by the `NAME` of a class with `get_data_loaders`."""
    if any(isinstance(node, ast.FunctionDef) and node.name == "get_data_loaders" for node in body):
        for node in body:
            match node:
                case ast.Assign([ast.Name("NAME")], ast.Constant(str(name))):
                    yield name


def with_siblings(root: Source) -> dict[str, Source]:
    """`root` and the files of its folder that it imports, however indirectly, by module. Our own stay out."""
    found, waiting = {root.module: root}, [root]
    while waiting:
        for module in sorted(waiting.pop().modules() - found.keys()):
            if (source := root.folder.source(module)) and not (root.folder.is_ours and _is_ours(source)):
                found[module] = source
                waiting.append(source)
    return found


def _is_ours(source: Source) -> bool:
    return source.is_native() or source.module.startswith(("datasets.utils", "backbone.ops", "backbone.kernels"))


def digest(sources: dict[str, Source]) -> str:
    """A name for this code, wherever it lies and whatever its line endings."""
    texts = [(module, sources[module].text) for module in sorted(sources)]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:12]
