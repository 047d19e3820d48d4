"""What stays of a deleted tree: its spend, and the hashes by which a merge knows not to bring it back."""

from datetime import UTC, datetime

from msgspec.structs import replace

from cortexfs.archive.chains import NAME_LENGTH, chain_of
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.paths import Home
from cortexfs.record import lines
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Event
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.spend import Buckets
from cortexfs.reports.summaries import (
    folder_for,
)
from cortexfs.reports.tombstones import TreeDeleted, tombstone_key
from cortexfs.sessions.events import SessionCreated

DELETED_HERE = "deleted-here"
"""A file in a tombstone's folder. Only a move takes it along: one Home's deletion never binds another."""


def bury(home: Home, tree: Tree, project: str | None) -> str:
    """Write the tombstone, and return its key."""
    key = tombstone_key(tree.root, tree.head.decode()[:NAME_LENGTH])
    kinds: tuple[type[Event], ...] = Buckets.EVENTS
    kept = [(stamp.at, _without_content(event)) for event, stamp in tree.scan(*kinds)]
    kept.append((datetime.now(UTC), TreeDeleted(tuple(chain_of(tree)), project)))
    head, journal = lines.GENESIS, []
    for at, event in kept:
        journal.append(lines.seal(head, lines.encode_body(at, [event])))
        head = lines.hash_of(journal[-1])
    folder = folder_for(home, key)
    make_folder(folder)
    replace_file(folder / JOURNAL, b"".join(journal))
    (folder / DELETED_HERE).touch()
    sync_folder(folder)
    return key


def _without_content(event: Event) -> Event:
    match event:
        case AttemptStarted():
            return replace(event, url=None, request=None)
        case AttemptFinished():
            return AttemptFinished(event.id, event.status, event.cost, event.tokens)
        case SessionCreated():
            return SessionCreated(event.id, event.agent, "", parent=event.parent)
    return event
