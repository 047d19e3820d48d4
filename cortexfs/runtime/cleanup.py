"""Clearing away the folders of threads that ended long ago."""

import logging
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from cortexfs.errors import DamageError, NotFoundError
from cortexfs.home.paths import Home
from cortexfs.record.store import Store
from cortexfs.reports.summaries import ThreadSummary, summaries
from cortexfs.threads.recovery import KEPT_FOR, KEPT_WITHOUT_FOLDER_FOR, clean

TREES_PER_START = 100
"""A start after a long pause stays quick; the next starts do the rest."""
EVERY = timedelta(hours=1)


def clean_threads(home: Home, store: Store, *, resident: bool = False, now: datetime | None = None) -> None:
    """A server always looks, and other commands once an hour."""
    now, looked = now or datetime.now(UTC), home.meta / "cleaned"
    last = looked.stat().st_mtime if looked.exists() else 0
    if not resident and abs(now.timestamp() - last) < EVERY.total_seconds():
        return
    # What was due at the last complete look is done.
    since = min(last, now.timestamp()) - KEPT_FOR.total_seconds()
    recent = takewhile(lambda row: row.recency >= since, summaries(home))
    due = [row.key for row in recent if not row.damage and any(_due(each, now) for each in row.threads)]
    for key in due[-TREES_PER_START:]:
        try:
            with store.holding(key) as tree:
                clean(home, tree, now)
        except (DamageError, NotFoundError, OSError) as error:
            logging.getLogger(__name__).warning("The threads of %s were not cleaned up: %s", key, error)
    if len(due) <= TREES_PER_START and home.meta.is_dir():
        looked.touch()


def _due(thread: ThreadSummary, now: datetime) -> bool:
    kept_for = KEPT_WITHOUT_FOLDER_FOR if thread.kind == "auto" else KEPT_FOR
    return not thread.cleaned and thread.active is None and now - thread.updated_at > kept_for
