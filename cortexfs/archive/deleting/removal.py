"""Deleting trees, with all that only they need.

The owner's event loop does only the renames that take trees away, right after it has seen that they are idle
and unchanged. All reading and removing happens in threads, so agents go on meanwhile.
"""

import asyncio
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

from cortexfs.archive import copying, heirs, snapshots
from cortexfs.archive.deleting.tombstone import DELETED_HERE, bury
from cortexfs.errors import ConflictError
from cortexfs.home.files import make_folder
from cortexfs.home.lock import identity, short_lock
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.pending import PendingLedger
from cortexfs.reports.index import Index
from cortexfs.reports.lookup import family, locate, plain, qualified
from cortexfs.reports.summaries import (
    Summary,
    add_to_index,
    all_summaries,
    folder_for,
    journal_size,
    read_summary,
    read_whole_lines,
    summaries,
)
from cortexfs.reports.tombstones import DELETED
from cortexfs.reports.words import Words
from cortexfs.sessions.state import Sessions

SWEEP_DUE = "sweep-due"
"""A file in `data/meta/`, there while the store may hold snapshots of deleted trees."""
TREES_AT_ONCE = 50
OBJECTS_AT_ONCE = 500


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
    kept_in: list[str] = []
    """The forks and merged branches that still hold some of what was deleted."""


@dataclass(frozen=True)
class _Buried:
    """A tree whose tombstone is written, and whose forks no longer need it."""

    summary: Summary
    tombstone: Summary
    folders: list[Path]
    """Those that are its alone."""
    relatives: list[Summary]
    """The other branches of its root."""
    row: Removed


async def delete_session(home: Home, id: str, busy: Collection[str] = ()) -> Removal:
    """The caller owns the Home, and `busy` names the trees that it has open at any moment."""
    key = await asyncio.to_thread(locate, home, id)
    if plain(id) != plain(key):
        raise ConflictError(f"{id} is part of the session {key}, which can only be deleted whole.")
    summary = await asyncio.to_thread(read_summary, home, key)
    idle = key not in busy and (summary.damage or identity(home) not in summary.unfinished)
    if idle and (removal := await _remove(home, [summary], busy)).sessions:
        return removal
    raise ConflictError(f"{key} has work that is running or waiting. Cancel it first.")


def choose(home: Home, older_than: timedelta | None, max_bytes: int | None) -> list[Summary]:
    """The oldest sessions and operations, until both limits hold. Never unfinished or damaged ones."""
    found = [summary for summary in all_summaries(home) if not summary.key.startswith(DELETED)]
    sizes = {each.key: _size(home, each) for each in found} if max_bytes is not None else {}
    excess = sum(sizes.values()) - (max_bytes or 0)
    limit = (datetime.now(UTC) - older_than).timestamp() if older_than is not None else 0
    chosen = []
    for summary in sorted(found, key=lambda each: _changed_at(home, each)):
        if (_changed_at(home, summary) < limit or excess > 0) and not (summary.unfinished or summary.damage):
            chosen.append(summary)
            excess -= sizes.get(summary.key, 0)
    return chosen


def _changed_at(home: Home, summary: Summary) -> float:
    """A recording in which nothing happened has only its folder to tell."""
    return summary.recency or folder_for(home, summary.key).stat().st_mtime


def preview(home: Home, doomed: list[Summary]) -> Removal:
    rows = [_row(home, each) for each in doomed]
    return Removal(False, rows, sum(row.bytes for row in rows))


async def prune(home: Home, doomed: list[Summary], busy: Collection[str] = ()) -> Removal:
    """It also sweeps up the snapshots that a crash kept from being named in any journal."""
    if doomed:
        make_folder(home.meta)
        (home.meta / SWEEP_DUE).touch()
    return await _remove(home, doomed, busy)


async def _remove(home: Home, doomed: list[Summary], busy: Collection[str]) -> Removal:
    """A tree that is opened or changed before its turn comes is left alone."""
    trash, rows, holders = home.meta / "trash", [], set[str]()
    with ExitStack() as held:
        await asyncio.to_thread(held.enter_context, short_lock(home, "delete"))
        await asyncio.to_thread(copying.remove, trash)
        forks = await asyncio.to_thread(_Forks, home, doomed)
        for start in range(0, len(doomed), TREES_AT_ONCE):
            batch = [each for each in doomed[start : start + TREES_AT_ONCE] if each.key not in busy]
            buried, keeping = await asyncio.to_thread(_prepare, home, batch, forks)
            rows += _take_away(home, buried, busy, trash)
            holders |= keeping
        await asyncio.to_thread(_wipe, home, {row.id for row in rows}, trash)
        swept = await _sweep(home, busy)
    kept_in = sorted(holders - {row.id for row in rows})
    return Removal(True, rows, sum(row.bytes for row in rows) + swept, kept_in)


