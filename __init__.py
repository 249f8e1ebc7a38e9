"""SARL and its continual-learning baselines. docs/api.md is the manual of this package.

Each name is imported when it is first used, so `import sarl` does not wait for PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .utils import VERSION
from .utils import names as _names

if TYPE_CHECKING:
    from .backbone.ops import passes
    from .models.utils.continual_model import ContinualModel
    from .models.utils.rehearsal import RehearsalModel
    from .models.utils.training import descend
    from .utils.api.data import Data
    from .utils.api.net import Net, load
    from .utils.api.runs import Run, run, sweep
    from .utils.buffer import Buffer
    from .utils.errors import Failure, Refusal
    from .utils.experiments.collect import results

__version__ = VERSION
__all__ = [
    "Buffer", "ContinualModel", "Data", "Failure", "Net", "Refusal", "RehearsalModel", "Run",
    "descend", "load", "passes", "results", "run", "sweep",
]  # fmt: skip

_HOMES = {
    "backbone.ops": ["passes"],
    "models.utils.continual_model": ["ContinualModel"],
    "models.utils.rehearsal": ["RehearsalModel"],
    "models.utils.training": ["descend"],
    "utils.api.data": ["Data"],
    "utils.api.net": ["Net", "load"],
    "utils.api.runs": ["Run", "run", "sweep"],
    "utils.buffer": ["Buffer"],
    "utils.errors": ["Failure", "Refusal"],
    "utils.experiments.collect": ["results"],
}

_names.install()


def __getattr__(name: str) -> Any:
    for module, exported in _HOMES.items():
        if name in exported:
            return getattr(importlib.import_module(f"sarl.{module}"), name)
    raise AttributeError(f"module 'sarl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
