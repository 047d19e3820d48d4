"""Keeps the readable files beside each journal, and the index, in step with it."""

import asyncio
import logging
import os
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from cortexfs.delegation.state import Delegations
from cortexfs.home.files import replace_file
from cortexfs.home.lock import identity
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.index import Index
from cortexfs.reports.lookup import qualified
from cortexfs.reports.sessions import SESSION_FOLDS, SessionViews
from cortexfs.reports.standing import Presence
from cortexfs.reports.summaries import (
    add_to_index,
    indexed,
    read_whole_lines,
    summarize,
    verified_summaries,
    write_index,
)
from cortexfs.reports.threads import thread_view
from cortexfs.reports.tombstones import DELETED
from cortexfs.reports.transcript import transcript
from cortexfs.reports.words import Words
from cortexfs.sessions.state import Inboxes, Sessions
from cortexfs.threads.state import Threads

PAUSE = 1.0
"""The least time in seconds between two updates of a busy tree's views."""
PAUSE_PER_SECOND_SPENT = 30
"""The pause grows with the work, so that views take a fixed share of the time however large the tree."""
LATE = 60
"""A row appended this many seconds after its tree was last active is out of order."""
MISPLACED_ROWS = 100
LONG_QUEUE = 100
"""In a longer queue, a child gets its views only when it starts or ends."""
TRANSCRIPT = "transcript.md"

_log = logging.getLogger(__name__)


class _Reflects(Model, frozen=True):
    journal_offset: int


class Projector:
    """The store's observer. A view that cannot be written stops no work: the journal has everything."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._presence = Presence(identity(home), owned=True)
        self._timers: dict[str, asyncio.TimerHandle | None] = {}
        self._pauses: dict[str, float] = {}

    def changed(self, tree: LiveTree) -> None:
        if tree.key not in self._timers:
            tree.load(*SESSION_FOLDS)
            try:
                loop = asyncio.get_running_loop()
            except RuntimeError:
                self._timers[tree.key] = None  # Without a loop, the views wait until the tree rests.
            else:
                self._timers[tree.key] = loop.call_later(
                    self._pauses.get(tree.key, PAUSE), self._update, tree
                )

    def rest(self, tree: Tree) -> bool:
        if timer := self._timers.pop(tree.key, None):
            timer.cancel()
        self._pauses.pop(tree.key, None)
        tree.load(*SESSION_FOLDS)
        summary = summarize(tree)
        try:
            write_views(self._home, tree, self._presence, reflected(tree))
            Words(self._home).note(tree)
            add_to_index(self._home, summary)
        except OSError as error:
            _log.warning("The views of %s could not be written, and will be later: %s", tree.key, error)
            return False
        return self._presence.identity not in summary.unfinished

    def survey(self) -> list[str]:
        """Check every tree against the index, and name those that recovery must open."""
        rows = {summary.key: summary.size for summary in indexed(self._home)}
        found = verified_summaries(self._home)
        behind = {summary.key for summary in found if rows.pop(summary.key, None) != summary.size}
        # A merge appends old trees at the log's newest end, where each list would have to read past them.
        misplaced = sum(
            each.indexed_at.timestamp() > each.recency + LATE for each in found if each.indexed_at
        )
        if behind or any(rows.values()) or misplaced > MISPLACED_ROWS or not Index(self._home).exists():
            write_index(self._home, found)
        return [
            each.key
            for each in found
            if not each.key.startswith(DELETED)
            if each.key in behind or each.damage or self._presence.identity in each.unfinished
        ]

    def _update(self, tree: LiveTree) -> None:
        del self._timers[tree.key]
        began = time.monotonic()
        queued = {
            each.created.session for each in tree.state(Delegations).active.values() if not each.started_at
        }
        try:
            later = queued if len(queued) > LONG_QUEUE else ()
            write_views(self._home, tree, self._presence, reflected(tree), later)
        except OSError as error:
            _log.warning("The views of %s could not be written, and will be later: %s", tree.key, error)
        self._pauses[tree.key] = max(PAUSE, PAUSE_PER_SECOND_SPENT * (time.monotonic() - began))


def reflected(tree: Tree) -> int:
    """How much of the journal the views reflect. The root's view says, for it is written last."""
    try:
        data = (tree.folder / f"{tree.root}.json").read_bytes()
        offset = msgspec.json.decode(data, type=_Reflects).journal_offset
    except (FileNotFoundError, msgspec.DecodeError):
        return 0
    return offset if offset <= tree.size else 0


def write_views(
    home: Home, tree: Tree, presence: Presence, since: int = 0, later: Collection[str] = ()
) -> None:
    """Write the views that the lines from offset `since` on have changed, but not those of `later`."""
    sessions, activity = tree.state(Sessions).sessions, tree.state(Activity)
    if since == tree.size or tree.root not in sessions:
        return
    changed: set[str] = set()
    for id in (id for id, stamp in activity.sessions.items() if stamp.offset >= since and id in sessions):
        # A session's view includes the spend of its descendants.
        ancestor: str | None = id
        while ancestor and ancestor not in changed:
            changed.add(ancestor)
            ancestor = sessions[ancestor].parent
    views = SessionViews(tree, presence)
    for id in changed.difference(later, [tree.root]):
        _write_json(tree.folder / f"{id}.json", views.session(id))
    for thread in tree.state(Threads):
        if not thread.ending or activity.threads.get(thread.id, 0) >= since:
            _write_json(tree.folder / f"{thread.id}.json", thread_view(tree, thread, presence))
    for id, offset in activity.inboxes.items():
        if offset >= since and id not in later:
            _write_inbox(home, tree, id)
    replace_file(tree.folder / TRANSCRIPT, transcript(tree), durable=False, mode=0o400)
    _write_json(tree.folder / f"{tree.root}.json", views.session(tree.root))


def _write_inbox(home: Home, tree: Tree, session: str) -> None:
    """Only the JSON files are the view. A `.md` file there is new mail."""
    pending = {f"{mail.id}.json": mail for mail in tree.state(Inboxes).pending(session)}
    place = f"{home.inbox}/{qualified(session, tree.key)}"
    if not (pending or os.path.isdir(place)):
        return
    (folder := Path(place)).mkdir(parents=True, exist_ok=True)
    shown = {path.name for path in folder.glob("*.json")}
    for name in shown - pending.keys():
        (folder / name).unlink()
    for name in pending.keys() - shown:
        _write_json(folder / name, pending[name])


def _write_json(path: Path, view: object) -> None:
    replace_file(path, to_json(view, indent=2) + b"\n", durable=False, mode=0o400)


def rebuild_views(home: Home, key: str) -> None:
    """From the journal alone, as far as it verifies."""
    if key.startswith("ses_"):
        tree, _ = read_whole_lines(home, key, *SESSION_FOLDS)
        write_views(home, tree, Presence(identity(home), owned=False))
        Words(home).note(tree)
