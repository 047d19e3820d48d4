"""The lease and the drive: one holder at a time takes a session's turns, until the session has settled."""

import asyncio
from collections.abc import Callable

import msgspec

from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.record.live import LiveTree
from cortexfs.sessions import inbox
from cortexfs.sessions.assignment import Assignment
from cortexfs.sessions.events import MailKind
from cortexfs.sessions.state import Inboxes
from cortexfs.sessions.turns import Turns
from cortexfs.tools.processes import Processes


class _Lease(msgspec.Struct):
    assignment: Assignment
    changed: asyncio.Event = msgspec.field(default_factory=asyncio.Event)


class Driver:
    def __init__(self, turns: Turns, processes: Processes) -> None:
        self._turns = turns
        self._processes = processes
        self._leases: dict[str, _Lease] = {}

    def check(self, agent: Agent, profile: Profile, *, capped: bool) -> None:
        self._turns.check(agent, profile, capped=capped)

    def assignment(self, session: str) -> Assignment | None:
        """What the session is being driven with, if it is."""
        lease = self._leases.get(session)
        return lease.assignment if lease else None

    def request(self, session: str) -> bool:
        """Have the session look at its inbox and children, between turns. False if nobody drives it."""
        if lease := self._leases.get(session):
            lease.changed.set()
        return lease is not None

    def mail(self, tree: LiveTree, session: str, kind: MailKind, text: str, key: str | None = None) -> bool:
        """Deliver an item. True if a drive that is under way will see it."""
        if events := inbox.deliver(tree, session, kind, text, key):
            tree.commit(*events)
        return self.request(session)

    async def drive(self, assignment: Assignment, has_children: Callable[[], bool]) -> str:
        """Take turns until no mail is runnable and no child is at work. Returns the last reply.

        The lease ends with no pause after the last look at the inbox, so mail is either seen here or finds
        the session idle.
        """
        session, tree = assignment.session, assignment.run.tree
        lease = _Lease(assignment)
        if self._leases.setdefault(session, lease) is not lease:
            raise RuntimeError(f"{session} is already being driven")
        tree.writers += 1
        try:
            return await self._settle(lease, has_children)
        finally:
            tree.writers -= 1
            del self._leases[session]

    async def end_processes(self, session: str) -> None:
        await self._processes.end(session)

    async def _settle(self, lease: _Lease, has_children: Callable[[], bool]) -> str:
        assignment = lease.assignment
        session, tree, preferred = assignment.session, assignment.run.tree, assignment.profile
        inboxes = tree.state(Inboxes)
        while True:
            if taken := inbox.take(assignment.log, starting=True):
                tree.commit(*taken)
            reply = await self._turns.take(assignment, preferred)
            while not inboxes.runnable(session) or assignment.is_over():
                if assignment.is_over() or not has_children():
                    return reply
                lease.changed.clear()
                async with assignment.seat.vacated():
                    await lease.changed.wait()
