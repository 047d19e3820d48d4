"""Deleting trees. A tombstone keeps their spend, and keeps a later merge from bringing them back."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from cortexfs.archive import copying, snapshots
from cortexfs.archive.branches import NAME_LENGTH, Chain
from cortexfs.errors import ConflictError
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.lock import identity
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record import bodies, lines
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Event
from cortexfs.record.inherited import INHERITED
from cortexfs.record.pending import PendingLedger
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.index import Index
from cortexfs.reports.lookup import family, locate, plain, qualified
from cortexfs.reports.spend import Buckets
from cortexfs.reports.summaries import (
    Summary,
    add_to_index,
    folder_for,
    read_summary,
    read_whole_lines,
    summaries,
)
from cortexfs.reports.tombstones import DELETED, TreeDeleted
from cortexfs.sessions.events import SessionCreated
from cortexfs.sessions.state import Sessions

DELETED_HERE = "deleted-here"
"""A file in a tombstone's folder. It stays behind in a merge: one Home's deletion never binds another."""


class Removed(Shape, frozen=True):
    id: str
    title: str
    updated_at: datetime | None
    bytes: int


class Removal(Shape, frozen=True):
    done: bool
    """False for a preview."""
    sessions: list[Removed]
    freed_bytes: int


def chain_of(tree: Tree) -> Chain:
    return [lines.hash_of(line).decode() for _, line in tree.raw_lines()]


def delete_session(home: Home, id: str, busy: Collection[str] = ()) -> Removal:
    """The caller owns the Home, and `busy` names the trees that it has open."""
    key = locate(home, id)
    if plain(id) != plain(key):
        raise ConflictError(f"{id} is part of the session {key}, which can only be deleted whole.")
    summary = read_summary(home, key)
    if key in busy or (identity(home) in summary.unfinished and not summary.damage):
        raise ConflictError(f"{key} has work that is running or waiting. Cancel it first.")
    return remove(home, [summary], busy)


def choose(home: Home, older_than: timedelta | None, max_bytes: int | None) -> list[Summary]:
    """The oldest sessions, until both limits hold. Unfinished or damaged ones are never chosen."""
    found = [summary for summary in summaries(home) if summary.is_session]
    sizes = {each.key: _size(home, each) for each in found} if max_bytes is not None else {}
    excess = sum(sizes.values()) - (max_bytes or 0)
    limit = (datetime.now(UTC) - older_than).timestamp() if older_than is not None else 0
    chosen = []
    for summary in reversed(found):
        if (summary.recency < limit or excess > 0) and not (summary.unfinished or summary.damage):
            chosen.append(summary)
            excess -= sizes.get(summary.key, 0)
    return chosen


def preview(home: Home, doomed: list[Summary]) -> Removal:
    rows = [Removed(each.key, each.title, each.updated_at, _size(home, each)) for each in doomed]
    return Removal(False, rows, sum(row.bytes for row in rows))


def remove(home: Home, doomed: list[Summary], busy: Collection[str] = ()) -> Removal:
    """Snapshots are swept only while nothing runs, since one in the making is in no journal yet."""
    report, keys = preview(home, doomed), {summary.key for summary in doomed}
    forks = [home.sessions / each.key for each in summaries(home) if each.forked and each.key not in keys]
    trash = home.meta / "trash"
    copying.remove(trash)
    make_folder(trash)
    for summary in doomed:
        tree = read_whole_lines(home, summary.key)[0]
        for fork in forks:
            _bequeath(tree, fork)
        add_to_index(home, read_summary(home, _bury(home, tree, summary.project)))
        for folder in _belongings(home, tree, summary):
            copying.remove(folder)
        tree.folder.rename(trash / tree.key)
        add_to_index(home, Summary(tree.key, 0))
    if doomed:
        Index(home).compact()  # Their earlier rows hold titles.
    PendingLedger(home).settle(keys)
    copying.remove(trash)
    swept = 0 if busy else snapshots.drop_unneeded(home)
    return Removal(True, report.sessions, report.freed_bytes + swept)


def _size(home: Home, summary: Summary) -> int:
    folders = [home.sessions / summary.key, *(home.thread_folders / thread.id for thread in summary.threads)]
    return sum(map(copying.folder_size, folders))


def _bequeath(tree: Tree, fork: Path) -> None:
    """Give a fork its own copy of a tree that it, or a tree it has inherited, was made from."""
    if not any(tree.root.encode() in journal.read_bytes() for journal in fork.rglob(JOURNAL)):
        return
    own = tree.folder / INHERITED
    copies = {path: fork / INHERITED / path.relative_to(own) for path in own.rglob("*") if path.is_file()}
    heir = fork / INHERITED / f"{tree.root}.{tree.head.decode()[:NAME_LENGTH]}"
    copies |= {
        tree.folder / name: heir / name for name in (bodies.FILE, JOURNAL) if (tree.folder / name).exists()
    }
    for source, target in copies.items():
        copying.copy_over(str(source), str(target))
    copying.flush(fork)


def _bury(home: Home, tree: Tree, project: str | None) -> str:
    key = f"{DELETED}{tree.root[4:]}.{tree.head.decode()[:NAME_LENGTH]}"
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


def _belongings(home: Home, tree: Tree, summary: Summary) -> Iterator[Path]:
    """A thread's folder stays while another branch has the thread."""
    siblings = (read_summary(home, key) for key in family(home, tree.root) if key != tree.key)
    shared = {thread.id for sibling in siblings for thread in sibling.threads}
    yield from (home.thread_folders / thread.id for thread in summary.threads if thread.id not in shared)
    yield from (home.inbox / qualified(id, tree.key) for id in tree.state(Sessions).sessions)
