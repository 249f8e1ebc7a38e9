"""Ctrl-C and SIGTERM ask a run to stop after its current step, where it can save. A second Ctrl-C stops it at once."""

import signal
import threading
from types import FrameType
from typing import Any


class Interrupted(Exception):
    """The run has saved and stopped."""


class StopRequest:
    """A context in which `signal` tells whether, and how, the process was asked to stop."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.signal and number == signal.SIGINT:  # schedulers repeat SIGTERM, and follow it with SIGKILL
            raise KeyboardInterrupt
        self.signal = number
