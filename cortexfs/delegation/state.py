"""The fold of a tree's delegations. Prompts and outputs stay in the journal, and are read when asked for."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

import msgspec

from cortexfs.config.definitions import Agent
from cortexfs.delegation.events import (
    DelegationCreated,
    DelegationEnded,
    DelegationRevived,
    DelegationStarted,
    HandedOff,
    RepairRequested,
    ResultAcknowledged,
    ResultSubmitted,
    Status,
    Terms,
    WorktreeSettled,
)
from cortexfs.errors import NotFoundError
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Stamp
from cortexfs.record.kept import recall
from cortexfs.record.messages import UserMessage
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import MailQueued

_Change = (
    DelegationStarted
    | DelegationRevived
    | ResultSubmitted
    | RepairRequested
    | DelegationEnded
    | WorktreeSettled
    | ResultAcknowledged
    | HandedOff
)


class Delegation(msgspec.Struct, gc=False):
    created: DelegationCreated
    stamp: Stamp
    run: str
    status: Status = "queued"
    started_at: datetime | None = None
    ended: Stamp | None = None
    error: str | None = None
    cost_usd: Decimal | None = None
    """None until it ends, and when a call's cost is unknown."""
    settled: bool = False
    """The parent has read the result, or is not to be told of it."""
    handed_off_at: datetime | None = None
    submitted: ResultSubmitted | None = None
    repairs: int = 0
    worktree: WorktreeSettled | None = None

    @property
    def id(self) -> str:
        return self.created.id

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")

    def terms(self, tree: Tree) -> Terms:
        return recall(tree, self.created.terms, Terms)

    def agent(self, tree: Tree) -> Agent:
        return recall(tree, self.created.agent, Agent)

    def prompt(self, tree: Tree) -> str:
        session, offset = self.created.session, self.stamp.offset
        for added in tree.events_at(offset, MessageAdded):
            if added.session == session and isinstance(added.message, UserMessage) and not added.mail:
                return added.message.text
        return next((mail.text for mail in tree.events_at(offset, MailQueued) if mail.session == session), "")

    def result(self, tree: Tree) -> DelegationEnded | None:
        return results(tree, [self]).get(self.id)


def results(tree: Tree, records: Iterable[Delegation]) -> dict[str, DelegationEnded]:
    """How those that have ended did, read in one pass."""
    ends = {record.id: record.ended.offset for record in records if record.ended}
    if (last := tree.state(Delegations).last_end) and ends.keys() == {last.id}:
        return {last.id: last}
    found = tree.events_in(sorted(set(ends.values())), DelegationEnded) if ends else ()
    return {end.id: end for end in found if end.id in ends}


class Delegations:
    EVENTS = (DelegationCreated, *_Change.__args__)

    def __init__(self) -> None:
        self.all: dict[str, Delegation] = {}
        self.by_parent: dict[str, list[Delegation]] = {}
        self.latest: dict[str, Delegation] = {}
        """Each child session's most recent delegation."""
        self.served: dict[str, list[Delegation]] = {}
        """All those of each child session."""
        self.active: dict[str, Delegation] = {}
        self.last_end: DelegationEnded | None = None
        """The one result that is at hand, since it is the likeliest to be asked for."""

    def get(self, id: str) -> Delegation:
        if id not in self.all:
            raise NotFoundError(f"There is no delegation {id}.")
        return self.all[id]

    def apply(self, event: DelegationCreated | _Change, stamp: Stamp) -> None:
        if isinstance(event, DelegationCreated):
            record = Delegation(event, stamp, event.run)
            self.all[event.id] = self.active[event.id] = self.latest[event.session] = record
            self.by_parent.setdefault(event.parent, []).append(record)
            self.served.setdefault(event.session, []).append(record)
        else:
            self._change(self.all[event.id], event, stamp)

    def _change(self, record: Delegation, event: _Change, stamp: Stamp) -> None:
        match event:
            case DelegationStarted():
                record.status, record.started_at = "running", record.started_at or stamp.at
            case DelegationEnded():
                record.status, record.ended, record.error = event.status, stamp, event.error
                record.cost_usd = None if event.cost_unknown else event.cost_usd
                record.settled = event.quiet
                self.last_end = event
                del self.active[event.id]
            case HandedOff():
                record.handed_off_at = stamp.at
            case ResultAcknowledged():
                record.settled = True
            case DelegationRevived():
                record.status, record.run, record.ended, record.error = "queued", event.run, None, None
                self.active[event.id] = self.latest[record.created.session] = record
            case ResultSubmitted():
                record.submitted = event
            case RepairRequested():
                record.submitted, record.repairs = None, record.repairs + 1
            case WorktreeSettled():
                record.worktree = event
