"""Users' own methods, datasets and backbones. docs/extending.md is the manual.

`sources` reads files without running them, `importer` runs them, and `catalogue` finds them by name. `code` gives
users' code the hash that is part of a run's identity: `builtin` for our own files once edited, and `objects` for
classes that were handed to the Python API.
"""
