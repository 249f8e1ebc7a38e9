"""A run outlives the reader of its output, as in `main.py ... | head -1`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Stream:
    """Once its pipe is closed, the stream's file descriptor leads to the null device."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarded_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarded_if_closed():
            self._stream.flush()

    @contextmanager
    def _discarded_if_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self._stream.fileno())
            os.close(null)


@contextmanager
def surviving_closed_pipes() -> Iterator[None]:
    """Inside, output that nobody reads any more is dropped, whether we print it, a library or the user's method."""
    out: Any = _Stream(sys.stdout)
    err: Any = _Stream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()
