"""Mammoth's `config/<model>.yaml`, beside a model file of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from utils.errors import Refusal
from utils.registry import name_key


def mammoth_values(path: Path, blocks: Mapping[str, Any], settings: Mapping[str, Any], best: bool) -> dict[str, Any]:
    """The `default` block. For `best`, the dataset's block beats it, and the buffer size's beats both."""
    chosen = [blocks.get("default")]
    if best:
        own = {name_key(name): block for name, block in blocks.items()}.get(name_key(settings["dataset"]))
        if not isinstance(own, dict):
            raise Refusal(f"{path} has no best values for {settings['dataset']}")
        sizes, size = [name for name in own if name.isdigit()], str(settings.get("buffer_size"))
        if sizes and size not in sizes:
            raise Refusal(f"{path} has best values only for --buffer_size {' or '.join(sizes)}")
        chosen += [{name: value for name, value in own.items() if name not in sizes}, own.get(size)]
    if not all(isinstance(block, dict | None) for block in chosen):
        raise Refusal(f"{path} must map `default` and each dataset to flags and their values")
    return {name: value for block in chosen for name, value in (block or {}).items() if name != "model"}
