"""Which of the snapshot store's objects the journals still need."""

import hashlib
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.home.git import Git
from cortexfs.home.paths import Home
from cortexfs.record.store import all_keys, folder_of
from cortexfs.record.tree import JOURNAL
from cortexfs.workspaces.store import create_store

_NAMED = re.compile(rb'"([0-9a-f]{40})"')
_LOOSE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}")


def stored(home: Home) -> set[str]:
    """The objects' paths under `objects/`."""
    return set(filter(_LOOSE.fullmatch, copying.walk(str(home.snapshots / "objects"), links=False)))


def is_sound(home: Home, name: str) -> bool:
    """Whether an object's content has the hash that it is named by."""
    try:
        content = zlib.decompress((home.snapshots / "objects" / name).read_bytes())
    except zlib.error:
        return False
    return object_path(hashlib.sha1(content).hexdigest()) == name


def _named_in(folders: Iterable[Path | str]) -> set[str]:
    """All that looks like a Git hash, so that no kind of event can be overlooked."""
    names: set[bytes] = set()
    for folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError), open(f"{folder}/{JOURNAL}", "rb") as file:
            while lines := file.read(copying.BLOCK) + file.readline():
                names.update(_NAMED.findall(lines))
    return {name.decode() for name in names}


def has_any(home: Home, folders: Iterable[Path]) -> bool:
    """Whether these trees name a snapshot that is in the store."""
    return any((home.snapshots / "objects" / object_path(name)).exists() for name in _named_in(folders))


def needed_by(home: Home, folders: Iterable[Path | str], repository: Home) -> set[str]:
    """Whatever these trees' journals name, and all inside it. Git runs in `repository`'s own store."""
    present = stored(home)
    wanted = "".join(f"{name}\n" for name in _named_in(folders) if object_path(name) in present).encode()
    if not wanted:
        return set()
    environment = {
        "GIT_DIR": str(repository.root / ".git"),
        "GIT_OBJECT_DIRECTORY": str(home.snapshots / "objects"),
    }
    listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin")
    return set(map(object_path, Git(repository.root, environment)(*listing, stdin=wanted).split())) & present


def copy_objects(source: Home, target: Home, objects: Iterable[str]) -> None:
    create_store(target)
    for name in objects:
        copying.copy_over(f"{source.snapshots}/objects/{name}", f"{target.snapshots}/objects/{name}")


def unneeded(home: Home) -> list[str]:
    """The objects that no journal needs. A snapshot that is in the making is in no journal yet."""
    if not (present := stored(home)):
        return []
    return sorted(present - needed_by(home, (folder_of(home, key) for key in all_keys(home)), home))


def drop(home: Home, objects: Iterable[str]) -> int:
    """Returns the bytes freed."""
    # The caches would vouch for objects that are gone.
    copying.remove(home.root / "tmp" / "snapshots")
    for cache in home.worktrees.glob("*.index"):
        cache.unlink()
    freed = 0
    for name in objects:
        freed += copying.size_of(path := home.snapshots / "objects" / name)
        path.unlink(missing_ok=True)
    return freed


def object_path(name: str) -> str:
    return f"{name[:2]}/{name[2:]}"
