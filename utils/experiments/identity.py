"""The settings by which a run's code is part of its identity: `source_hash` and `revision`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from models.utils.continual_model import ContinualModel
from utils.engine.checkpoint import read_checkpoint
from utils.errors import Refusal
from utils.names import short
from utils.plugins.builtin import known_hashes
from utils.plugins.catalogue import Found, source_hash
from utils.results import revisions
from utils.results.store import RESULT_FILE

CODE_SETTINGS = ("source_hash", "revision")


def is_built_in(method: type) -> bool:
    """Whether the class is one of our methods, edited or not."""
    module = short(method.__module__)
    return module in known_hashes() and module.rpartition(".")[0] == "models"


def ancestors(method: type) -> list[type]:
    """The methods from which this one is derived, the nearest first."""
    return [base for base in method.__mro__[1:] if issubclass(base, ContinualModel) and base is not ContinualModel]


def code_settings(parts: Sequence[Found], args: Namespace, stored: Mapping[str, Any]) -> dict[str, Any]:
    """`stored` is the config of the checkpoint that the run resumes from, if there is one."""
    method = parts[0].entry
    family = [each for each in (method, *ancestors(method)) if is_built_in(each)]
    revision = max((revisions.current(each.__module__.rpartition(".")[2]) for each in family), default=1)
    present, former = source_hash(*parts), source_hash(*parts, former=True)
    if former != present and (stored.get("source_hash") == former["source_hash"] or _has_runs(former, args)):
        present = former  # so that the runs of release 0.1 are found, and later seeds join them
    return present | ({"revision": revision} if revision > 1 else {})


def _has_runs(setting: Mapping[str, str], args: Namespace) -> bool:
    folder = Path(args.base_path).expanduser() / Path(args.results_path).expanduser() / args.dataset / args.model
    mark = f'"source_hash": "{setting["source_hash"]}"'.encode()
    if args.loadcheck:
        with suppress(Refusal):  # it may hold bare weights
            return read_checkpoint(Path(args.loadcheck).expanduser())["result"]["config"].items() >= setting.items()
    return any(mark in path.read_bytes() for path in folder.glob(f"*/{RESULT_FILE}"))
