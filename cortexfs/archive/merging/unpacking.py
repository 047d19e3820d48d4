"""A pack, opened as the source of a merge."""

import gzip
import io
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from cortexfs.archive import copying
from cortexfs.errors import CortexError
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home

MAX_ENTRIES = 10_000_000
_NOWHERE = "outside-the-pack"


@contextmanager
def unpacked(file: Path, home: Home) -> Iterator[Home]:
    """The pack's files and folders, on the Home's file system for as long as they are needed."""
    with short_lock(home, "unpack"):
        folder = home.root / "tmp" / "unpacked"
        copying.remove(folder)
        folder.mkdir(mode=0o700, parents=True)
        try:
            _extract(file, folder)
            yield _home_in(folder, file)
        finally:
            copying.remove(folder)


def _extract(file: Path, folder: Path) -> None:
    room = shutil.disk_usage(folder).free - copying.SPARE_BYTES
    links = []
    try:
        with _opened(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for count, entry in enumerate(iter(archive.next, None)):
                name, room = _inside(folder, entry.name, file), room - entry.size
                if room < 0 or count >= MAX_ENTRIES:
                    raise CortexError(
                        f"{file} does not fit in the free space of {folder}. Nothing was merged."
                    )
                if entry.islnk():
                    _repeat(_inside(folder, entry.linkname, file), name)
                elif entry.issym():
                    links.append(name)
                elif not name.name.startswith("._"):  # The `tar` of macOS adds one for each file.
                    _extract_entry(archive, entry, name)
                archive.members.clear()  # type: ignore[attr-defined]
            while stream.read(copying.BLOCK):
                pass  # The checksum is at the very end.
        for link in links:
            _mark_link(link)
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        FileExistsError,
        OverflowError,
    ) as error:
        raise CortexError(f"{file} is not a whole pack ({error}). Nothing was merged.") from error


def _opened(file: Path) -> io.BufferedIOBase:
    """A browser may have taken the gzip off a download."""
    with file.open("rb") as raw:
        start = raw.read(2)
    if start == b"PK":
        raise CortexError(f"{file} is a ZIP, not a pack. `cortexfs import` takes an exported session.")
    return gzip.open(file) if start == b"\x1f\x8b" else file.open("rb")


def _home_in(folder: Path, file: Path) -> Home:
    """`tar` run on a Home's folder puts that folder at the top."""
    markers = [*folder.glob("home.json")] or [*folder.glob("*/home.json")]
    if len(markers) != 1:
        raise CortexError(f"{file} is not a pack of one Home. `cortexfs data pack` makes one.")
    return Home(markers[0].parent)


def _inside(folder: Path, name: str, file: Path) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise CortexError(f"{file} names {name!r}, which is outside a Home. Nothing was merged.")
    return folder / path


def _repeat(first: Path, path: Path) -> None:
    """A file with several names has its content under the first only."""
    if first.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        copying.require_space(path.parent, copying.size_of(first))
        copying.copy_file(str(first), str(path))


def _mark_link(path: Path) -> None:
    """Else it would pass for a deletion. It leads nowhere, so nothing is read or written through it."""
    if path.parent.is_dir() and not os.path.lexists(path):
        path.symlink_to(_NOWHERE)


def _extract_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    if entry.isdir():
        path.mkdir(parents=True, exist_ok=True)
    elif entry.isfile() and (content := archive.extractfile(entry)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(
            path, "xb", opener=lambda name, flags: os.open(name, flags, entry.mode & 0o777 | 0o400)
        ) as out:
            shutil.copyfileobj(content, out)
        # Dropped mail is known by its time, and would otherwise be delivered again by each merge.
        os.utime(path, (entry.mtime, entry.mtime))
