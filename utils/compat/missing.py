"""Telling the user what a foreign file needs, in place of a traceback."""

import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from utils.errors import Refusal

OUR_PACKAGES = ("utils", "models", "datasets", "backbone")
MODULE_PREFIX = "models.foreign_"  # of the modules that foreign files run as


class Missing(ImportError):
    """A part of Mammoth that is not here. A file may catch it, as it would a failed import."""


def lack(error: BaseException) -> str | None:
    """What is not there, if that is what the error says."""
    if isinstance(error, Missing):
        return f"{error}, which sarl does not provide (see docs/mammoth.md)"
    if isinstance(error, ModuleNotFoundError):
        return f"the package {error.name}, which is not installed"
    if isinstance(error, AttributeError) and error.name:
        owner = type(error.obj)
        if owner.__module__.startswith("sarl."):
            return f"{owner.__name__}.{error.name}, which neither the file nor sarl provides (see docs/mammoth.md)"
    return None


def describe(error: BaseException, files: Collection[Path]) -> str:
    """One line: the deepest place in `files` that the error passed, and what went wrong there."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
    place = f"{frames[-1].filename} line {frames[-1].lineno}" if frames else next(iter(files))
    needed = lack(error)
    return f"{place} needs {needed}" if needed else f"{place} raises {type(error).__name__}: {error}"


@contextmanager
def refusing(files: Collection[Path]) -> Iterator[None]:
    """Whatever goes wrong in these files, before training has begun, is a refusal."""
    try:
        yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        raise Refusal(describe(error, files)) from error
