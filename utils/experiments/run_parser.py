"""The parser of a training run, which tells what was given apart from what is a default."""

import argparse
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from utils import flag_types
from utils.args import OPTIONAL_FEATURES, add_experiment_args, add_management_args
from utils.compat.upstream_flags import add_upstream_args
from utils.errors import Refusal
from utils.parser import Parser, Repeatable, underscored

_UNSET = object()
_TYPES: dict[Any, Callable[[str], Any]] = {
    bool: flag_types.boolean,
    flag_types.boolean: flag_types.boolean,
    int: flag_types.whole(-(10**9), 10**9),
    float: flag_types.finite_float,
}


class RunParser(Parser):
    """Starts with the flags that every run has. A flag that is added later replaces one of the same name."""

    def __init__(self, description: str | None = None) -> None:
        super().__init__(
            prog="main.py",
            usage=argparse.SUPPRESS,
            description=description,
            add_help=False,
            conflict_handler="resolve",
            formatter_class=_Help,
        )
        add_experiment_args(self)
        add_management_args(self)
        add_upstream_args(self)
        self._shared = list(self._actions)

    def taken_features(self) -> dict[str, list[str]]:
        """The setting `own_flags`, if flags that were added later have the names of optional features."""
        taken = self._added() & {
            *OPTIONAL_FEATURES,
            "optimizer",
            "augment",
        }  # these two have switches among their values
        return {"own_flags": sorted(taken)} if taken else {}

    def _added(self) -> set[str]:
        return {action.dest for action in self._actions if action not in self._shared}

    def unclaimed(self, names: Iterable[str]) -> set[str]:
        """Those of the names that a backbone can have as flags of its own."""
        return set(names) - (self.names() - set(OPTIONAL_FEATURES)) - self._added()

    def names(self) -> set[str]:
        """The attributes that the flags set."""
        return {action.dest for action in self._actions}

    def add_parameters(self, function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter]) -> None:
        """One flag for each of a function's parameters that has none yet, with the help of its docstring."""
        group = self.add_argument_group(function.__name__)
        for name, parameter in parameters.items():
            if not self.unclaimed([name]):
                continue
            default = None if parameter.default is parameter.empty else parameter.default
            kind = type(default) if parameter.annotation is parameter.empty else parameter.annotation
            many = isinstance(origin := typing.get_origin(kind), type) and issubclass(origin, Sequence)
            described = re.search(rf"^\s*{name}: (.*)$", function.__doc__ or "", re.MULTILINE)
            group.add_argument(
                f"--{name}",
                type=_TYPES.get(next(iter(typing.get_args(kind)), kind), str),
                nargs="+" if many else None,
                default=list(default) if many and default else default,
                required=parameter.default is parameter.empty,
                help=described and described[1].replace("%", "%%"),
            )

    def declared_defaults(self) -> dict[str, Any]:
        """The default of every flag."""
        return {action.dest: self._default_of(action) for action in self._actions}

    def _default_of(self, action: argparse.Action) -> Any:
        default = None if action.default is argparse.SUPPRESS else action.default
        return self._get_value(action, default) if isinstance(default, str) else default

    def changed_defaults(self) -> dict[str, Any]:
        """What `set_defaults` was given."""
        return dict(self._defaults)

    def required(self) -> list[str]:
        """The flags that one of the layers of configuration must give."""
        return [action.dest for action in self._actions if action.required]

    def given(self, argv: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
        """The values of just the flags in `argv`, and the words that are no flag of this parser."""
        required = [action for action in self._actions if action.required]
        blank = argparse.Namespace(**dict.fromkeys(self.names() | self._defaults.keys(), _UNSET))
        for action in required:
            action.required = False
        try:
            args, unknown = self.parse_known_args(underscored(argv), blank)
        finally:
            for action in required:
                action.required = True
        return {name: value for name, value in vars(args).items() if value is not _UNSET}, unknown

    def words(self, values: Mapping[str, Any]) -> list[str]:
        """A mapping of flags, as from YAML, as a command line. None leaves a flag out."""
        words, flags, met = [], self.flags(), set()
        for name, value in values.items():
            flag = "--" + name.lstrip("-").replace("-", "_")
            flag = flag if flag in flags else flag.lower()
            nargs = flags[flag].nargs if flag in flags else None
            items = value if isinstance(value, list) else [value]
            if flags.get(flag, flag) in met:
                raise Refusal(f"{name} is given twice, under two spellings")
            met.add(flags.get(flag, flag))
            if isinstance(flags.get(flag), Repeatable):
                words += [f"{flag}={item}" for item in items if item is not None]
                continue
            if flag in flags and nargs in (None, "?") and len(items) != 1:
                raise Refusal(f"{name} takes one value, not {len(items)}; `sweep` takes several")
            if any(isinstance(item, dict | list) for item in items):
                raise Refusal(f"{name} must be a value or a list of values")
            if value is None:
                continue
            if nargs == 0:
                words += [flag] if self._switched_on(flag, value) else []
            elif isinstance(value, list) and flag.endswith("_order"):  # class names may hold spaces
                words += [flag, *map(str, items)]
            elif isinstance(value, list) or nargs not in (None, "?"):
                words += [flag, *" ".join(map(str, items)).split()]
            else:
                words.append(f"{flag}={value}")
        return words

    def _switched_on(self, flag: str, value: Any) -> bool:
        try:
            return flag_types.boolean(value)
        except argparse.ArgumentTypeError as error:
            self.error(f"argument {flag}: {error}")


class _Help(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        shown = action.default not in (None, [], argparse.SUPPRESS)
        return f"{action.help} (default: %(default)s)" if shown else action.help or ""

    def _get_default_metavar_for_optional(self, action: argparse.Action) -> str:
        return "X"
