"""Work that a server sets going by itself: after a restart, or when mail reaches an idle session."""

import asyncio

import msgspec

from cortexfs.delegation.events import OutputContract
from cortexfs.delegation.request import Launch
from cortexfs.delegation.state import Delegations
from cortexfs.errors import CortexError
from cortexfs.home.lock import identity
from cortexfs.record.live import LiveTree
from cortexfs.reports.lookup import not_found, plain, qualified
from cortexfs.runtime.delegating import Delegating
from cortexfs.runtime.runs import RunHandle
from cortexfs.sessions.events import RunOptions
from cortexfs.sessions.imported import require_local
from cortexfs.sessions.recovery import WAITING_FOR_LIMIT
from cortexfs.sessions.state import Inboxes, Sessions, Waits
from cortexfs.threads.events import Metadata
from cortexfs.threads.state import Thread, Threads


class Waking(Delegating):
    def post(self, session: str, text: str, key: str | None = None) -> None:
        """Put a `steer` item into the session's inbox, durably. A server then sees that it is handled."""
        if not text.strip():
            raise CortexError("The message is empty.")
        with self.holding(session) as tree:
            id = plain(session)
            if id not in tree.state(Sessions).sessions:
                raise not_found(session, "ses")
            if record := tree.state(Delegations).latest.get(id):
                require_local(tree, record.run)
            if not self.launcher.driver.mail(tree, id, "steer", text, key) and self.resident:
                self.spawn(self._wake(tree.key, id))
            tree.sync_now()

    async def take_up(self, key: str) -> None:
        """After a restart, go on with what waited only for time, or has what it waited for."""
        with self.store.holding(key) as tree:
            thread, runs = _last_thread(tree), tree.state(Sessions).runs
            if thread is None or thread.task or runs[thread.run].started.owner != identity(self.home):
                return
            if (outcome := runs[thread.run].outcome) is None:
                return
            waits = tree.state(Waits)
            if thread.status == "waiting":
                due = outcome.stop_reason == WAITING_FOR_LIMIT or (waits.answers and not waits.unanswered())
                due = due or await self.engine.deliver(tree, thread.id)
            else:
                notified = _is_chat(thread) and tree.state(Inboxes).runnable(tree.root)
                due = outcome.stop_reason == "interrupted" and notified
            await self._resume_if(bool(due), tree, thread.id)

    async def _resume_if(self, due: bool, tree: LiveTree, thread: str) -> RunHandle | None:
        if due and self.resident and not self.runs.on_root(tree):
            return await self.resume(qualified(thread, tree.key))
        return None

    async def _wake(self, key: str, session: str) -> None:
        """Mail found the session undriven. Once whatever is finishing has, see that it is handled."""
        with self.store.holding(key) as tree:
            record = tree.state(Delegations).latest.get(session)
            if record and (execution := self.launcher.alive.get(record.id)):
                await asyncio.wait([execution.task])
            in_thread = record is None or record.terms(tree).role == "primary"
            while in_thread and (busy := self.runs.on_root(tree)):
                if (await busy.wait()).status == "cancelled":
                    return
            if tree.state(Inboxes).runnable(session) and not self.launcher.driver.assignment(session):
                await (self._wake_child(tree, session) if record else self._wake_root(tree, session))

    async def _wake_child(self, tree: LiveTree, session: str) -> None:
        record = tree.state(Delegations).latest[session]
        if record.active or self.runs.is_claimed(tree, session):
            return
        thread = _last_thread(tree)
        # A step's session belongs to its thread, whose next step there takes the mail.
        if record.terms(tree).role == "primary" and thread and not thread.is_done:
            return
        handle = self.runs.prepare(tree, _unattended(tree, record.run), None)
        # It is not the task of a node or a plugin, which have had their result.
        terms = msgspec.structs.replace(
            record.terms(tree), output=OutputContract(), notify=False, dag_node=None, plugin=None
        )
        profile = handle.run.profile(record.created.profile)
        launch = Launch(record.agent(tree), profile, "", record.created.description, terms, session)
        parent = tree.state(Sessions).sessions[record.created.parent]
        await self.start_delegation(handle, parent.id, launch, parent.workspace)

    async def _wake_root(self, tree: LiveTree, session: str) -> None:
        thread = _last_thread(tree)
        if thread and not (_is_chat(thread) and session == tree.root):
            await self._resume_if(
                thread.status == "waiting" and await self.engine.deliver(tree, thread.id), tree, thread.id
            )
        elif thread and thread.status == "failed" and not thread.undone:
            # A new thread would leave this one unfinished for good.
            await self.resume(qualified(thread.id, tree.key), options=_unattended(tree, thread.run))
        elif thread and thread.ending:
            metadata = Metadata(thread.created.metadata.channel)
            await self.attend_to_mail(tree, metadata, _unattended(tree, thread.run))


def _last_thread(tree: LiveTree) -> Thread | None:
    return next(
        (thread for thread in reversed(list(tree.state(Threads))) if thread.session == tree.root), None
    )


def _is_chat(thread: Thread) -> bool:
    return thread.created.kind == "default"


def _unattended(tree: LiveTree, run: str) -> RunOptions:
    return msgspec.structs.replace(tree.state(Sessions).runs[run].started.options, attendance="later")
