"""Methods, datasets and backbones by name: from `--models_dir`, from files beside ours, built in, or given as objects.

A folder that is not ours is read only if the user names it. Everything else goes by a run's `source_hash`, so the
paths in a checkpoint never decide what code runs.
"""

import dataclasses
import inspect
import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from backbone import BACKBONES
from datasets import DATASETS
from models import get_model_class, model_names
from models.utils.continual_model import ContinualModel
from utils.errors import Refusal, notice, suggestion
from utils.names import ROOT, full, short
from utils.plugins import builtin
from utils.plugins.code import Code, saved_folders, short_hash
from utils.plugins.importer import Program
from utils.plugins.objects import ObjectCode, is_users
from utils.plugins.sources import PACKAGES, Folder, Source
from utils.registry import Registry, name_key

REGISTRIES: dict[str, Registry[Any]] = {"dataset": DATASETS, "backbone": BACKBONES}
Folders = str | Path | Sequence[str | Path] | None


@dataclasses.dataclass(frozen=True)
class Found:
    """A class or a factory. `code` is None for a built-in one, as we ship it."""

    kind: str
    name: str
    entry: Any
    code: Code | None = None
    notices: list[str] = dataclasses.field(default_factory=list)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # what else it adds to a run's identity

    @property
    def program(self) -> Program | None:
        return self.code if isinstance(self.code, Program) else None

    def explained(self) -> AbstractContextManager[None]:
        """A block that calls into it."""
        return self.code.explained() if self.code else nullcontext()


def source_hash(*found: Found, former: bool = False) -> dict[str, str]:
    """The setting that keeps a run of the user's code apart from ours, and from other versions of that code."""
    codes = [(each.kind, each.code) for each in found if each.code]
    parts = [f"{kind}:{(former and code.former_digest) or code.digest}" for kind, code in codes]
    return {"source_hash": ",".join(parts)} if parts else {}


class Catalogue:
    """What this process can run. Users' files are run as a `program`."""

    def __init__(self, program: type[Program] = Program) -> None:
        self._program = program
        self._loaded: dict[tuple[str, str, str], Found] = {}  # by kind, key and digest
        self._offered: dict[str, Found] = {}
        self._added: set[tuple[str, str]] = set()  # the (kind, key) that users' code has put into a registry

    def load(self, kind: str, name: str, models_dir: Folders = None) -> Found:
        """The `model`, `dataset` or `backbone` of that name. A dataset or a backbone is in its registry afterwards."""
        if name in self._offered:
            return self._ready(self._offered[name])
        key = name_key(name)
        matches = [
            (folder, *found) for folder in _folders(kind, models_dir) if (found := _index(folder, kind).get(key))
        ]
        if not matches:
            with suppress(_Unknown):
                return self._by_name(kind, name)
            raise Refusal(f"unknown {kind} {name!r}: {suggestion(name, self.names(kind, models_dir))}")
        folder, name, path = matches[0]
        source = Source(folder, f"{folder.package}.{path.stem}", path)
        program = None if builtin.is_known(source) else self._program(source)
        if program is None or (folder.is_ours and program.interface == Program.interface):
            with program.explained() if program else nullcontext():
                import_module(full(source.module))
            return self._by_name(kind, name, program.former_digest if program else None)

        if kind != "model" and not folder.is_ours and key in map(name_key, self.names(kind)):
            raise Refusal(f"{path} registers the {kind} {name}, which exists already: give it another name")
        known = self._loaded.get((kind, key, program.digest))
        if known and known.code and (known.code.files, known.code.copies) == (program.files, program.copies):
            return self._ready(dataclasses.replace(known, notices=_hiding(kind, matches)))
        return self._ready(Found(kind, name, None, program, _hiding(kind, matches)))

    def offer(self, kind: str, thing: Any, entry: Any = None, **settings: Any) -> str:
        """Make an object of the user's available as `entry`, and return the word that stands for it in flags."""
        named = thing if hasattr(thing, "__name__") else getattr(thing, "func", type(thing))
        name = vars(named).get("NAME") or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", named.__name__).lower().strip("<>")
        if name_key(name) in map(name_key, self.names(kind)):
            with suppress(_Unknown):
                if self._by_name(kind, name).entry is thing:
                    return name
            name = f"own_{name}"
        if kind == "dataset":
            thing.NAME = name
        code = ObjectCode(thing)
        word = f"{name}@{short_hash((kind, code.digest, settings))}"
        self._offered[word] = self._ready(Found(kind, name, entry or thing, code, settings=settings))
        return word

    def names(self, kind: str, models_dir: Folders = None) -> list[str]:
        """Every name that `load` knows, sorted. No file of `models_dir` is run for it."""
        folders = _folders(kind, models_dir)
        found = {key: name for folder in folders for key, (name, _) in _index(folder, kind).items()}
        if kind == "model":
            files = {name_key(path.stem) for path in folders[-1].files()}
            others = [name for name in model_names() if name not in files]
        else:
            others = [name for name in REGISTRIES[kind].names() if (kind, name_key(name)) not in self._added]
        return sorted((found | {name_key(name): name for name in others}).values())

    def of_run(self, args: Namespace, models_dir: Folders = None) -> dict[str, Found]:
        """A run's code, by kind. What this process has not loaded must be beside ours or in `models_dir`."""
        digests = dict(part.split(":") for part in getattr(args, "source_hash", "").split(",") if part)
        parts = {}
        for kind in PACKAGES:
            name, digest = getattr(args, kind), digests.get(kind)
            if not digest:
                parts[kind] = self.load(kind, name)
                if parts[kind].code:
                    notice(f"the code of the {kind} {name} has been edited since this run was trained")
                continue
            key = kind, name_key(name), digest
            if key not in self._loaded and key[1] in map(name_key, self.names(kind, models_dir)):
                self.load(kind, name, models_dir)
            if key not in self._loaded:
                raise Refusal(
                    f"this run's {kind} {name} is not built in, and no file here has its source ({digest}): pass the "
                    "folder with the file, as it was in training, as --models_dir. The folder `source` in the run's "
                    f"folder has a copy. If it was an object in Python, pass that to sarl.load as {kind}="
                )
            parts[kind] = self._ready(self._loaded[key])
        return parts

    def _by_name(self, kind: str, name: str, former_digest: str | None = None) -> Found:
        """What was imported as any module is. It is the user's if its file is not as we ship it."""
        if kind == "model":
            if name_key(name) not in model_names():
                raise _Unknown
            entry: Any = get_model_class(name)
            name = entry.NAME = vars(entry).get("NAME", name_key(name))
        else:
            if (kind, name_key(name)) in self._added or name not in REGISTRIES[kind]:
                raise _Unknown
            name, entry = REGISTRIES[kind].canonical(name), REGISTRIES[kind].get(name)
        defined = getattr(entry, "func", entry)
        code = ObjectCode(entry) if is_users(defined) else builtin.edited_code(short(defined.__module__))
        if code:
            code.former_digest = former_digest
        return self._remembered(Found(kind, name, entry, code))

    def _ready(self, found: Found) -> Found:
        """The user's files are run, and their dataset or backbone takes its name in the registry."""
        if found.program:
            found = dataclasses.replace(found, entry=_entry(found.program, found.kind, found.name))
        if registry := REGISTRIES.get(found.kind):
            if found.name not in registry:  # this also imports the built-in ones, which would replace it later
                self._added.add((found.kind, name_key(found.name)))
            registry.add(found.name, found.entry)
        return self._remembered(found)

    def _remembered(self, found: Found) -> Found:
        for digest in filter(None, (found.code.digest, found.code.former_digest) if found.code else ()):
            self._loaded[found.kind, name_key(found.name), digest] = found
        return found


