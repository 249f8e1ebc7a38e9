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
CPU_INFO = Path("/proc/cpuinfo")


def describe_environment(device: torch.device, source: Source) -> dict[str, Any]:
    return {
        "sarl": VERSION,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "commit": _commit(),
        **describe_device(device),
        "data_fingerprint": source.fingerprint,
        "official_data": source.official,
    }


def describe_device(device: torch.device) -> dict[str, Any]:
    return {
        "device": str(device),
        "device_name": device_name(device),
        "cpu_generation": _cpu_generation() if device.type == "cpu" else None,
        "threads": torch.get_num_threads(),
    }


def notice_changes(stored: Mapping[str, Any], resumed: Mapping[str, Any]) -> None:
    """Warn if a run resumes under conditions that can change its rounding. Both arguments are results."""

    def conditions(result: Mapping[str, Any]) -> dict[str, Any]:
        flags = {f"--{name}": int(result["config"].get(name, False)) for name in ("fast", "deterministic")}
        keys = "device_name", "cpu_generation", "threads", "torch", "sarl"
        return {key: value for key in keys if (value := result["environment"].get(key))} | flags

    then, now = conditions(stored), conditions(resumed)
    changed = [key for key in then if key in now and then[key] != now[key]]
    if changes := ", ".join(f"{key} {then[key]} is now {now[key]}" for key in changed):
        notice(f"{changes}: the run resumes, but its rounding may differ from an uninterrupted run's")


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _cpu_field("model name") or platform.processor() or platform.machine()


def _cpu_generation() -> str | None:
    """Virtual machines give one name, such as "AMD EPYC", to processors of very different speeds."""
    family, model = _cpu_field("cpu family"), _cpu_field("model")
    return f"family {family} model {model}" if family and model else None


def _cpu_field(name: str) -> str | None:
    text = CPU_INFO.read_text("utf-8", "replace") if CPU_INFO.exists() else ""
    found = re.search(rf"^{name}\s*: (.*)", text, re.MULTILINE)
    return found[1] if found else None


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
