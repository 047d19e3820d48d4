"""Which of a workspace's files a snapshot covers."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.git import Git, GitError, GitKilledError
from cortexfs.home.paths import Home
from cortexfs.text import printable
from cortexfs.workspaces.refs import repository_root

MAX_FILE_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
MAX_FILES = 100_000
LISTING_SECONDS = 20
# Left out unless the repository tracks them: secrets, and bulk that can be rebuilt.
NEVER_UNTRACKED = (".env", ".env.*", "node_modules/", ".venv/", "__pycache__/", ".pytest_cache/")
WHY_WITHHELD = (
    f"snapshots hold no file that is over {MAX_FILE_BYTES >> 20} MiB, unreadable or has a secret in it"
)
_EXCLUDED = ("--exclude-standard", *(f"--exclude={name}" for name in NEVER_UNTRACKED))

Statuses = dict[str, os.stat_result]


class SnapshotError(CortexError):
    """The workspace cannot be snapshotted. Work may go on, without `diff` and `undo`."""


def covered_files(folder: Path, home: Home) -> Statuses:
    """Files and links that Git would not ignore, nested repositories included."""
    try:
        names = _candidates(folder, home.snapshots, home.root)
    except GitError as error:
        raise SnapshotError(
            printable(f"The files of {folder} could not be listed for a snapshot: {error}")
        ) from error
    if len(names) > MAX_FILES:
        raise _too_large(folder)
    return files_among(folder, names)


def tracked_though_ignored(folder: Path) -> set[str]:
    """Files that are covered only because they were added to the repository."""
    if not _belongs_to_repository(folder):
        return set()
    return set(Git(folder).names("ls-files", "-z", "--cached", "--ignored", *_EXCLUDED))


def refuse_too_large(folder: Path, covered: Statuses) -> None:
    if sum(each.st_size for each in covered.values() if each.st_size <= MAX_FILE_BYTES) > MAX_TOTAL_BYTES:
        raise _too_large(folder)


def is_storable(folder: Path, name: str, status: os.stat_result) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return True
    return status.st_size <= MAX_FILE_BYTES and os.access(f"{folder}/{name}", os.R_OK)


def files_among(folder: Path, names: Sequence[str]) -> Statuses:
    """Those of the names that are files or links."""
    parents = {os.path.dirname(name) for name in names}
    # A tracked folder may have become a link since; what lies behind it is not the workspace's.
    real = {parent for parent in parents if os.path.realpath(folder / parent) == str(folder / parent)}
    statuses = {}
    for name in names:
        status = status_of(folder, name) if os.path.dirname(name) in real else None
        if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            statuses[name] = status
    return statuses


def status_of(folder: Path, name: str) -> os.stat_result | None:
    try:
        return os.lstat(f"{folder}/{name}")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def parents_of(name: str) -> list[str]:
    """Outermost first."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def folders_of(names: Iterable[str]) -> set[str]:
    nearest = {name[: name.rfind("/") + 1] for name in names}
    return {parent for each in nearest for parent in parents_of(each)}


def _too_large(folder: Path) -> SnapshotError:
    return SnapshotError(
        f"{folder} is too large to snapshot (over {MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GiB). "
        "List its bulky folders in .gitignore."
    )


def _listed(folder: Path, store: Path, *, nested: bool) -> list[str]:
    options = ["-z", "--others", *_EXCLUDED]
    if _belongs_to_repository(folder):
        try:
            return Git(folder).names("ls-files", "--cached", *options, timeout=LISTING_SECONDS)
        except GitError as error:
            # Git no longer opens a submodule that was moved or copied, so it counts as a plain folder.
            if not nested or isinstance(error, GitKilledError):
                raise
    return Git.pinned(folder, store).names("ls-files", *options, timeout=LISTING_SECONDS)


def _candidates(folder: Path, store: Path, home: Path, *, nested: bool = False) -> list[str]:
    listed = _listed(folder, store, nested=nested)
    own_home = f"{home.relative_to(folder)}/" if home.is_relative_to(folder) else None
    names = []
    for name in dict.fromkeys(name.removesuffix("/") for name in listed):
        if own_home and f"{name}/".startswith(own_home):
            continue
        path = f"{folder}/{name}"
        if os.path.exists(f"{path}/.git") and os.path.realpath(path) == path:
            names += [f"{name}/{inner}" for inner in _candidates(Path(path), store, home, nested=True)]
        else:
            names.append(name)
    return names


def _belongs_to_repository(folder: Path) -> bool:
    """A folder that the repository around it ignores is on its own."""
    root = repository_root(folder)
    if root is None or root == folder:
        return root is not None
    return not Git(folder).ignores(folder)
