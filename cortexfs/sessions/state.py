"""The folds of a tree's sessions, runs, inboxes, questions and spend."""

from datetime import datetime

import msgspec

from cortexfs.record.accounting import Tally, Totals
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Stamp
from cortexfs.sessions.events import (
    LimitWaitEnded,
    LimitWaitStarted,
    MailQueued,
    MailRemoved,
    Outcome,
    QuestionAnswered,
    QuestionAsked,
    QuestionClosed,
    RunFinished,
    RunStarted,
    SessionCreated,
    SessionMoved,
)
from cortexfs.tools.base import Answer
from cortexfs.workspaces.refs import WorkspaceRef


class Session(msgspec.Struct, gc=False):
    id: str
    agent: str
    title: str
    workspace: WorkspaceRef | None
    parent: str | None
    created_at: datetime


class RunRecord(msgspec.Struct):
    started: RunStarted
    stamp: Stamp
    outcome: Outcome | None = None
    finished_at: datetime | None = None


class Sessions:
    EVENTS = (SessionCreated, SessionMoved, RunStarted, RunFinished)

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
        self.children: dict[str, list[str]] = {}
        self.runs: dict[str, RunRecord] = {}
        self.runs_of: dict[str, list[RunRecord]] = {}

    def apply(self, event: SessionCreated | SessionMoved | RunStarted | RunFinished, stamp: Stamp) -> None:
        match event:
            case SessionCreated():
                self.sessions[event.id] = Session(
                    event.id, event.agent, event.title, event.workspace, event.parent, stamp.at
                )
                if event.parent:
                    self.children.setdefault(event.parent, []).append(event.id)
            case SessionMoved():
                self.sessions[event.id].workspace = event.workspace
            case RunStarted():
                self.runs[event.id] = RunRecord(event, stamp)
                self.runs_of.setdefault(event.session, []).append(self.runs[event.id])
            case RunFinished():
                self.runs[event.id].outcome = event.outcome
                self.runs[event.id].finished_at = stamp.at

    def unfinished(self) -> list[RunRecord]:
        return [run for run in self.runs.values() if run.outcome is None]

    def descends(self, session: str | None, ancestor: str) -> bool:
        """Whether `session` is `ancestor` or lies below it."""
        while session is not None and session != ancestor:
            session = self.sessions[session].parent
        return session is not None


class Inboxes:
    EVENTS = (MailQueued, MailRemoved, MessageAdded)

    def __init__(self) -> None:
        self.boxes: dict[str, dict[str, MailQueued]] = {}
        """Each session's pending items by id, in order of arrival. An empty inbox is not listed."""
        self._keys: dict[tuple[str, str], str | None] = {}

    def apply(self, event: MailQueued | MailRemoved | MessageAdded, stamp: Stamp) -> None:
        match event:
            case MessageAdded():
                if event.mail:
                    self._remove(event.session, event.mail)
            case MailQueued():
                if (
                    event.key is None
                    or self._keys.setdefault((event.session, event.key), event.id) == event.id
                ):
                    self.boxes.setdefault(event.session, {})[event.id] = event
            case MailRemoved():
                keyed = self._keys.setdefault((event.session, event.key), None) if event.key else None
                for id in (*event.ids, keyed):
                    self._remove(event.session, id)

    def pending(self, session: str) -> list[MailQueued]:
        return list(self.boxes.get(session, {}).values())

    def runnable(self, session: str) -> bool:
        """Whether the inbox holds something that wakes the session."""
        return any(mail.kind != "context" for mail in self.boxes.get(session, {}).values())

    def has_seen(self, session: str, key: str) -> bool:
        return (session, key) in self._keys

    def _remove(self, session: str, id: str | None) -> None:
        box = self.boxes.get(session)
        if box and id and box.pop(id, None) and not box:
            del self.boxes[session]


class Waits:
    """What sessions are waiting for, other than each other."""

    EVENTS = (QuestionAsked, QuestionAnswered, QuestionClosed, LimitWaitStarted, LimitWaitEnded)

    def __init__(self) -> None:
        self.questions: dict[str, QuestionAsked] = {}
        """Those not yet closed. The ones that are also in `answers` need no person any more."""
        self.answers: dict[str, Answer] = {}
        self.limits: dict[str, LimitWaitStarted] = {}

    def apply(
        self,
        event: QuestionAsked | QuestionAnswered | QuestionClosed | LimitWaitStarted | LimitWaitEnded,
        stamp: Stamp,
    ) -> None:
        match event:
            case QuestionAsked():
                self.questions[event.id] = event
            case QuestionAnswered():
                self.answers[event.id] = event.answer
            case QuestionClosed():
                self.questions.pop(event.id, None)
                self.answers.pop(event.id, None)
            case LimitWaitStarted():
                self.limits[event.session] = event
            case LimitWaitEnded():
                self.limits.pop(event.session, None)

    def unanswered(self) -> list[QuestionAsked]:
        return [asked for asked in self.questions.values() if asked.id not in self.answers]


class Spend(Tally):
    """Each session's spend together with that of its descendants."""

    EVENTS = (SessionCreated, AttemptStarted, AttemptFinished)

    def __init__(self) -> None:
        super().__init__()
        self._lineage: dict[str, list[Totals]] = {}

    def apply(self, event: SessionCreated | AttemptStarted | AttemptFinished, stamp: Stamp) -> None:
        if isinstance(event, SessionCreated):
            self._lineage[event.id] = [Totals(), *self._lineage.get(event.parent or "", ())]
        else:
            super().apply(event, stamp)

    def accounts(self, attempt: AttemptStarted, stamp: Stamp) -> list[Totals]:
        return self._lineage.get(attempt.session, [])

    def subtree(self, session: str) -> Totals:
        return self._lineage[session][0]
