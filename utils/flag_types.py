"""Types for argparse flags, which refuse a bad value and say what is expected."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

N = TypeVar("N", int, float)


def number(kind: Callable[[str], N], expected: str, holds: Callable[[N], bool]) -> Callable[[str], N]:
    """A type for finite numbers of which `holds` is true."""

    def convert(text: str) -> N:
        try:
            value = kind(text)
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
    """1/0, true/false, t/f, yes/no or y/n."""
    word = str(text).lower()
    if word not in ("1", "true", "t", "yes", "y", "0", "false", "f", "no", "n"):
        raise ArgumentTypeError(f"expected 1 or 0 (or true, false, yes, no), not {text!r}")
    return word[0] in "1ty"


def none_or_float(text: str) -> float | None:
    """A number, or the word None."""
    return None if str(text).lower() == "none" else float(text)
