"""What views need beyond the other folds: what changed when, the transcript's previews, and the gaps."""

from datetime import datetime
from typing import Any, ClassVar, NamedTuple, get_args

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
from cortexfs.record.messages import AssistantMessage, ToolMessage
from cortexfs.sessions.events import (
    MailQueued,
    MailRemoved,
    RunFinished,
    RunStarted,
    SessionCreated,
    SessionMoved,
)
from cortexfs.text import shorten
from cortexfs.threads.events import StepStarted, ThreadCleaned, ThreadEvent
from cortexfs.threads.state import Threads

PREVIEW = 1200
TOOL_PREVIEW = 240

_DelegationChange = (
    DelegationStarted | DelegationRevived | DelegationEnded | HandedOff | ResultAcknowledged | WorktreeSettled
)


class Entry(NamedTuple):
    at: datetime
    session: str
    kind: str
    """`step`, `run`, `user`, `reply`, `tool` or `error`."""
    text: str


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
        self.entries: list[Entry] = []
        self.delegations: dict[str, list[str]] = {}
        """Those that each child session served."""
        self.outputs: dict[str, Any] = {}
        """A preview of each delegation's text, or its structured value."""
        self.runs_of_thread: dict[str, list[str]] = {}
        self.gaps: dict[str, list[str]] = {}
        """For each run, what its evidence lacks."""
        self.updated_at: datetime | None = None
        self._attempts: dict[str, AttemptStarted] = {}
        self._session_of: dict[str, str] = {}
        self._open_runs: set[str] = set()
        self._end_of_reply = ""

    def apply(self, event: Event, stamp: Stamp) -> None:
        if not isinstance(event, ThreadCleaned):
            self.updated_at = stamp.at
        if isinstance(event, MessageAdded):
            session: str | None = self._message(event, stamp)
        elif isinstance(event, AttemptStarted):
            session, self._attempts[event.id] = event.session, event
        elif isinstance(event, AttemptFinished):
            session = self._attempt_finished(event)
        elif isinstance(event, ThreadEvent):
            session, self.threads[event.thread] = None, stamp.offset
            if isinstance(event, StepStarted):
                title = f"Step {event.step} of {event.thread}: {event.endpoint}"
                self.entries.append(Entry(stamp.at, event.session, "step", title))
        elif isinstance(event, _DelegationChange):
            session = self._session_of[event.id]
            if isinstance(event, DelegationEnded):
                self.outputs[event.id] = (
                    shorten(event.output, PREVIEW) if isinstance(event.output, str) else event.output
                )
        else:
            session = self._other(event, stamp)
        if session:
            self.sessions[session] = stamp

    def _message(self, event: MessageAdded, stamp: Stamp) -> str:
        message = event.message
        if isinstance(message, ToolMessage):
            kind, text = "error", shorten(message.text, TOOL_PREVIEW) * message.is_error
        elif isinstance(message, AssistantMessage):
            kind, text = "reply", shorten(message.text, PREVIEW)
            self._end_of_reply = text[-TOOL_PREVIEW:] if len(text) > TOOL_PREVIEW else ""
        else:
            # A step's prompt often quotes the reply just above it.
            quotes = self._end_of_reply and self._end_of_reply in message.text
            kind, text = "user", shorten(message.text, TOOL_PREVIEW if quotes else PREVIEW)
        if text:
            self.entries.append(Entry(stamp.at, event.session, kind, text))
        if event.mail:
            self.inboxes[event.session] = stamp.offset
        return event.session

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
                self.delegations.setdefault(event.session, []).append(event.id)
                return event.session
            case ToolStarted():
                text = shorten(f"{event.name} {event.summary}", TOOL_PREVIEW)
                self.entries.append(Entry(stamp.at, event.session, "tool", text))
            case MailQueued() | MailRemoved():
                self.inboxes[event.session] = stamp.offset
                return event.session
            case RunStarted() | RunFinished():
                return self._run(event, stamp)
            case TailSetAside():
                for run in self._open_runs:
                    self.gaps.setdefault(run, []).append(f"A torn line was set aside in {event.file}")
        return None

    def _run(self, event: RunStarted | RunFinished, stamp: Stamp) -> str:
        if isinstance(event, RunStarted):
            self._session_of[event.id] = event.session
            self._open_runs.add(event.id)
            if event.thread:
                self.runs_of_thread.setdefault(event.thread, []).append(event.id)
            text = f"Run {event.id} started"
        else:
            self._open_runs.discard(event.id)
            outcome = event.outcome
            error = shorten(outcome.error or "", PREVIEW)
            text = f"Run {event.id}: {outcome.status}, {outcome.stop_reason}\n{error}"
        self.entries.append(Entry(stamp.at, self._session_of[event.id], "run", text))
        return self._session_of[event.id]
