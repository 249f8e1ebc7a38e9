"""A run's resolved settings, and the folder that they name."""

import hashlib
import json
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from utils.results.settings import settings


@dataclass
class Plan:
    """One run, ready to start."""

    args: Namespace
    declared: dict[str, Any]  # each flag's own default
    default_settings: dict[str, Any]  # the same experiment with no further flags
    presets: dict[str, str]  # the flags that a preset decided, and whether it is published
    notices: list[str]
    given: frozenset[str] = frozenset()  # the flags that the user gave, on the command line or in --config

    @property
    def config(self) -> dict[str, Any]:
        """Every flag, as plain values."""
        return json.loads(json.dumps(vars(self.args), default=str))

    @property
    def results_root(self) -> Path:
        return Path(self.args.base_path).expanduser() / Path(self.args.results_path).expanduser()

    def folder(self, data_fingerprint: str) -> Path:
        """`<results>/<dataset>/<model>/<buffer>-<seed>-<hash of the settings>-<data>`.

        Flags at their own default stay out of the hash, so that a release that adds a flag finds the old folders.
        """
        args = self.args
        changed = {name: value for name, value in settings(self.config).items() if value != self.declared.get(name)}
        digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()
        buffer = f"buffer{args.buffer_size}-" if "buffer_size" in args else ""
        name = f"{buffer}seed{args.seed}-{digest[:10]}-{data_fingerprint[:6]}"
        return self.results_root / args.dataset / args.model / name
