"""The argument parser of every command: one-line refusals that suggest what was meant."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from utils.errors import Refusal, suggestion


def underscored(argv: Iterable[str]) -> list[str]:
    """The same words, with `_` for `-` inside the names of long flags."""
    words = []
    for word in argv:
        name, equals, value = word.partition("=")
        words.append("--" + name[2:].replace("-", "_") + equals + value if word.startswith("--") else word)
    return words


class Parser(argparse.ArgumentParser):
    """Accepts `--k v` and `--k=v`, with `-` or `_` in names, and no abbreviations."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise Refusal(message)

    def flags(self) -> dict[str, argparse.Action]:
        """Every spelling of every flag, with its action."""
        return dict(self._option_string_actions)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parse all of `argv`, or refuse."""
        args, unknown = self.parse_known_args(underscored(argv))
        if unknown:
            self.refuse_word(unknown[0])
        return args

    def refuse_word(self, word: str) -> NoReturn:
        """Refuse a word that is no flag of this parser."""
        name = word.partition("=")[0]
        hint = suggestion(name, self.flags())
        if not hint.startswith("did you mean"):
            hint = "--help lists the flags"
        self.error(f"{'unknown flag' if word.startswith('-') else 'unexpected word'} {name}: {hint}")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            hint = suggestion(str(value), map(str, action.choices))
            raise argparse.ArgumentError(action, f"unknown value {value!r}: {hint}")
