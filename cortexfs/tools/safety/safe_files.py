"""Reads and writes at paths that were resolved and allowed a moment ago.

No link is followed here, so a background command cannot redirect a path by swapping one in meanwhile.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.home.files import sync_file, write_all
from cortexfs.tools.base import ToolError

LARGEST_FILE = 32 << 20
FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class TooLargeError(ToolError):
    """The file is larger than the file tools take."""


def read_file(path: str) -> bytes:
    with _parent(path) as (folder, name):
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(fd)
        _require_file(path, status)
        if status.st_size > LARGEST_FILE:
            raise TooLargeError(
                f"{path} is larger than {LARGEST_FILE >> 20} MiB. Use Bash to take a part of it."
            )
        with open(fd, "rb", buffering=0, closefd=False) as file:
            return file.readall()
    finally:
        os.close(fd)


def write_file(path: str, data: bytes, mode_if_new: int = 0o666) -> None:
    """Replace the file whole or not at all, keeping its mode and owner. It then survives a power cut."""
    with _parent(path, create=True) as (folder, name):
        before = _existing(path, folder, name)
        draft = f".cortexfs-{os.urandom(6).hex()}.tmp"
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode_if_new, dir_fd=folder)
        try:
            if before:
                os.fchmod(fd, stat.S_IMODE(before.st_mode) & 0o777)
                if os.geteuid() == 0:
                    os.fchown(fd, before.st_uid, before.st_gid)
            write_all(fd, data)
            sync_file(fd)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
        finally:
            os.close(fd)
        _sync_names(folder)


def rename_file(path: str, name: str) -> None:
    with _parent(path) as (folder, old):
        os.rename(old, name, src_dir_fd=folder, dst_dir_fd=folder)


def _sync_names(folder: int) -> None:
    fd = os.open(".", os.O_RDONLY, dir_fd=folder)  # One opened with O_PATH cannot be synced.
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _existing(path: str, folder: int, name: str) -> os.stat_result | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    _require_file(path, status)
    if not status.st_mode & 0o222:
        raise ToolError(f"{path} is read-only.")
    return status


def _require_file(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder. Use Glob to list it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")


@contextmanager
def _parent(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    *parts, name = path.split("/")[1:]
    folder = os.open("/", FOLDER)
    try:
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    _sync_names(folder)
            inner = os.open(part, FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, name or "."
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(folder)
