"""Which of a workspace's files a snapshot covers."""

import os
import stat
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.git import Git, GitError
from cortexfs.workspaces.refs import repository_root

MAX_FILE_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
MAX_FILES = 100_000
LISTING_SECONDS = 20
# Left out unless the repository tracks them: secrets, and bulk that can be rebuilt.
NEVER_UNTRACKED = (".env", ".env.*", "node_modules/", ".venv/", "__pycache__/", ".pytest_cache/")


class SnapshotError(CortexError):
    """The workspace cannot be snapshotted. Work may go on, without `diff` and `undo`."""


def covered_files(folder: Path, store: Path, home: Path) -> list[str]:
    """Files and links that Git would not ignore, nested repositories included, up to the size limit."""
    try:
        names = _candidates(folder, store, home)
    except GitError as error:
        raise SnapshotError(f"The files of {folder} could not be listed for a snapshot: {error}") from error
    sizes = _sizes(folder, names[: MAX_FILES + 1])
    if len(names) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
        raise SnapshotError(
            f"{folder} is too large to snapshot (over {MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GiB). "
            "List its bulky folders in .gitignore."
        )
    return list(sizes)


def _candidates(folder: Path, store: Path, home: Path) -> list[str]:
    options = ["-z", "--others", "--exclude-standard", *(f"--exclude={name}" for name in NEVER_UNTRACKED)]
    if _belongs_to_repository(folder):
        listed = Git(folder).names("ls-files", "--cached", *options, timeout=LISTING_SECONDS)
    else:
        listed = Git.pinned(folder, store).names("ls-files", *options, timeout=LISTING_SECONDS)
    own_home = f"{home.relative_to(folder)}/" if home.is_relative_to(folder) else None
    names = []
    for name in dict.fromkeys(name.removesuffix("/") for name in listed):
        if own_home and f"{name}/".startswith(own_home):
            continue
        path = f"{folder}/{name}"
        if os.path.exists(f"{path}/.git") and os.path.realpath(path) == path:
            names += [f"{name}/{inner}" for inner in _candidates(Path(path), store, home)]
        else:
            names.append(name)
    return names


def _belongs_to_repository(folder: Path) -> bool:
    """A folder that the repository around it ignores is on its own."""
    root = repository_root(folder)
    if root is None or root == folder:
        return root is not None
    return not Git(folder).ignores(folder)


def _sizes(folder: Path, names: list[str]) -> dict[str, int]:
    parents = {os.path.dirname(name) for name in names}
    # A tracked folder may have become a link since; what lies behind it is not the workspace's.
    real = {parent for parent in parents if os.path.realpath(folder / parent) == str(folder / parent)}
    sizes = {}
    for name in names:
        if os.path.dirname(name) not in real:
            continue
        path = f"{folder}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        readable = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
        if stat.S_ISLNK(status.st_mode) or (readable and status.st_size <= MAX_FILE_BYTES):
            sizes[name] = status.st_size
    return sizes
