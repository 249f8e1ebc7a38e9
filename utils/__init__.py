"""What model files import. The subpackages hold the engine, the experiments and the results."""

import importlib
import sys

from .flag_types import boolean as binary_to_boolean_type
from .flag_types import none_or_float

if __name__ == "utils":  # imported from a checkout; see utils/names.py
    sys.modules[__name__] = importlib.import_module("sarl.utils")

VERSION = "0.1.0"

__all__ = ["VERSION", "binary_to_boolean_type", "none_or_float"]