class _Unknown(Exception):
    """Nothing that is imported has that name."""


def _hiding(kind: str, matches: list[tuple[Folder, str, Path]]) -> list[str]:
    (_, name, path), *hidden = matches
    return [f"--{kind} {name} is {path}, in place of {other}" for _, _, other in hidden]


def _folders(kind: str, models_dir: Folders) -> list[Folder]:
    """The user's in their order, and then ours."""
    folders = []
    for given in [models_dir] if isinstance(models_dir, str | Path) else models_dir or ():
        if not (path := Path(given).expanduser().absolute()).is_dir():
            raise Refusal(f"--models_dir {given} is not a folder")
        folders += [Folder(each, "models") for each in saved_folders(path) or [path]]
    theirs = [folder for folder in dict.fromkeys(folders) if not folder.is_ours]
    return [*theirs, Folder(ROOT / PACKAGES[kind], PACKAGES[kind])]


def _index(folder: Folder, kind: str) -> dict[str, tuple[str, Path]]:
    """By key, each name and its file. A file is a method, named like it, unless it says otherwise."""
    index: dict[str, tuple[str, Path]] = {}
    for path in folder.files():
        registered = {"model": [name_key(path.stem)]}
        with suppress(Refusal):  # a broken file is explained when it is asked for
            registered = Source(folder, f"{folder.package}.{path.stem}", path).defines() or registered
        index |= {name_key(name): (name, path) for name in registered.get(kind, ())}
    return index


def _entry(program: Program, kind: str, name: str) -> Any:
    module = program.run()
    classes: list[Any] = [
        each for each in vars(module).values() if inspect.isclass(each) and each.__module__ == module.__name__
    ]
    if kind == "model":
        candidates = [each for each in classes if issubclass(each, ContinualModel)]
    else:
        candidates = [each for each in classes if getattr(each, "NAME", None) == name]
    entry = program.registered.get((kind, name_key(name))) or next(reversed(candidates), None)
    if entry is None:
        what = "subclass of ContinualModel" if kind == "model" else f"{kind} {name}"
        raise Refusal(f"{program.root.path} defines no {what}")
    with program.explained():
        return program.adopt(kind, name, entry)
