"""The Home's private Git object store, and the entries of the trees in it."""

import hashlib
import os
from typing import NamedTuple

from cortexfs.home.files import make_folder
from cortexfs.home.git import Git, nul_joined
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home

PROGRAM_MODE = "100755"
LINK_MODE = "120000"
WITHHELD_MODE = "160000"
"""Git's mode for a submodule: the one kind of entry that needs no object."""
# Bytes go in and come out unchanged, whatever the workspace's own attributes ask for.
VERBATIM = "* -text -eol -filter -ident -working-tree-encoding\n"


class Entry(NamedTuple):
    mode: str
    blob: str
    """For a file whose content is withheld, its fingerprint."""


Files = dict[str, Entry]


def fingerprint(status: os.stat_result) -> str:
    """The same after a rename, and another after a write."""
    return hashlib.sha1(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()


def withheld(status: os.stat_result) -> Entry:
    return Entry(WITHHELD_MODE, fingerprint(status))


def is_withheld(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == WITHHELD_MODE


def files_of(git: Git, tree: str) -> Files:
    files = {}
    for row in git.names("ls-tree", "-r", "-z", "--full-tree", tree):
        details, _, name = row.partition("\t")
        mode, _, blob = details.split()
        files[name] = Entry(mode, blob)
    return files


def add_entries(git: Git, files: Files) -> None:
    if files:
        rows = nul_joined(f"{entry.mode} {entry.blob}\t{name}" for name, entry in files.items())
        git("update-index", "-z", "--index-info", stdin=rows)


def open_store(home: Home) -> Git:
    return Git(home.snapshots, {"GIT_DIR": str(home.snapshots)})


def create_store(home: Home) -> None:
    store = home.snapshots
    attributes = store / "info" / "attributes"
    # A copy of the Home may have lost the empty `refs` folder, without which Git sees no repository.
    if attributes.exists() and (store / "refs").exists():
        return
    make_folder(store / "info")
    with short_lock(home, "snapshots"):
        for name in ("config.lock", "HEAD.lock"):  # Only an earlier, killed attempt can have left them.
            (store / name).unlink(missing_ok=True)
        Git(store)("init", "-q", "--bare", "--object-format=sha1")
        # One sync per snapshot, where the default is one per file.
        open_store(home)("config", "core.fsyncMethod", "batch")
        attributes.write_text(VERBATIM)
