"""The user's code in a run: the hash that is part of the run's identity, and the copy in the run's folder."""

import ast
import functools
import hashlib
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from utils.atomic import replacing
from utils.errors import CodeError, Refusal
from utils.plugins.sources import Source

SOURCE_FOLDER = "source"


def short_hash(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:12]


@functools.lru_cache(maxsize=1024)
def syntax_hash(tree: ast.Module) -> str:
    """A name for a file's code, whatever its comments, docstrings and layout, and whatever the version of Python."""
    return short_hash(_canonical(tree))


def _canonical(node: Any) -> Any:
    """Fields that are empty are left out, as later versions of Python add such fields."""
    if isinstance(node, list):
        return [_canonical(item) for item in node if not _is_text(item)]
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return "f", [_canonical(part) for part in node.values if _canonical(part) != [""]]
    if isinstance(node, ast.AST):
        fields = ((name, _canonical(value)) for name, value in sorted(ast.iter_fields(node)))
        return type(node).__name__, [field for field in fields if field[1] not in (None, [])]
    return node


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


class Code:
    """What a method, a dataset or a backbone is made of, as far as that is the user's."""

    former_digest: str | None = None  # the name that release 0.1 gave to the same code

    def __init__(self, sources: Iterable[Source]) -> None:
        by_module = {source.module: source for source in sources}
        self.digest = short_hash(sorted((module, syntax_hash(each.tree)) for module, each in by_module.items()))
        self.files = [source.path for source in by_module.values()]
        self.copies = {_place(source): source.content for source in by_module.values()}
        self.modules: dict[str, ModuleType] = {}  # whose global and class variables a checkpoint does not hold
        self.classes: list[type] = []  # further classes of which a checkpoint may hold objects

    def variables(self) -> Mapping[str, Any]:
        """Further values that a checkpoint does not hold, by name."""
        return {}

    def save(self, run_folder: Path, kind: str) -> None:
        for place, content in self.copies.items():
            with replacing(run_folder / SOURCE_FOLDER / kind / place) as file:
                file.write(content)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A block that calls into this code before training. Its errors are refusals, with their tracebacks."""
        try:
            yield
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            if needed := self.lack(error):
                raise Refusal(f"{place_of(error, self.files)} needs {needed}") from error
            raise CodeError(f"{place_of(error, self.files)} raises {type(error).__name__}: {error}") from error

    def lack(self, error: BaseException) -> str | None:
        """What is not there, if that is all that the error says."""
        return absent_package(error)


def absent_package(error: BaseException) -> str | None:
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("sarl."):
        return f"the package {error.name}, which is not installed"
    return None


def saved_folders(folder: Path) -> list[Path]:
    """If `folder` is the `source` folder of a run, the folders in it that stand for `--models_dir`."""
    return sorted(folder.glob("*/models")) if folder.name == SOURCE_FOLDER else []


def _place(source: Source) -> Path:
    """Where a copy is imported by the same name again."""
    path = Path(*source.module.split("."))
    return path / "__init__.py" if source.path.name == "__init__.py" else path.with_name(f"{path.name}.py")


def place_of(error: BaseException, files: Iterable[Path]) -> str:
    """The deepest line in `files` that the error passed."""
    files = list(files)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
    return f"{frames[-1].filename} line {frames[-1].lineno}" if frames else str(next(iter(files), "your code"))
