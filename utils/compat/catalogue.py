"""Methods, datasets and backbones by name: from `--models_dir`, from files dropped beside ours, or built in.

A folder that is not ours is read only if the user typed it. Everything else goes by a run's `source_hash`, so the
paths in a checkpoint never decide what code runs.
"""

import inspect
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from backbone import BACKBONES
from datasets import DATASETS
from models import get_model_class, model_names
from models.utils.continual_model import ContinualModel
from utils.compat.mammoth_dataset import wrap_dataset
from utils.compat.missing import refusing
from utils.compat.model_flags import adopt_parser
from utils.errors import Refusal, suggestion
from utils.plugins.importer import Program
from utils.plugins.sources import PACKAGES, ROOT, Folder, Source
from utils.registry import Registry, name_key

REGISTRIES: dict[str, Registry[Any]] = {"dataset": DATASETS, "backbone": BACKBONES}
_programs: dict[str, Program] = {}  # those that were loaded in this process, by digest
_added: set[tuple[str, str]] = set()  # the (kind, key) that they put into a registry


@dataclass(frozen=True)
class Found:
    """A class or a factory. `program` is None for a built-in one."""

    kind: str
    name: str
    entry: Any
    program: Program | None = None
    notices: list[str] = field(default_factory=list)

    def explained(self) -> AbstractContextManager[None]:
        """A block that calls into it."""
        return refusing(self.program.files) if self.program else nullcontext()


def load(kind: str, name: str, models_dir: str | Path | None = None) -> Found:
    """The `model`, `dataset` or `backbone` of that name. A dataset or a backbone is in its registry afterwards."""
    key = name_key(name)
    matches = [(folder, *found) for folder in _folders(kind, models_dir) if (found := _index(folder, kind).get(key))]
    if not matches:
        if key not in map(name_key, known := names(kind, models_dir)):
            raise Refusal(f"unknown {kind} {name!r}: {suggestion(name, known)}")
        return _built_in(kind, name)
    folder, name, path = matches[0]
    source = Source(folder, f"{folder.package}.{path.stem}", path)
    if folder.is_ours and source.is_native():
        with refusing([path]):
            import_module(f"sarl.{source.module}")
        return _built_in(kind, name)

    if kind != "model" and not folder.is_ours and key in map(name_key, names(kind)):
        raise Refusal(f"{path} registers the {kind} {name}, which exists already: give it another name")
    program = Program(source)
    if program.digest in _programs and _programs[program.digest].files == program.files:
        program = _programs[program.digest]
    entry = _entry(program, kind, name)
    _programs[program.digest] = program
    notices = [f"--model {name} is {path}, in place of {hidden}" for _, _, hidden in matches[1:]]
    return Found(kind, name, entry, program, notices)


def names(kind: str, models_dir: str | Path | None = None) -> list[str]:
    """Every name that `load` knows, sorted. No file of `models_dir` is run for it."""
    folders = _folders(kind, models_dir)
    found = {key: name for folder in folders for key, (name, _) in _index(folder, kind).items()}
    if kind == "model":
        files = {name_key(path.stem) for path in folders[-1].files()}
        others = [name for name in model_names() if name not in files]
    else:
        others = [name for name in REGISTRIES[kind].names() if (kind, name_key(name)) not in _added]
    return sorted((found | {name_key(name): name for name in others}).values())


def source_hash(*found: Found) -> dict[str, str]:
    """The setting that keeps a run of foreign code apart from ours, and from other versions of that code."""
    parts = [f"{each.kind}:{each.program.digest}" for each in found if each.program]
    return {"source_hash": ",".join(parts)} if parts else {}


def load_sources(args: Namespace, models_dir: str | Path | None = None) -> dict[str, Program]:
    """The foreign code of a run, by kind. What this process has not loaded must be beside ours or in `models_dir`."""
    programs = {}
    for part in filter(None, getattr(args, "source_hash", "").split(",")):
        kind, _, digest = part.partition(":")
        name = getattr(args, kind)
        if digest not in _programs and name_key(name) in map(name_key, names(kind, models_dir)):
            load(kind, name, models_dir)
        if digest not in _programs:
            raise Refusal(
                f"this run's {kind} {name} is not built in, and no file here has its source ({digest}): "
                "pass the folder with the file, as it was in training, as --models_dir"
            )
        programs[kind] = _programs[digest]
        if kind != "model":
            _entry(programs[kind], kind, name)
    return programs


def model_class(args: Namespace, programs: dict[str, Program]) -> Any:
    """The class of a run's method, given `load_sources(args)`."""
    return _entry(programs["model"], "model", args.model) if "model" in programs else load("model", args.model).entry


def _built_in(kind: str, name: str) -> Found:
    if kind == "model":
        model = get_model_class(name)
        model.NAME = vars(model).get("NAME", name_key(name))
        return Found(kind, model.NAME, model)
    return Found(kind, REGISTRIES[kind].canonical(name), REGISTRIES[kind].get(name))


def _folders(kind: str, models_dir: str | Path | None) -> list[Folder]:
    """Ours is the last."""
    folders = [Folder(ROOT / PACKAGES[kind], PACKAGES[kind])]
    if models_dir is None:
        return folders
    if not (path := Path(models_dir).expanduser()).is_dir():
        raise Refusal(f"--models_dir {models_dir} is not a folder")
    typed = Folder(path.absolute(), "models")
    return folders if typed.is_ours else [typed, *folders]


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
    classes = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]
    if kind == "model":
        candidates = [each for each in classes if issubclass(each, ContinualModel)]
    else:
        candidates = [each for each in classes if getattr(each, "NAME", None) == name]
    entry = program.registered.get((kind, name_key(name))) or next(reversed(candidates), None)
    if entry is None:
        what = "subclass of ContinualModel" if kind == "model" else f"{kind} {name}"
        raise Refusal(f"{program.root.path} defines no {what}")
    with refusing(program.files):
        if kind == "model":
            return _with_our_parser(entry, name, program)
        if kind == "dataset":
            entry = wrap_dataset(name, entry, program.files)
    REGISTRIES[kind].names()  # the built-in ones come first, or they would replace this one later
    REGISTRIES[kind].add(name, entry)
    _added.add((kind, name_key(name)))
    return entry


def _with_our_parser(model: Any, name: str, program: Program) -> Any:
    model.NAME = name
    if program.interface == "2020":
        modules = [program.modules[program.root.module], *program.modules.values()]
        adopt_parser(model, next(module for module in modules if hasattr(module, "get_parser")).get_parser())
    elif not inspect.signature(model.get_parser).parameters:
        adopt_parser(model, model.get_parser())
    return model
