"""What the user is told when something is wrong: a refusal ends the command, a notice does not."""

import difflib
import sys
from collections.abc import Iterable


class Refusal(Exception):
    """A fault that the user can mend. The command line prints its one line, with no traceback."""

    status = 2


class Failure(Refusal):
    """Training began and cannot continue, as when it diverges."""

    status = 1


class CodeError(Refusal):
    """The user's own code raised an error before training. The command line prints that error's traceback too."""


def notice(message: str) -> None:
    """Tell the user something that they should know, on stderr."""
    print(f"warning: {message}", file=sys.stderr, flush=True)


def suggestion(word: str, known: Iterable[str]) -> str:
    """'did you mean X?' for the known word nearest to a mistyped one, or else the list of known words."""
    names = sorted(known)
    word = word.lower().replace("++", "pp")
    likeness = {name: difflib.SequenceMatcher(None, name, word).ratio() for name in names}
    close = [name for name in names if likeness[name] >= 0.6]
    return f"did you mean {max(close, key=likeness.__getitem__)}?" if close else f"choose from {', '.join(names)}"
