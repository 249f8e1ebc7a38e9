"""What model files import. The subpackages hold the engine, the experiments and the results."""

from utils.flag_types import boolean as binary_to_boolean_type
from utils.flag_types import none_or_float

__all__ = ["binary_to_boolean_type", "none_or_float"]
