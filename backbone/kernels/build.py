"""Compiles the C++ sources beside this file, once for each compiler and processor."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).parent
FLAGS = ["-std=c++17", "-O2", "-ftree-vectorize", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC"]


class KernelsUnavailable(Exception):
    """There are no kernels for the device, or they cannot be built or loaded here. The message says why."""


def build_library(extra_flags: Sequence[str] = ()) -> Path:
    """The shared library for this machine, from the user's cache if it is there. `CXX` names the compiler."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, native, *extra_flags]
    # The predefined macros tell the compiler's version and every instruction set that `native` stands for.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    units = sorted(SOURCES.glob("*.cpp"))
    texts = [path.read_bytes() for path in [*units, *sorted(SOURCES.glob("*.h"))]]
    key = hashlib.sha256(repr((command, macros, platform.libc_ver(), texts)).encode()).hexdigest()[:16]

    library = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sarl" / f"kernels-{key}.so"
    if not _is_whole(library):
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")):
            if not _is_whole(library):
                partial = library.with_suffix(".partial")
                _run([*command, "-shared", *map(str, units), "-o", str(partial)])
                library.with_suffix(".sha256").write_bytes(_digest(partial))
                partial.replace(library)
    return library


def _is_whole(library: Path) -> bool:
    """Loading a damaged library would kill the process, with no message."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _digest(library)
    except FileNotFoundError:
        return False


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise KernelsUnavailable(f"no C++ compiler ({command[0]} was not found; install g++ or set CXX)") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        raise KernelsUnavailable(f"{command[0]} failed: {next((line for line in lines if 'error' in line), lines[0])}")
    return done.stdout
