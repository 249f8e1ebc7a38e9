"""Telling our own files from those that a user has edited in place, or has added beside them.

`known.json` has the hash of each file that decides a method's, a dataset's or a backbone's arithmetic. A file that
differs from it counts as the user's. So our own refactoring changes no run's id, while a user's edit does.
"""

import functools
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from utils.atomic import write_text
from utils.errors import notice
from utils.names import ROOT, full
from utils.plugins.code import Code, syntax_hash
from utils.plugins.sources import PACKAGES, Folder, Source, file_of

KNOWN_FILE = Path(__file__).with_name("known.json")


def is_watched(module: str) -> bool:
    """The kernels are not, as each run compares them with plain PyTorch."""
    in_package = module.partition(".")[0] in PACKAGES.values() and not module.startswith("backbone.kernels")
    return in_package or module == "utils.buffer"


@functools.cache
def known_hashes() -> dict[str, str]:
    return json.loads(KNOWN_FILE.read_bytes())


def present_hashes() -> dict[str, str]:
    """The hash of each watched file, as it is now."""
    paths = (
        path.relative_to(ROOT) for folder in (*PACKAGES.values(), "utils") for path in (ROOT / folder).rglob("*.py")
    )
    modules = sorted(".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths)
    return {module: syntax_hash(source.tree) for module in modules if (source := loaded_source(module))}


def record_hashes() -> None:
    """Declare the files, as they are now, to be ours. If a method's results change, raise its revision too."""
    write_text(KNOWN_FILE, json.dumps(present_hashes(), indent=1) + "\n")


def is_known(source: Source) -> bool:
    return source.folder.is_ours and known_hashes().get(source.module) == syntax_hash(source.tree)


def loaded_source(module: str) -> Source | None:
    """A watched file of the checkout, as this process has imported it or else would."""
    if not is_watched(module):
        return None
    if (content := getattr(sys.modules.get(full(module)), "__source__", None)) is not None:
        return _source(module, content)
    parent = sys.modules.get(full(module.rpartition(".")[0]))
    return None if parent and not hasattr(parent, "__path__") else _source.__wrapped__(module, None)


@functools.lru_cache(maxsize=1024)
def _source(module: str, content: bytes | None) -> Source | None:
    package, path = module.partition(".")[0], file_of(module, ROOT)
    return Source(Folder(ROOT / package, package), module, path, content) if path else None


@functools.cache
def _note_stale(path: Path) -> None:
    notice(f"{path} has been edited since it was imported: restart Python to run the new code")


def edited_sources(modules: Iterable[str]) -> list[Source]:
    """Of these modules and those that they import, the ones that are not as we ship them."""
    met, waiting, edited = set(), list(modules), []
    while waiting:
        if (module := waiting.pop()) not in met and (source := loaded_source(module)):
            waiting += source.modules()
            edited += [] if known_hashes().get(module) == syntax_hash(source.tree) else [source]
            if source.content != source.path.read_bytes():
                _note_stale(source.path)
        met.add(module)
    return edited


def edited_code(module: str) -> Code | None:
    """The user's part in a module of the checkout; None if there is none."""
    if not ((root := loaded_source(module)) and (edited := edited_sources([module]))):
        return None
    code = Code([root, *edited])
    code.modules = {each.module: found for each in edited if (found := sys.modules.get(full(each.module)))}
    return code
