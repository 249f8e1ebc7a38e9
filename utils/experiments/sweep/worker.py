"""One run as a child process, and its log."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from utils.errors import Refusal

MAIN = [sys.executable, str(Path(__file__).resolve().parents[3] / "main.py")]
LOG_FILE = "log.txt"
HEADING = "=== "
# Waits on a pipe that only the sweep holds open, so that even after `kill -9` of the sweep the run saves and stops.
GUARD = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.read()
os.kill(int(sys.argv[1]), signal.SIGTERM)
"""


class Worker:
    """`main.py` with these words. It does not outlive the process that made it."""

    def __init__(self, folder: Path, words: Sequence[str]) -> None:
        self.folder, command = folder, [*MAIN, *words]
        begin_log(folder, shlex.join(command))
        with (folder / LOG_FILE).open("ab") as log:
            environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:surrogateescape"}
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        guard = [sys.executable, "-I", "-S", "-c", GUARD, str(self.process.pid)]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def status(self) -> int | None:
        """The exit status, once there is one."""
        if self.process.poll() is not None and self._guard.stdin and not self._guard.stdin.closed:
            self._guard.terminate()
            self._guard.communicate()
            if (number := -self.process.returncode) > 0:
                _append(self.folder, f"ended by signal {number} ({signal.strsignal(number)})")
        return self.process.returncode

    def close(self) -> None:
        """End the run at once, if it has not ended."""
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()
        self.status()


def stop(workers: Iterable[Worker], patience: float = float("inf")) -> None:
    """Ask the runs to save and stop, and wait until they have, or for `patience` seconds."""
    workers, start = list(workers), time.monotonic()
    if sys.platform != "win32":  # there it would kill them unsaved, and the console has sent them Ctrl-C as well
        for worker in workers:
            worker.process.terminate()
    while None in [worker.status() for worker in workers] and time.monotonic() - start < patience:
        time.sleep(0.05)


def begin_log(folder: Path, text: str) -> None:
    """Start an attempt's part of the log."""
    _append(folder, f"\n{HEADING}{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")


def _append(folder: Path, line: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LOG_FILE).open("ab") as log:
            log.write(os.fsencode(f"{line}\n"))
    except OSError as error:
        raise Refusal(f"cannot write {folder / LOG_FILE}: {error.strerror}") from error


def latest_lines(folder: Path) -> list[str]:
    """What the latest attempt has printed."""
    if not (path := folder / LOG_FILE).exists():
        return []
    lines = path.read_text("utf-8", "replace").rpartition(f"\n{HEADING}")[2].splitlines()[1:]
    return [line.strip() for line in lines if line.strip()]
