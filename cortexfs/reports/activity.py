"""What views need beyond the other folds: what changed when, and the gaps in the evidence."""

from datetime import datetime
from typing import ClassVar, get_args

from cortexfs.delegation.events import (
    DelegationCreated,
    DelegationEnded,
    DelegationRevived,
    DelegationStarted,
    HandedOff,
    ResultAcknowledged,
    WorktreeSettled,
)
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.events import Event, Stamp, TailSetAside
from cortexfs.sessions.events import (
    MailQueued,
    MailRemoved,
    RunFinished,
    RunStarted,
    SessionCreated,
    SessionMoved,
)
from cortexfs.threads.events import ThreadCleaned, ThreadEvent
from cortexfs.threads.state import Threads

_DelegationChange = (
    DelegationStarted | DelegationEnded | HandedOff | DelegationRevived | ResultAcknowledged | WorktreeSettled
)


class Activity:
    EVENTS: ClassVar[tuple[type[Event], ...]] = (
        *get_args(MessageAdded | ToolStarted | AttemptStarted | AttemptFinished | TailSetAside),
        *get_args(SessionCreated | SessionMoved | RunStarted | RunFinished | MailQueued | MailRemoved),
        *get_args(DelegationCreated | _DelegationChange),
        *Threads.EVENTS,
    )

    def __init__(self) -> None:
        self.sessions: dict[str, Stamp] = {}
        """The last line that changed each session."""
        self.inboxes: dict[str, int] = {}
        self.threads: dict[str, int] = {}
        self.runs_of_thread: dict[str, list[str]] = {}
        self.gaps: dict[str, list[str]] = {}
        """For each run, what its evidence lacks."""
        self.updated_at: datetime | None = None
        self._attempts: dict[str, AttemptStarted] = {}
        self._session_of: dict[str, str] = {}
        self._open_runs: set[str] = set()

    def apply(self, event: Event, stamp: Stamp) -> None:
        if isinstance(event, ThreadEvent):
            self.threads[event.thread] = stamp.offset
            if isinstance(event, ThreadCleaned):
                return
        elif session := self._session_changed(event, stamp):
            self.sessions[session] = stamp
        self.updated_at = stamp.at

    def _session_changed(self, event: Event, stamp: Stamp) -> str | None:
        if isinstance(event, MessageAdded):
            if event.mail:
                self.inboxes[event.session] = stamp.offset
            return event.session
        if isinstance(event, AttemptStarted):
            self._attempts[event.id] = event
            return event.session
        if isinstance(event, AttemptFinished):
            return self._attempt_finished(event)
        if isinstance(event, _DelegationChange):
            return self._session_of[event.id]
        return self._other(event, stamp)

    def _attempt_finished(self, event: AttemptFinished) -> str | None:
        started = self._attempts.pop(event.id, None)
        if started and (gap := event.gap or (event.status == "interrupted" and "it was interrupted")):
            self.gaps.setdefault(started.run, []).append(f"The response to {event.id} is incomplete: {gap}")
        return started.session if started else None

    def _other(self, event: Event, stamp: Stamp) -> str | None:
        match event:
            case SessionCreated() | SessionMoved():
                return event.id
            case DelegationCreated():
                self._session_of[event.id] = event.session
                return event.session
            case MailQueued() | MailRemoved():
                self.inboxes[event.session] = stamp.offset
                return event.session
            case RunStarted():
                self._session_of[event.id] = event.session
                self._open_runs.add(event.id)
                if event.thread:
                    self.runs_of_thread.setdefault(event.thread, []).append(event.id)
                return event.session
            case RunFinished():
                self._open_runs.discard(event.id)
                return self._session_of[event.id]
            case TailSetAside():
                for run in self._open_runs:
                    self.gaps.setdefault(run, []).append(f"A torn line was set aside in {event.file}")
        return None
