"""What stays of a deleted tree: a short journal that holds its spend, and the hashes of its lines."""

from pathlib import Path

from cortexfs.home.paths import Home
from cortexfs.record.events import Event, Stamp

DELETED = "del_"
"""Begins a tombstone's key, which goes on with its root's id and the hash of its last line."""


class TreeDeleted(Event, frozen=True, tag="tree.deleted"):
    lines: tuple[str, ...]
    project: str | None = None


class Tombstone:
    EVENTS = (TreeDeleted,)

    def __init__(self) -> None:
        self.lines: tuple[str, ...] = ()
        self.project: str | None = None

    def apply(self, event: TreeDeleted, stamp: Stamp) -> None:
        self.lines, self.project = event.lines, event.project


def tombstone_key(root: str, head: str) -> str:
    return f"{DELETED}{root.removeprefix('ses_')}.{head}"


def root_of_key(key: str) -> str:
    """The root session or operation of a tree, a branch or a tombstone."""
    name = key.partition(".")[0]
    if not name.startswith(DELETED):
        return name
    return name[len(DELETED) :] if name.startswith(f"{DELETED}op_") else f"ses_{name[len(DELETED) :]}"


def tombstones_folder(home: Home) -> Path:
    return home.data / "deleted"


def tombstone_keys(home: Home) -> list[str]:
    return [path.name for path in tombstones_folder(home).glob(f"{DELETED}*")]
