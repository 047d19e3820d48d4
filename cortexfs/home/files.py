"""Files that are either whole or absent, whenever the process or the machine stops."""

import os
import sys
from pathlib import Path

if sys.platform == "darwin":
    import fcntl

    def sync_file(fd: int) -> None:
        # A plain fsync on macOS leaves the data in the drive's cache.
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)

else:

    def sync_file(fd: int) -> None:
        os.fdatasync(fd)


def sync_folder(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def make_folder(folder: Path) -> None:
    """Create the folder and its parents so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
    # Also for one that exists, if it can be ours: its maker may have been killed just before this sync.
    if os.access(folder.parent, os.R_OK | os.W_OK):
        sync_folder(folder.parent)


def sync_names(path: Path, top: Path) -> None:
    """Make the way from `top` down to `path` durable, whoever made its folders."""
    for folder in path.relative_to(top).parents:
        sync_folder(top / folder)


def write_all(fd: int, data: bytes | bytearray) -> None:
    while (written := os.write(fd, data)) < len(data):
        data = data[written:]


def replace_file(
    path: Path | str, *pieces: bytes | bytearray, durable: bool = True, mode: int = 0o666
) -> None:
    """Replace the file atomically. What can be rebuilt, such as a view, need not be `durable`."""
    folder, slash, name = os.fspath(path).rpartition("/")
    draft = f"{folder}{slash}.{name}.{os.urandom(4).hex()}.tmp"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        for piece in pieces:
            write_all(fd, piece)
        if durable:
            sync_file(fd)
        os.replace(draft, path)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        raise
    finally:
        os.close(fd)
    if durable:
        sync_folder(Path(path).parent)
