"""Decides when the readable files beside each journal, and the index, are brought in step with it."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cortexfs.delegation.events import HandedOff
from cortexfs.delegation.state import Delegations
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Ledger
from cortexfs.record.events import Transaction
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.index import Index
from cortexfs.reports.sessions import SESSION_FOLDS
from cortexfs.reports.spend import Buckets
from cortexfs.reports.standing import Presence
from cortexfs.reports.summaries import (
    add_to_index,
    indexed,
    read_whole_lines,
    summarize,
    verified_summaries,
    write_index,
)
from cortexfs.reports.tombstones import DELETED
from cortexfs.reports.transcript import Transcript
from cortexfs.reports.view_files import ViewFiles, reflected
from cortexfs.reports.words import Words

PAUSE = 1.0
"""The least time in seconds between two updates of a busy tree's views."""
PAUSE_PER_SECOND_SPENT = 100
"""The pause grows with the work, so that views take a fixed share of the time however large the tree."""
LATE = 60
"""A row appended this many seconds after its tree was last active is out of order."""
MISPLACED_ROWS = 100
LONG_QUEUE = 100
"""In a longer queue, a child gets its views only when it starts or ends."""

_log = logging.getLogger(__name__)


class Projector:
    """The store's observer. A view that cannot be written stops no work: the journal has everything."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._presence = Presence(identity(home), owned=True)
        self._busy: dict[str, _BusyViews] = {}

    def changed(self, tree: LiveTree) -> None:
        if (busy := self._busy.get(tree.key)) is None:
            tree.defer(Activity, Buckets, Ledger, Transcript)
            tree.load(*SESSION_FOLDS)
            busy = self._busy[tree.key] = _BusyViews(tree, ViewFiles(self._home, tree, self._presence))
        busy.schedule()

    def rest(self, tree: Tree) -> bool:
        tree.load(*SESSION_FOLDS)
        summary = summarize(tree)
        with _or_later(tree):
            if busy := self._busy.pop(tree.key, None):
                busy.finish()
            else:
                ViewFiles(self._home, tree, self._presence).write_changes(reflected(tree))
            Words(self._home).note(tree)
            add_to_index(self._home, summary)
            return self._presence.identity not in summary.unfinished
        return False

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


class _BusyViews:
    """The views of a tree that is being written to."""

    def __init__(self, tree: LiveTree, files: ViewFiles) -> None:
        self._tree, self._files = tree, files
        self._unfollow = tree.follow(self._hear)
        self._ahead: dict[str, int] = {}
        """The sessions whose views were written since the last update, and at which offset."""
        self._pause = PAUSE
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self) -> None:
        if self._timer is None:
            try:
                loop = asyncio.get_running_loop()
            except RuntimeError:
                return  # Without a loop, the views wait until the tree rests.
            self._timer = loop.call_later(self._pause, self._update)

    def finish(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._unfollow()
        self._files.write_changes(reflected(self._tree), self._ahead)

    def _hear(self, lines: Sequence[Transaction]) -> None:
        if self._timer:
            for id in [event.id for events, _ in lines for event in events if type(event) is HandedOff]:
                self._write_ended(id)

    def _write_ended(self, delegation: str) -> None:
        """Most steps have a session of their own, whose view is final once the step is."""
        records = self._tree.state(Delegations)
        session = records.all[delegation].created.session
        if len(records.served[session]) == 1:
            with _or_later(self._tree):
                self._files.write_session(session)
                self._ahead[session] = self._tree.size

    def _update(self) -> None:
        tree = self._tree
        tree.catch_up()
        self._timer = None
        began, ahead, self._ahead = time.monotonic(), self._ahead, {}
        queued = [each for each in tree.state(Delegations).active.values() if not each.started_at]
        if len(queued) > LONG_QUEUE:
            ahead |= {each.created.session: tree.size for each in queued}
        with _or_later(tree):
            self._files.write_changes(reflected(tree), ahead)
        self._pause = max(PAUSE, PAUSE_PER_SECOND_SPENT * (time.monotonic() - began))


@contextmanager
def _or_later(tree: Tree) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _log.warning("The views of %s could not be written, and will be later: %s", tree.key, error)


def rebuild_views(home: Home, key: str) -> None:
    """From the journal alone, as far as it verifies."""
    if key.startswith("ses_"):
        tree, _ = read_whole_lines(home, key, *SESSION_FOLDS, Transcript)
        ViewFiles(home, tree, Presence(identity(home), owned=False)).write_changes(0)
        Words(home).note(tree)
