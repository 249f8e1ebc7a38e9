"""The `sarl` command, which is `main.py`."""

import importlib
import sys


def main() -> None:
    sys.exit(importlib.import_module("sarl.main").main())
