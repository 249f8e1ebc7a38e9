"""SARL and its continual-learning baselines. docs/api.md is the manual of this package."""

from .utils import VERSION, names

__version__ = VERSION

names.install()
