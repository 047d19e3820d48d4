"""What a new owner does first: close what a dead one left open. It starts no work and repeats nothing."""

import logging
import shutil
from pathlib import Path

from cortexfs.delegation import endings
from cortexfs.errors import DamageError
from cortexfs.home.lock import identity
from cortexfs.record.accounting import Ledger
from cortexfs.record.events import Event
from cortexfs.record.live import LiveTree
from cortexfs.record.store import Store, folder_of
from cortexfs.record.tree import Tree
from cortexfs.reports.views import Projector
from cortexfs.sessions.events import RunFinished
from cortexfs.sessions.recovery import close_attempts, interruption, loose_ends
from cortexfs.sessions.state import RunRecord, Sessions
from cortexfs.threads.recovery import interrupt

_log = logging.getLogger(__name__)


def recover(store: Store, views: Projector) -> list[str]:
    """Examine the trees that the pending ledger lists, or else all. Returns those that were left mid-run."""
    listed = store.pending.listed()
    if listed == []:
        return []
    if listed is None:
        store.pending.invalidate()
    unfinished, unsettled = [], []
    for key in views.survey() if listed is None else listed:
        try:
            if tree := _examine(store, key):
                if tree.state(Sessions).unfinished():
                    unfinished.append(key)
                if not _settle(store, tree, views):
                    unsettled.append(key)
        except DamageError as error:
            _log.warning("%s", error)
    store.pending.arm(unsettled)
    return list(dict.fromkeys(unfinished + unsettled))


def close_runs(tree: LiveTree, runs: list[RunRecord]) -> None:
    """Record, in one line, that these runs and all they had under way were interrupted."""
    events: list[Event] = endings.recover(tree, {run.started.id for run in runs})
    for id in (run.started.id for run in runs):
        outcome = interruption(tree, id)
        events += [*loose_ends(tree, id, outcome), *interrupt(tree, id, outcome), RunFinished(id, outcome)]
    if events:
        tree.commit(*events)


def _examine(store: Store, key: str) -> Tree | None:
    folder = folder_of(store.home, key)
    if not folder.is_dir():
        return None
    if _is_blank(folder):
        shutil.rmtree(folder)  # Its owner died before the first line.
        return None
    return Tree.read(folder, Sessions, Ledger)


def _is_blank(folder: Path) -> bool:
    return not any(entry.stat().st_size for entry in folder.iterdir())


def _settle(store: Store, tree: Tree, views: Projector) -> bool:
    """Another owner's unfinished work is left exactly as it is, until the user resumes it here."""
    me, unfinished = identity(store.home), tree.state(Sessions).unfinished()
    own = [run for run in unfinished if run.started.owner == me]
    if not (own or (not unfinished and (tree.torn or tree.state(Ledger).open))):
        return views.rest(tree)
    if tree.torn:
        _log.warning("%s ended in a torn line, which is set aside next to it.", tree.journal)
    with store.holding(tree.key) as live:
        close_runs(live, own)
        if not unfinished and (attempts := close_attempts(live)):
            live.commit(*attempts)
    return store.is_settled(tree.key)
