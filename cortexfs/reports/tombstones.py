"""What stays of a deleted tree: a short journal that holds its spend, and the hashes of its lines."""

from pathlib import Path

from cortexfs.home.paths import Home
from cortexfs.record.events import Event, Stamp

DELETED = "del_"
"""A tombstone's key is that of its root with this in place of `ses_`, a dot and the hash of its last line."""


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


def tombstones_folder(home: Home) -> Path:
    return home.data / "deleted"


def tombstone_keys(home: Home) -> list[str]:
    return [path.name for path in tombstones_folder(home).glob(f"{DELETED}*")]
