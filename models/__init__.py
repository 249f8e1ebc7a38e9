"""The methods by name. A method is a file in this folder, imported only when it is asked for."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from utils.errors import Refusal, suggestion
from utils.registry import name_key

if TYPE_CHECKING:
    from models.utils.continual_model import ContinualModel

if __name__ == "models":  # imported from a checkout; see utils/names.py
    sys.modules[__name__] = importlib.import_module("sarl.models")

_registered: dict[str, "type[ContinualModel]"] = {}


def register_model(name: str) -> Callable[[Any], Any]:
    """Make a `ContinualModel` available as `--model name`, whatever its file is called."""

    def register(model: Any) -> Any:
        model.NAME = name
        _registered[name_key(name)] = model
        return model

    return register


def _files() -> dict[str, str]:
    return {name_key(module.name): module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg}


def model_names() -> list[str]:
    """Every method's name, sorted."""
    return sorted({*_files(), *_registered})


def get_model_class(name: str) -> "type[ContinualModel]":
    """The method called `name`: the last `ContinualModel` that the file of that name defines."""
    from models.utils.continual_model import ContinualModel

    key = name_key(name)
    if key in _registered:
        return _registered[key]
    if key not in _files():
        raise Refusal(f"unknown model {name!r}: {suggestion(name, model_names())}")
    module = importlib.import_module(f"sarl.models.{_files()[key]}")
    classes = [
        value for value in vars(module).values() if isinstance(value, type) and issubclass(value, ContinualModel)
    ]
    if not (own := [model for model in classes if model.__module__ == module.__name__]):
        raise Refusal(f"{module.__file__} defines no subclass of ContinualModel")
    return own[-1]