class _Forks:
    """The trees that hold a fork, including those that begin while a deletion is under way."""

    def __init__(self, home: Home, doomed: list[Summary]) -> None:
        self._home, self._began = home, time.time()
        forkable = any(each.damage or {row.kind for row in each.threads} - {"default"} for each in doomed)
        self._keys = {each.key for each in all_summaries(home) if each.forked} if forkable else set()

    def folders(self) -> list[Path]:
        recent = takewhile(lambda each: each.recency >= self._began, summaries(self._home))
        self._keys.update(each.key for each in recent if each.forked)
        return [self._home.sessions / key for key in self._keys]


def _prepare(home: Home, doomed: list[Summary], forks: _Forks) -> tuple[list[_Buried], set[str]]:
    """Also returns the keys of the trees that hold some of their content."""
    buried = []
    folders = [folder_for(home, each.key) for each in doomed]
    holders = {heir.name for heir in heirs.bequeath(folders, {each: each for each in forks.folders()})}
    if snapshots.has_any(home, folders):
        (home.meta / SWEEP_DUE).touch()
    for summary in doomed:
        tree = read_whole_lines(home, summary.key)[0]
        tombstone = read_summary(home, bury(home, tree, summary.project))
        inboxes = [home.inbox / qualified(id, tree.key) for id in tree.state(Sessions).sessions]
        relatives = [read_summary(home, key) for key in family(home, tree.root) if key != tree.key]
        buried.append(_Buried(summary, tombstone, [*inboxes, tree.folder], relatives, _row(home, summary)))
        holders.update(each.key for each in relatives)
    return buried, holders


def _take_away(home: Home, buried: list[_Buried], busy: Collection[str], trash: Path) -> list[Removed]:
    """The ledger lists the trees meanwhile, so that those which a crash leaves get their rows again."""
    gone, pending = [], PendingLedger(home)
    for each in buried:
        if each.summary.key not in busy and journal_size(home, each.summary.key) == each.summary.size:
            gone.append(each)
        else:
            (folder_for(home, each.tombstone.key) / DELETED_HERE).unlink()
    keys = [each.summary.key for each in gone]
    if buried:
        add_to_index(home, *(each.tombstone for each in buried))
    if gone:
        if (listed := pending.listed()) is not None:
            pending.arm({*listed, *keys})
        add_to_index(home, *(Summary(key, 0) for key in keys))
        make_folder(trash)
        for folder in (folder for each in gone for folder in _belongings(home, each) if folder.exists()):
            shutil.move(folder, trash / f"{folder.parent.name}-{folder.name}")
        pending.settle(keys)
    return [each.row for each in gone]


def _wipe(home: Home, keys: set[str], trash: Path) -> None:
    copying.remove(trash)
    if keys:
        Index(home).erase(keys)
        Words(home).erase(keys)


async def _sweep(home: Home, busy: Collection[str]) -> int:
    """Only while nothing has run since the journals were read: a new snapshot may reuse any object."""
    index, due, freed = Index(home), home.meta / SWEEP_DUE, 0
    if busy or not due.exists():
        return 0
    version, objects = index.version(), await asyncio.to_thread(snapshots.unneeded, home)
    for start in range(0, len(objects), OBJECTS_AT_ONCE):
        if busy or index.version() != version:
            return freed
        freed += snapshots.drop(home, objects[start : start + OBJECTS_AT_ONCE])
        await asyncio.sleep(0)
    due.unlink()
    return freed


def _row(home: Home, summary: Summary) -> Removed:
    return Removed(summary.key, summary.title, summary.updated_at, _size(home, summary))


def _size(home: Home, summary: Summary) -> int:
    threads = (home.thread_folders / thread.id for thread in summary.threads)
    folder = folder_for(home, summary.key)
    repeated = heirs.shared_with_others(folder) if summary.forked else 0
    return sum(map(copying.folder_size, (folder, *threads))) - repeated


def _belongings(home: Home, buried: _Buried) -> Iterator[Path]:
    """A thread's folder stays while another branch has the thread."""
    shared = {
        thread.id for each in buried.relatives if journal_size(home, each.key) for thread in each.threads
    }
    yield from (home.thread_folders / each.id for each in buried.summary.threads if each.id not in shared)
    yield from buried.folders
