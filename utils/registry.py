"""Things that the command line knows by name: datasets and backbones."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from utils.errors import Refusal, suggestion

T = TypeVar("T")


def name_key(name: str) -> str:
    """Names match whatever their case, `-` equals `_`, and DER++ is derpp. One entry stands for every `timm/NAME`."""
    return "timm/" if name.startswith("timm/") else name.lower().replace("-", "_").replace("++", "pp")


class Registry(Generic[T]):
    """Entries by name. `populate` imports the built-in ones, the first time that one is asked for."""

    def __init__(self, kind: str, populate: Callable[[], None]) -> None:
        self._kind = kind
        self._populate: Callable[[], None] | None = populate
        self._entries: dict[str, tuple[str, T]] = {}

    def __contains__(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.names())

    def add(self, name: str, entry: T) -> None:
        """Add an entry, in place of any of the same name."""
        self._entries[name_key(name)] = (name, entry)

    def register(self, name: str) -> Callable[[Any], Any]:
        """`add` as a decorator."""

        def decorate(entry: Any) -> Any:
            self.add(name, entry)
            return entry

        return decorate

    def names(self) -> list[str]:
        """Every name, sorted."""
        if populate := self._populate:
            self._populate = None
            populate()
        return sorted(name for name, _ in self._entries.values())

    def canonical(self, name: str) -> str:
        """The registered spelling of `name`."""
        known = self.names()
        if name_key(name) not in self._entries:
            raise Refusal(f"unknown {self._kind} {name!r}: {suggestion(name, known)}")
        return self._entries[name_key(name)][0]

    def get(self, name: str) -> T:
        """The entry called `name`."""
        key = name_key(self.canonical(name))
        return self._entries[key][1]
