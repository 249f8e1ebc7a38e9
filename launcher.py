"""The `sarl` command. It puts this folder first on `sys.path`, as `python main.py` does, and runs `main.py`."""

import runpy
import sys
from pathlib import Path


def main() -> None:
    root = Path(__file__).resolve().parent
    sys.path.insert(0, str(root))
    runpy.run_path(str(root / "main.py"), run_name="__main__")
