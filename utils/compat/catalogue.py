"""The catalogue of this process, which also runs files that were written for Mammoth."""

from argparse import Namespace
from typing import Any

from utils.compat.program import CompatibleProgram
from utils.plugins.catalogue import Catalogue, Folders
from utils.plugins.importer import Program

_catalogue = Catalogue(CompatibleProgram)
load, names, of_run, offer = _catalogue.load, _catalogue.names, _catalogue.of_run, _catalogue.offer


def load_sources(args: Namespace, models_dir: Folders = None) -> dict[str, Program]:
    """The user's files in a run, by kind."""
    return {kind: found.program for kind, found in of_run(args, models_dir).items() if found.program}


def model_class(args: Namespace, programs: dict[str, Program] | None = None) -> Any:
    """The class of a run's method."""
    return of_run(args)["model"].entry
