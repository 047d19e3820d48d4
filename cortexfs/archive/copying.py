"""Bulk copying. Paths are plain strings here, because a Home can hold a million files."""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cortexfs.errors import CortexError
from cortexfs.home.files import sync_file, sync_folder, write_all

BLOCK = 1 << 20
SPARE_BYTES = 16 << 20
SCRATCH = (
    "run",
    "tmp/snapshots",
    "tmp/unpacked",
    "data/meta/rollout",
    "data/meta/arriving",
    "data/meta/trash",
)
"""The folders that serve one process in one place. No copy of a Home takes them along."""


def walk(
    root: str, skip: Callable[[str], bool] = lambda _: False, inside: str = "", *, links: bool = True
) -> Iterator[str]:
    """The files and links under `root`, and its folders with a final slash. Links are not followed."""
    try:
        entries = sorted(os.scandir(f"{root}/{inside}"), key=lambda entry: entry.name)
    except FileNotFoundError:
        return
    for entry in entries:
        name = inside + entry.name
        if skip(name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield name + "/"
            yield from walk(root, skip, name + "/", links=links)
        elif links if entry.is_symlink() else entry.is_file():
            yield name


def copy_file(source: str, target: str, length: int | None = None) -> None:
    """Copy a link as a link, and a file or its start with its mode and time. `target` must not exist."""
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
        return
    reader = os.open(source, os.O_RDONLY)
    try:
        writer = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _mode(source, status.st_mode))
        try:
            left = status.st_size if length is None else length
            while left and (block := os.read(reader, min(left, BLOCK))):
                write_all(writer, block)
                left -= len(block)
            os.utime(writer, ns=(status.st_atime_ns, status.st_mtime_ns))
        finally:
            os.close(writer)
    finally:
        os.close(reader)


def copy_folder(source: Path, target: Path) -> None:
    """Without its content. A folder that was private stays so."""
    target.mkdir(exist_ok=True)
    target.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)


def _mode(path: str, mode: int) -> int:
    """Views stay read-only. Anything else must be writable here, even from a read-only source."""
    is_view = "/data/sessions/" in path and path.endswith((".json", "transcript.md"))
    return mode & 0o777 | (0 if is_view else stat.S_IWUSR)


def copy_over(source: str, target: str, *, durable: bool = False, length: int | None = None) -> None:
    """Copy so that `target` is whole or as it was, whenever this stops."""
    folder, draft = os.path.dirname(target), _draft_of(target)
    if not os.path.isdir(folder):
        os.makedirs(folder)
    elif os.path.lexists(draft):
        os.unlink(draft)
    try:
        copy_file(source, draft, length)
        if durable:
            flush(Path(folder))
        os.replace(draft, target)
    except OSError:
        Path(draft).unlink(missing_ok=True)
        raise


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which appears only when it is whole, and which only its owner can read."""
    draft = Path(_draft_of(str(path)))
    if not os.access(path.parent, os.W_OK):
        raise CortexError(f"{path} cannot be written: you may not create files in {path.parent}.")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def _draft_of(target: str) -> str:
    """Always the same name, so that the next attempt clears away what a killed one left."""
    folder, name = os.path.split(target)
    return f"{folder}/.{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}.tmp"


def require_folder_of(file: Path) -> None:
    if not file.parent.is_dir():
        raise CortexError(f"The folder {file.parent} does not exist.")


def digest(path: str) -> str:
    if os.path.islink(path):
        return link_digest(os.readlink(path))
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_digest(text: str) -> str:
    return hashlib.sha256(b"link\0" + os.fsencode(text)).hexdigest()


def begins_with(whole: str, start: str) -> bool:
    """A file that is missing counts as empty."""
    if not (length := size_of(start)) or length > size_of(whole):
        return not length
    with open(whole, "rb") as long, open(start, "rb") as short:
        while block := short.read(BLOCK):
            if long.read(len(block)) != block:
                return False
    return True


def size_of(path: str | Path) -> int:
    """A file's length, or 0 if there is none."""
    try:
        return os.lstat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def folder_size(folder: Path) -> int:
    return sum(size_of(f"{folder}/{name}") for name in walk(str(folder)) if not name.endswith("/"))


def remove(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:
        # Some tools, such as Go, leave folders that nobody may write to.
        for name in walk(str(folder)):
            if name.endswith("/"):
                os.chmod(f"{folder}/{name}", 0o700)
        shutil.rmtree(folder)


def require_space(folder: Path, needed: int) -> None:
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    free = shutil.disk_usage(existing).free
    if free < needed + SPARE_BYTES:
        raise CortexError(
            f"{folder} needs {(needed + SPARE_BYTES) / 2**20:.0f} MiB, and {free / 2**20:.0f} MiB are free "
            "there. Nothing was changed."
        )


def flush(folder: Path) -> None:
    """Make all that was written to this folder's file system durable, in one call."""
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    fd = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(code := ctypes.get_errno(), os.strerror(code), str(folder))
    finally:
        os.close(fd)


def leads_outside(root: str, name: str) -> bool:
    """Whether this is a link to something that a copy of `root` would not hold."""
    path = f"{root}/{name}"
    return os.path.islink(path) and not os.path.realpath(path).startswith(f"{root}/")


def is_draft(name: str) -> bool:
    """A file that some process is in the middle of writing."""
    return name.endswith(".tmp") and name.rpartition("/")[2].startswith(".")
