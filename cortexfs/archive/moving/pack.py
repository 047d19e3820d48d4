"""A Home as one `.tar.gz`, which any `tar` turns back into a Home."""

import io
import os
import tarfile
from contextlib import ExitStack, suppress
from pathlib import Path

from cortexfs.archive import bundles, copying
from cortexfs.archive.handoff import BUNDLES, HANDED_OFF, dispatched_here, pass_on
from cortexfs.archive.owning import owning
from cortexfs.backlog.projects import projects
from cortexfs.errors import CortexError
from cortexfs.home.lock import identity, short_lock
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.home.scratch import Scratch
from cortexfs.record.copies import INHERITED
from cortexfs.record.tree import JOURNAL

_LEFT_OUT = (*copying.SCRATCH, "tmp/worktrees")
_HELD_BYTES = 16 << 20
"""A larger file is streamed."""


class Packed(Shape, frozen=True):
    path: str
    bytes: int
    files: int
    handed_off: list[str]
    """The projects whose tasks now start in the Home that merges the pack."""
    outside: list[str]
    """Links whose targets are outside the Home, and so not in the pack."""
    worktrees: list[str] = []
    """Those whose work stays behind, because this is no handoff."""


def pack(home: Home, file: Path, *, handoff: bool = False) -> Packed:
    file = file.resolve()
    if file.is_relative_to(home.root):
        raise CortexError(f"{file} is inside the Home that it would hold. Choose another place.")
    if file.exists():
        raise CortexError(f"{file} exists already. Remove it, or choose another name.")
    copying.require_folder_of(file)
    if not handoff:
        worktrees = sorted(path.name for path in home.worktrees.glob("[!.]*/"))
        return Packed(str(file), *_write(home, file, None), [], _outside(home), worktrees)
    with owning(home), Scratch() as folder:
        bundles.commit_worktrees(home)
        bundles.write_bundles(home, folder)
        given = dispatched_here(home)
        pass_on(home, given, HANDED_OFF)
        try:
            written = _write(home, file, folder)
        except BaseException:
            pass_on(home, given, identity(home))
            raise
    passed = [each.name for each in projects(home) if each.binding().dispatcher == HANDED_OFF]
    return Packed(str(file), *written, passed, _outside(home))


def _outside(home: Home) -> list[str]:
    """Agents' links, under `tmp/`, are not the user's data. Nor is there any within a session's folder."""
    root = str(home.root)
    names = copying.walk(
        root, lambda name: name in (".git", "tmp") or (name[:5], name.count("/")) == ("data/", 3)
    )
    return [name for name in names if copying.leads_outside(root, name)]


def _write(home: Home, file: Path, bundled: Path | None) -> tuple[int, int]:
    with (
        copying.private_file(file) as raw,
        tarfile.open(fileobj=raw, mode="w:gz", compresslevel=3, format=tarfile.GNU_FORMAT) as archive,
    ):
        count = _add_home(archive, home)
        if bundled:
            archive.add(bundled, BUNDLES)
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
    # A Home that `tar` made of a handoff hands nothing off. A user's folder of that name is theirs.
    handed = home.root / BUNDLES
    unpacked = handed.is_dir() and all(path.suffix == ".bundle" for path in handed.iterdir())
    listing = list(copying.walk(root, lambda name: _is_left_out(name) or (unpacked and name == BUNDLES)))
    repeats = _repeats(root, listing)
    listing = [name for name in listing if name not in repeats]
    for name in listing:
        if name.endswith(f"/{JOURNAL}") and name not in held:
            count += _add(archive, root, name)
    done = {*held, *listing}
    # Snapshots are listed again: the journals may by now name newer ones.
    later = [name for name in copying.walk(root, _is_left_out, "data/snapshots/") if name not in done]
    rest = [name for name in listing if name not in held and not name.endswith(f"/{JOURNAL}")]
    count += sum(_add(archive, root, name) for name in rest + later)
    return count + sum(_add_link(archive, *names) for names in repeats.items())


def _add_link(archive: tarfile.TarFile, name: str, first: str) -> bool:
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = tarfile.LNKTYPE, first
    archive.addfile(entry)
    return True


def _repeats(root: str, names: list[str]) -> dict[str, str]:
    """Forks share the copy of a deleted source. For each further name of such a file, its first."""
    firsts: dict[int, str] = {}
    found = {}
    for name in names:
        if f"/{INHERITED}/" in name and name.startswith("data/sessions/") and not name.endswith("/"):
            with suppress(FileNotFoundError):  # The fork was deleted since the listing.
                found[name] = firsts.setdefault(os.lstat(f"{root}/{name}").st_ino, name)
    return {name: first for name, first in found.items() if name != first}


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
        streamed = name.endswith(("/bodies.bin", f"/{JOURNAL}")) or copying.size_of(path) > _HELD_BYTES
        if not streamed or os.path.islink(path):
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
