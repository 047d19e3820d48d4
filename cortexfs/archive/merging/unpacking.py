"""A pack, opened as the source of a merge."""

import gzip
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


@contextmanager
def unpacked(file: Path, home: Home) -> Iterator[Home]:
    """The pack's files and folders, on the Home's file system for as long as they are needed."""
    with short_lock(home, "unpack"):
        folder = home.root / "tmp" / "unpacked"
        copying.remove(folder)
        folder.mkdir(mode=0o700, parents=True)
        try:
            _extract(file, folder)
            yield Home(folder)
        finally:
            copying.remove(folder)


def _extract(file: Path, folder: Path) -> None:
    room = shutil.disk_usage(folder).free - copying.SPARE_BYTES
    try:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for count, entry in enumerate(iter(archive.next, None)):
                name, room = PurePosixPath(entry.name), room - entry.size
                if name.is_absolute() or ".." in name.parts:
                    raise CortexError(
                        f"{file} names {entry.name!r}, which is outside a Home. Nothing was merged."
                    )
                if room < 0 or count >= MAX_ENTRIES:
                    raise CortexError(
                        f"{file} does not fit in the free space of {folder}. Nothing was merged."
                    )
                _extract_entry(archive, entry, folder / name)
                archive.members.clear()  # type: ignore[attr-defined]
            while stream.read(copying.BLOCK):
                pass  # The checksum is at the very end.
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        FileExistsError,
        OverflowError,
    ) as error:
        raise CortexError(f"{file} is not a whole pack ({error}). Nothing was merged.") from error
    if not (folder / "home.json").is_file():
        raise CortexError(f"{file} is not a pack: it has no home.json. `cortexfs data pack` makes one.")


def _extract_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    """Links are passed over, so nothing can be written through one."""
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
