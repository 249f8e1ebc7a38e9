"""Folders and archives as users keep them. Archives are read in place: nothing is ever extracted."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

from utils.errors import Refusal

MAX_TAR_BYTES = 2**30
MAX_TAR_ENTRIES = 1000
MEND_DOWNLOAD = "replace it with a complete copy"
LITTER = {
    "__macosx",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}


@contextmanager
def reading(name: object, what: str, remedy: str = MEND_DOWNLOAD) -> Iterator[None]:
    """Refuse the file `name` if the decoder in the block fails. Given damaged input, decoders raise almost anything."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise Refusal(f"cannot read {name}: {error.strerror}") from error
        cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".:")[:200]
        raise Refusal(f"{name} is damaged or is not {what} ({cause}); {remedy}") from error


def is_litter(name: str) -> bool:
    """Whether this is a hidden file or folder, or one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in LITTER or name.endswith("Zone.Identifier")


def children(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files directly in `folder`, sorted, without litter. A broken link counts as a file."""
    with reading(folder, "a folder"), os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_litter(entry.name))
    return [folder / n for n, is_dir in entries if is_dir], [folder / n for n, is_dir in entries if not is_dir]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file under `folder`, through links, without litter."""
    folders, files = children(folder)
    real = folder.resolve()
    if real in above:
        raise Refusal(f"{folder} links back to a folder that holds it; remove the link")
    return files + [file for child in folders for file in walk(child, (*above, real))]


def text_lines(content: bytes, name: object) -> list[str]:
    """The stripped lines of a UTF-8 file that are not blank."""
    with reading(name, "UTF-8 text", "save it as UTF-8"):
        return [line.strip() for line in content.decode("utf-8-sig").splitlines() if line.strip()]


def entry_path(archive: Path, entry: str) -> PurePosixPath:
    """The path of an archive's entry, which must stay inside the archive's folder."""
    path = PurePosixPath(entry.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or PureWindowsPath(entry[:2]).drive:
        raise Refusal(f"{archive} has an entry that points outside its folder, {entry!r}; {MEND_DOWNLOAD}")
    return path


def read_tar(archive: Path, wanted: Collection[str]) -> dict[str, bytes]:
    """The content of the `wanted` files of a tar archive, whichever folder of it they are in."""
    found: dict[str, bytes] = {}
    with reading(archive, "a tar archive"), tarfile.open(archive) as tar:
        for count, member in enumerate(tar, start=1):
            path = entry_path(archive, member.name)
            if member.issym() or member.islnk():
                entry_path(archive, member.linkname)
            if count > MAX_TAR_ENTRIES or member.offset_data + member.size > MAX_TAR_BYTES:
                limit = f"{MAX_TAR_BYTES >> 30} GiB or {MAX_TAR_ENTRIES} entries"
                raise Refusal(f"{archive} unpacks to more than the limit of {limit}; {MEND_DOWNLOAD}")
            if member.isfile() and path.name in wanted and not any(map(is_litter, path.parts)):
                if path.name in found:
                    raise Refusal(f"{archive} holds more than one {path.name}; unpack the one that you mean")
                found[path.name] = tar.extractfile(member).read()  # type: ignore[union-attr]
        tar.fileobj.read(2**20)  # type: ignore[union-attr]  # gzip's checksum lies past the last entry
    return found


def file_stamps(paths: Iterable[Path]) -> bytes:
    """A digest that changes when one of the files is written, replaced or renamed."""
    digest = hashlib.sha256()
    for path in paths:
        with reading(path, "a file", "remove it"):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is a pipe, a device or a folder")
        digest.update(os.fsencode(f"{path.name}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"))
    return digest.digest()


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, for a message."""
    return ", ".join(map(repr, names[:shown])) + (f" and {len(names) - shown} more" if len(names) > shown else "")
