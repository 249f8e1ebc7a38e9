"""What model files import. The subpackages hold the engine, the experiments and the results."""

from utils.flag_types import boolean as binary_to_boolean_type
from utils.flag_types import none_or_float

VERSION = "0.1.0"

__all__ = ["VERSION", "binary_to_boolean_type", "none_or_float"]
