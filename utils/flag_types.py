"""Types for argparse flags, which refuse a bad value and say what is expected."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

N = TypeVar("N", int, float)


def _read(kind: Callable[[str], N], text: str) -> N:
    """Also `1,000` and `1e3` for a whole number, and `80%` and `0,03` for any other."""
    word = str(text).strip()
    thousands = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", word)
    if kind is int:
        whole_valued = re.fullmatch(r"\d+(\.0*|e\+?\d)", word, re.IGNORECASE)
        return kind(f"{float(word):.0f}" if whole_valued else word.replace(",", "") if thousands else word)
    word = word if thousands else word.replace(",", ".")  # `1,000` could be one or a thousand, and is refused
    return kind(f"{word[:-1].strip()}e-2" if word.endswith("%") else word)


def number(kind: Callable[[str], N], expected: str, holds: Callable[[N], bool]) -> Callable[[str], N]:
    """A type for finite numbers of which `holds` is true."""

    def convert(text: str) -> N:
        try:
            value = _read(kind, text)
            if math.isfinite(value) and holds(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


def whole(low: int, high: int) -> Callable[[str], int]:
    """A type for the integers from `low` to `high`."""
    return number(int, f"a whole number from {low:,} to {high:,}", lambda n: low <= n <= high)


positive_int = whole(1, 10**9)
non_negative_int = whole(0, 10**9)
finite_float = number(float, "a number", lambda _: True)
positive_float = number(float, "a number above 0", lambda x: x > 0)
non_negative_float = number(float, "a number of at least 0", lambda x: x >= 0)
probability = number(float, "a number from 0 to 1", lambda x: 0 <= x <= 1)
share = number(float, "a number above 0 and at most 1", lambda x: 0 < x <= 1)


def boolean(text: str | int) -> bool:
    """1/0, true/false, t/f, yes/no, y/n or on/off."""
    word, on = str(text).strip().lower(), ("1", "true", "t", "yes", "y", "on")
    if word not in (*on, "0", "false", "f", "no", "n", "off"):
        raise ArgumentTypeError(f"expected 1 or 0 (or true, false, yes, no, on, off), not {text!r}")
    return word in on


def setting(text: str) -> str:
    """A flag's name, however its words are joined."""
    return {"method": "model", "buffer": "buffer_size"}.get(text, text.replace("-", "_"))


def none_or_float(text: str) -> float | None:
    """A number, or the word None."""
    return None if str(text).lower() == "none" else float(text)
