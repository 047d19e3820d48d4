"""How work stands for a reader. A journal says `running` until it is closed, so the owner counts too."""

import msgspec

from cortexfs.home.lock import identity, is_locked
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import INTERRUPTED
from cortexfs.sessions.recovery import WAITING_FOR_LIMIT, WAITING_FOR_PERSON
from cortexfs.sessions.state import RunRecord, Sessions, Waits
from cortexfs.threads.state import Thread, Threads


class Standing(Model, frozen=True):
    status: str
    stop_reason: str | None = None
    owner: str | None = None
    """Who has yet to finish it."""
    waiting_for: str | None = None


class Presence(msgspec.Struct, frozen=True):
    identity: str
    owned: bool
    """Whether some process holds the Home now."""

    @classmethod
    def of(cls, home: Home) -> "Presence":
        return cls(identity(home), is_locked(home))

    def attends(self, owner: str) -> bool:
        return self.owned and owner == self.identity

    def judge(self, recorded: Standing) -> Standing:
        """A wait outlives the process that began it, but only in its own Home."""
        if recorded.owner is None or self.attends(recorded.owner):
            return recorded
        if recorded.status == "waiting" and recorded.owner == self.identity:
            return recorded
        return Standing(INTERRUPTED.status, INTERRUPTED.stop_reason)


def run_standing(tree: Tree, run: RunRecord) -> Standing:
    owner = run.started.owner
    if run.outcome is None:
        return _active(tree, owner, run.started.id, run.started.session)
    if run.outcome.status == "waiting":
        thread = tree.state(Threads).by_id.get(run.started.thread or "")
        if thread and thread.ending and thread.run == run.started.id:
            return thread_standing(tree, thread)  # It was cancelled while it waited.
        return Standing("waiting", run.outcome.stop_reason, owner, run.outcome.stop_reason)
    return Standing(run.outcome.status, run.outcome.stop_reason)


def thread_standing(tree: Tree, thread: Thread) -> Standing:
    if thread.ending:
        return Standing(thread.ending.status, thread.ending.reason)
    owner = tree.state(Sessions).runs[thread.run].started.owner
    if thread.parked:
        return Standing("waiting", None, owner, thread.parked)
    if thread.status == "waiting" and (wait := thread.round.wait):
        return Standing("waiting", None, owner, WAITING_FOR_PERSON if wait.question else "children")
    return _active(tree, owner, thread.run, thread.session)


def _active(tree: Tree, owner: str, run: str, session: str) -> Standing:
    waits, sessions = tree.state(Waits), tree.state(Sessions)
    for cause, waiting in (
        (WAITING_FOR_PERSON, waits.unanswered()),
        (WAITING_FOR_LIMIT, waits.limits.values()),
    ):
        if any(wait.run == run and sessions.descends(wait.session, session) for wait in waiting):
            return Standing("waiting", None, owner, cause)
    return Standing("running", None, owner)
