"""Telling the user which part of Mammoth a file needs, in place of a traceback."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from utils.errors import CodeError, Refusal
from utils.plugins.code import absent_package, place_of


class Missing(ImportError):
    """A part of Mammoth that is not here. A file may catch it, as it would a failed import."""


def lack(error: BaseException) -> str | None:
    """What is not there, if that is what the error says."""
    if isinstance(error, Missing):
        return f"{error}, which sarl does not provide (see docs/mammoth.md)"
    if isinstance(error, AttributeError) and error.name and type(error.obj).__module__.startswith("sarl."):
        return (
            f"{type(error.obj).__name__}.{error.name}, which neither the file nor sarl provides (see docs/mammoth.md)"
        )
    return absent_package(error)


def describe(error: BaseException, files: Collection[Path]) -> str:
    """One line: the deepest place in `files` that the error passed, and what went wrong there."""
    needed, place = lack(error), place_of(error, files)
    return f"{place} needs {needed}" if needed else f"{place} raises {type(error).__name__}: {error}"


@contextmanager
def refusing(files: Collection[Path]) -> Iterator[None]:
    """Whatever goes wrong in these files, before training has begun, is a refusal."""
    try:
        yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        raise (Refusal if lack(error) else CodeError)(describe(error, files)) from error
