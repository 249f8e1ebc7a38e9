"""Makes `import sarl` work in a checkout that is not installed: it gives this folder as the package."""

import importlib.util
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location("sarl", Path(__file__).resolve().with_name("__init__.py"))
assert _spec and _spec.loader
sys.modules["sarl"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["sarl"])
