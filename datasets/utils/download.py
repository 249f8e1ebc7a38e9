"""Fetching a missing dataset's archive."""

import http.client
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from utils.errors import Refusal, notice

ATTEMPTS = 3
TIMEOUT_SECONDS = 20.0
PAUSE_SECONDS = 1.0


@dataclass(frozen=True)
class Archive:
    """A published archive and its checksum."""

    url: str
    md5: str

    @property
    def name(self) -> str:
        """The archive's file name."""
        return self.url.rpartition("/")[2]


def fetch(archive: Archive, folder: Path) -> Path:
    """The archive in `folder`, downloaded and verified unless a file of its name is there. Parallel runs share it."""
    target = folder / archive.name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{archive.name}.lock"):
            if not os.path.lexists(target):
                notice(f"the data is missing; downloading {archive.url} to {target}")
                _download(archive, target)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        cause = "the checksum is wrong" if type(error) is RuntimeError else " ".join(str(error).split())
        raise Refusal(
            f"cannot download {archive.url} ({cause}); fetch it yourself and save it as {target}, "
            "or point --base_path at your copy"
        ) from error
    return target


def _download(archive: Archive, target: Path) -> None:
    from torchvision.datasets.utils import download_url  # takes seconds to import, and most runs download nothing

    partial = target.with_name(f".{target.name}.partial")
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision has no timeout of its own
    try:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                download_url(archive.url, partial.parent.absolute(), partial.name, archive.md5)
                break
            except (OSError, RuntimeError, http.client.HTTPException):
                if attempt == ATTEMPTS:
                    raise
                time.sleep(PAUSE_SECONDS * attempt)
        if not os.path.lexists(target):  # the user may have put their own copy there meanwhile
            partial.rename(target)
    finally:
        socket.setdefaulttimeout(usual_timeout)
        partial.unlink(missing_ok=True)
