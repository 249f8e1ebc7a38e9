"""What the user is told when something is wrong: a refusal ends the command, a notice does not."""

import difflib
import sys
from collections.abc import Iterable


class Refusal(Exception):
    """A fault that the user can mend. The command line prints its one line, with no traceback."""

    status = 2


class Failure(Refusal):
    """Training began and cannot go on, as when it diverges."""

    status = 1


class CodeError(Refusal):
    """The user's own code raised an error before training. The command line prints that error's traceback too."""


def notice(message: str) -> None:
    """Tell the user something that they should know, on stderr."""
    print(f"warning: {message}", file=sys.stderr, flush=True)


def suggestion(word: str, known: Iterable[str]) -> str:
    """'did you mean X?' for the known word nearest to a mistyped one, or else the list of known words."""
    names = sorted(known)
    close = difflib.get_close_matches(word.lower().replace("++", "pp"), names, n=1, cutoff=0.6)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
