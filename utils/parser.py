"""The argument parser of every command: one-line refusals that suggest what was meant."""

import argparse
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from utils import flag_types
from utils.errors import Refusal, suggestion
from utils.registry import name_key


def underscored(argv: Iterable[str]) -> list[str]:
    """The same words, with `_` for `-` inside the names of long flags."""
    words = []
    for word in argv:
        name, equals, value = word.partition("=")
        words.append("--" + name[2:].replace("-", "_") + equals + value if word.startswith("--") else word)
    return words


def _takes_single_words(action: argparse.Action) -> bool:
    """Whether no value of the flag can have a space or a comma in it, as text or a type of the user's own could."""
    ours = getattr(action.type, "__module__", None) == flag_types.__name__
    return ours or action.type in (int, float, bool) or bool(action.choices)


class Repeatable(argparse.Action):
    """A flag whose value is one word, or a list if it is given several times."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        values = [earlier] if isinstance(earlier, str) else earlier if isinstance(earlier, list) else []
        setattr(namespace, self.dest, [*values, value] if values else value)


class Parser(argparse.ArgumentParser):
    """Takes flags as people type them, but no abbreviations.

    That is `--k v` or `--k=v`, `-` or `_` in names, any letter case in names and choices, and commas in lists.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise Refusal(message)

    def flags(self) -> dict[str, argparse.Action]:
        """Every spelling of every flag, with its action."""
        declared = self._option_string_actions
        for flag in [flag for flag in declared if "-" in flag[2:]]:  # as a user's file may declare it
            declared[underscored([flag])[0]] = declared[flag]
        return dict(declared)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        flags = self.flags()
        by_key = {flag.lower(): flag for flag in flags}

        def spelled(word: str) -> str:
            name, equals, value = word.partition("=")
            return word if name in flags or name[:2] != "--" else by_key.get(name.lower(), name) + equals + value

        return super().parse_known_args(args if args is None else [*map(spelled, args)], namespace)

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

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        if action.nargs in ("+", "*") and _takes_single_words(action):
            text = " ".join(arg_strings)
            if re.search(r"\d,0\d(?!\d*\.)", text):
                raise argparse.ArgumentError(
                    action, f"{text!r} is ambiguous: put spaces between values, and no comma in one"
                )
            arg_strings = text.strip("[]() ").replace(",", " ").split()
            if action.nargs == "+" and not arg_strings:
                raise argparse.ArgumentError(action, "expected at least one value")
        return super()._get_values(action, arg_strings)

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        choices = [choice for choice in action.choices or () if isinstance(choice, str)]
        if arg_string not in choices:
            arg_string = {name_key(choice): choice for choice in choices}.get(name_key(arg_string), arg_string)
        kind: Any = action.type
        if kind in (int, float):  # of a flag in a user's file
            with suppress(argparse.ArgumentTypeError):
                return flag_types.number(kind, "a number", lambda _: True)(arg_string)
        if kind is bool:  # which would take any word, `False` too, as true
            action.type = flag_types.boolean
        return super()._get_value(action, arg_string)

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            hint = suggestion(str(value), map(str, action.choices))
            raise argparse.ArgumentError(action, f"unknown value {value!r}: {hint}")
