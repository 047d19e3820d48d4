"""What the next owner of a Home does with the threads that it finds."""

import shutil
from datetime import datetime, timedelta
from typing import Literal

from cortexfs.home.paths import Home
from cortexfs.record.events import Event
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import Outcome
from cortexfs.threads.events import Ending, ThreadCleaned, ThreadEnded, ThreadParked
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.waking import can_work

KEPT_FOR = timedelta(days=7)
KEPT_WITHOUT_FOLDER_FOR = timedelta(hours=24)


def interrupt(tree: Tree, run: str, outcome: Outcome) -> list[Event]:
    """The events for the threads that were at work, or whose children were, when the run's owner died."""
    open_ = (
        thread for thread in tree.state(Threads) if thread.run == run and not (thread.ending or thread.parked)
    )
    return [cut_off(thread, outcome) for thread in open_ if can_work(tree, thread)]


def cut_off(thread: Thread, outcome: Outcome, snapshot: str | None = None) -> Event:
    """The event for a thread whose run stops before the thread has come to an ending."""
    if outcome.status == "waiting":
        return ThreadParked(thread.id, outcome.stop_reason, snapshot)
    status: Literal["cancelled", "failed"] = "cancelled" if outcome.status == "cancelled" else "failed"
    ending = Ending(status, outcome.stop_reason, outcome.error or "", thread.approved, outcome.exit_code)
    return ThreadEnded(thread.id, ending, snapshot)


def clean(home: Home, tree: LiveTree, now: datetime) -> list[str]:
    """Remove the folders and list entries of threads that ended long ago. Their record stays."""
    threads = tree.state(Threads)
    cleaned = []
    for thread in threads:
        kept_for = KEPT_FOR if thread.artifact_path else KEPT_WITHOUT_FOLDER_FOR
        ended = all(each.ending for each in threads.lineage(thread.id))
        if ended and not thread.cleaned and now - thread.updated_at > kept_for:
            if (folder := home.thread_folders / thread.id).is_dir():
                shutil.rmtree(folder)
            tree.commit(ThreadCleaned(thread.id))
            cleaned.append(thread.id)
    return cleaned
