"""The runs of a sweep, as its other modules hand them on."""

from dataclasses import dataclass
from pathlib import Path

from utils.engine.plan import Plan
from utils.experiments.sweep.grid import Value


@dataclass(eq=False)
class Run:
    """`folder` is set once the data is known."""

    name: str
    words: list[str]
    plan: Plan
    folder: Path = Path()


@dataclass
class Setting:
    """One combination of an entry's flags, with a run for each seed. `varied` are the flags with other values too."""

    entry: int
    varied: dict[str, Value]
    runs: list[Run]
