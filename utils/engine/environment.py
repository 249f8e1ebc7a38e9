"""What a result says about the software, the machine and the data that made it."""

import importlib.metadata
import json
import platform
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from datasets.utils.source import Source
from utils import VERSION
from utils.errors import notice

ROOT = Path(__file__).resolve().parents[2]


def describe_environment(device: torch.device, source: Source) -> dict[str, Any]:
    return {
        "sarl": VERSION,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "commit": _commit(),
        "device": str(device),
        "device_name": device_name(device),
        "threads": torch.get_num_threads(),
        "data_fingerprint": source.fingerprint,
        "official_data": source.official,
    }


def notice_changes(stored: Mapping[str, Any], resumed: Mapping[str, Any]) -> None:
    """Warn if a run resumes under conditions that can change its rounding. Both arguments are results."""

    def conditions(result: Mapping[str, Any]) -> dict[str, Any]:
        flags = {f"--{name}": int(result["config"].get(name, False)) for name in ("fast", "deterministic")}
        return {key: result["environment"][key] for key in ("device_name", "threads", "torch", "sarl")} | flags

    then, now = conditions(stored), conditions(resumed)
    if changes := ", ".join(f"{key} {then[key]} is now {now[key]}" for key in then if then[key] != now[key]):
        notice(f"{changes}: the run resumes, but its rounding may differ from an uninterrupted run's")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text("utf-8", "replace")) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _commit() -> str | None:
    """Of a checkout, with `-dirty` if it was edited, or of an installation from a git URL."""
    try:
        if (ROOT / ".git").exists():
            command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
        origin = json.loads(importlib.metadata.distribution("sarl").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, importlib.metadata.PackageNotFoundError):
        return None
