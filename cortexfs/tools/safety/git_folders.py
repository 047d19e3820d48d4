"""Finds the Git folders among an agent's files, whatever they are called, and what in them would run code."""

import os
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cortexfs.home.git import Git, GitError
from cortexfs.home.scratch import Scratch
from cortexfs.tools.safety.confinement import Confinement
from cortexfs.tools.safety.repository import is_git_folder

MOST_FOLDERS = 20_000
CONFIGS = ("config", "config.worktree")
SETTLED_NS = 2 * 10**9
"""A folder that changed more recently could change again within the same tick of the file system's clock."""
PLAIN_SETTING = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks"
    r"|autocrlf|eol|quotepath|sparsecheckout(cone)?)|(user|color|advice|index|init)\.[\w.]+"
    r"|remote\..+\.(url|pushurl|fetch|mirror|tagopt|promisor|partialclonefilter)"
    r"|branch\..+\.(remote|merge|rebase)|submodule\.(.+\.)?(url|active)|(commit|tag)\.gpgsign"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|partialclone)|lfs\.repositoryformatversion"
    r"|pull\.(rebase|ff)|push\.default|gc\.auto|maintenance\.auto"
)
"""Those known to name no program. Git has too many others that do."""

Setting = tuple[str, str]


class Found(NamedTuple):
    folders: list[str]
    are_all: bool


class _Listing(NamedTuple):
    version: tuple[int, int]
    folders: list[str]
    is_git: bool


class GitFolders:
    """It keeps what it has listed, so that looking again costs one `stat` for each folder."""

    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}

    def find(self, confinement: Confinement) -> Found:
        """Those that a command could write, among the folders nearest the top."""
        levels = confinement.levels
        queue = [path for path, level in levels.items() if level == "writable"]
        found = []
        for folder in islice(queue, MOST_FOLDERS):
            if listing := self._list(folder):
                queue += [inner for inner in listing.folders if inner not in levels]
                found += [folder] if listing.is_git else []
        return Found(found, are_all=len(queue) <= MOST_FOLDERS)

    def _list(self, folder: str) -> _Listing | None:
        try:
            status = os.lstat(folder)
            version = status.st_ino, status.st_ctime_ns
            if (known := self._listings.get(folder)) and known.version == version:
                return known
            entries = list(os.scandir(folder))
        except OSError:
            return None  # It is gone, closed to us, or a file.
        names = {entry.name.lower() for entry in entries}
        folders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        listing = _Listing(version, folders, is_git_folder(names.__contains__))
        if time.time_ns() - status.st_ctime_ns > SETTLED_NS:
            self._listings[folder] = listing
        return listing


def control_files(folder: str) -> Iterator[str]:
    """The files by which this Git folder can name a program. They need not exist."""
    yield from (f"{folder}/{name}" for name in CONFIGS)
    hooks = f"{folder}/hooks"
    if os.path.islink(hooks):
        yield hooks
    elif os.path.isdir(hooks) and os.access(hooks, os.R_OK):
        yield from (f"{hooks}/{name}" for name in os.listdir(hooks) if "." not in name)
    # `commondir` makes Git take config and hooks from elsewhere: rightly, from the Git folder around it.
    common = os.path.dirname(os.path.dirname(folder))
    if not (os.path.isfile(f"{common}/HEAD") and _starts(f"{folder}/commondir") == b"../..\n"):
        yield f"{folder}/commondir"


def settings_in(config: bytes) -> list[Setting] | None:
    """None if Git cannot read it."""
    try:
        listed = Git(Path("/")).raw("config", "--file", "-", "--no-includes", "--list", "-z", stdin=config)
    except GitError:
        return None
    pairs = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in pairs]


def is_plain(key: str) -> bool:
    return re.fullmatch(PLAIN_SETTING, key) is not None


def with_only(config: bytes, keys: list[str], settings: list[Setting]) -> bytes:
    """The config in which these keys have just the values that `settings` gives them.

    Git edits a copy, since the original may be swapped for a link at any moment.
    """
    with Scratch() as folder:
        (folder / "config").write_bytes(config)
        for key in keys:
            Git(folder)("config", "--file", "config", "--unset-all", "--", key)
        for key, value in settings:
            if key in keys:
                Git(folder)("config", "--file", "config", "--add", "--", key, value)
        return (folder / "config").read_bytes()


def _starts(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(16)
