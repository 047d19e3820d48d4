"""A Home as one `.tar.gz`, which any `tar` turns back into a Home."""

import gzip
import io
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

from cortexfs.archive import code, copying, dispatch
from cortexfs.archive.owning import owning
from cortexfs.backlog.projects import projects
from cortexfs.errors import CortexError
from cortexfs.home.files import sync_file, sync_folder
from cortexfs.home.lock import identity, short_lock
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.tree import JOURNAL

HANDOFF = "handoff"
"""The folder of bundles at the top of a pack that passes its projects on."""
MAX_ENTRIES = 10_000_000
_LEFT_OUT = (
    *("run", HANDOFF, "tmp/worktrees", "tmp/snapshots", "tmp/unpacked"),
    *("data/meta/rollout", "data/meta/arriving", "data/meta/trash"),
)


class Packed(Shape, frozen=True):
    path: str
    bytes: int
    files: int
    handed_off: list[str]
    """The projects whose tasks now start in the Home that merges the pack."""
    outside: list[str]
    """Links whose targets are outside the Home, and so not in the pack."""


def pack(home: Home, file: Path, *, handoff: bool = False) -> Packed:
    file = file.resolve()
    if file.is_relative_to(home.root):
        raise CortexError(f"{file} is inside the Home that it would hold. Choose another place.")
    if file.exists():
        raise CortexError(f"{file} exists already. Remove it, or choose another name.")
    if not file.parent.is_dir():
        raise CortexError(f"The folder {file.parent} does not exist.")
    if not handoff:
        return Packed(str(file), *_write(home, file, None), [], _outside(home))
    with owning(home), tempfile.TemporaryDirectory(prefix="cortexfs-") as bundles:
        code.commit_worktrees(home)
        code.write_bundles(home, Path(bundles))
        given = dispatch.dispatched_here(home)
        dispatch.pass_on(home, given, dispatch.HANDED_OFF)
        try:
            written = _write(home, file, Path(bundles))
        except BaseException:
            dispatch.pass_on(home, given, identity(home))
            raise
    passed = [each.name for each in projects(home) if each.binding().dispatcher == dispatch.HANDED_OFF]
    return Packed(str(file), *written, passed, _outside(home))


def _outside(home: Home) -> list[str]:
    """Agents' links, under `tmp/`, are not the user's data. Nor is there any within a session's folder."""
    root = str(home.root)
    names = copying.walk(
        root, lambda name: name in (".git", "tmp") or (name[:5], name.count("/")) == ("data/", 3)
    )
    return [name for name in names if copying.leads_outside(root, name)]


def _write(home: Home, file: Path, bundles: Path | None) -> tuple[int, int]:
    draft = file.with_name(f".{file.name}.tmp")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as raw:
            with tarfile.open(
                fileobj=raw, mode="w:gz", compresslevel=3, format=tarfile.GNU_FORMAT
            ) as archive:
                count = _add_home(archive, home)
                if bundles:
                    archive.add(bundles, HANDOFF)
            raw.flush()
            sync_file(raw.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(file.parent)
    return file.stat().st_size, count


def _add_home(archive: tarfile.TarFile, home: Home) -> int:
    """While work goes on, whatever refers to something is read before the thing that it refers to."""
    root = str(home.root)
    with ExitStack() as locks:
        for project in projects(home):
            locks.enter_context(project.lock())
        locks.enter_context(short_lock(home, "history"))
        first = [*copying.walk(root, inside="context/"), *copying.walk(root, inside="data/backlog/")]
        first += copying.walk(root, ".git/objects".__eq__, ".git/")
        held = {name: _hold(archive, root, name) for name in first}
    count = sum(_put(archive, *entry) for entry in held.values() if entry)
    listing = list(copying.walk(root, _is_left_out))
    for name in listing:
        if name.endswith(f"/{JOURNAL}") and name not in held:
            count += _add(archive, root, name)
    done = {*held, *listing}
    # Snapshots are listed again: the journals may by now name newer ones.
    later = [name for name in copying.walk(root, _is_left_out, "data/snapshots/") if name not in done]
    rest = [name for name in listing if name not in held and not name.endswith(f"/{JOURNAL}")]
    return count + sum(_add(archive, root, name) for name in rest + later)


def _is_left_out(name: str) -> bool:
    return name in _LEFT_OUT or copying.is_draft(name)


def _hold(archive: tarfile.TarFile, root: str, name: str) -> tuple[tarfile.TarInfo, bytes] | None:
    if name.endswith(".lock") and name.startswith(".git/"):
        return None
    try:
        entry = archive.gettarinfo(f"{root}/{name}", name)
        return entry, Path(root, name).read_bytes() if entry.isfile() else b""
    except FileNotFoundError:
        return None


def _put(archive: tarfile.TarFile, entry: tarfile.TarInfo, content: bytes) -> bool:
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
    archive.members.clear()  # type: ignore[attr-defined]
    return entry.isfile()


def _add(archive: tarfile.TarFile, root: str, name: str) -> bool:
    """A file that went away since the listing is left out. A journal is cut at a line's end."""
    path = f"{root}/{name}"
    try:
        archive.inodes.clear()  # type: ignore[attr-defined]
        if not name.endswith(("/bodies.bin", f"/{JOURNAL}", ".pack")) or os.path.islink(path):
            return _put(archive, *held) if (held := _hold(archive, root, name)) else False
        with open(path, "rb") as file:
            entry = archive.gettarinfo(arcname=name, fileobj=file)
            if name.endswith(JOURNAL):
                entry.size = _whole_lines(file.fileno(), entry.size)
            archive.addfile(entry, file)
    except FileNotFoundError:
        return False
    return True


def _whole_lines(fd: int, size: int) -> int:
    while size:
        start = max(size - 4096, 0)
        if end := os.pread(fd, size - start, start).rfind(b"\n") + 1:
            return start + end
        size = start
    return 0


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
