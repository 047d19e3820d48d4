"""What the journal records about sessions, runs, mail and questions."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from cortexfs.config.experiment import Experiment
from cortexfs.errors import CortexError, Exit
from cortexfs.home.model import Model
from cortexfs.record.events import Event
from cortexfs.record.messages import Origin
from cortexfs.tools.base import Answer, Question
from cortexfs.workspaces.refs import WorkspaceRef

Attendance = Literal["terminal", "none", "later", "dispatched"]
"""Who answers a run's questions: the terminal, nobody, the user when they come back, or a standing rule."""
RunStatus = Literal["completed", "failed", "cancelled", "aborted", "waiting"]
MailKind = Literal["task", "steer", "context"]
"""`task` starts a turn; `steer` joins the next model call or wakes the session; `context` only joins."""


class ReplyAnchor(Model, frozen=True):
    """The message in a chat channel that asked for a run, under which its results belong."""

    channel: str
    account: str
    message: str


class RunOptions(Model, frozen=True):
    profile: str | None = None
    model: str | None = None
    attendance: Attendance = "none"
    timeout: float = 6 * 3600
    """Seconds of active time."""
    max_cost: Decimal | None = None
    reply_to: ReplyAnchor | None = None
    experiment: Experiment | None = None


class Outcome(Model, frozen=True):
    status: RunStatus
    stop_reason: str
    exit_code: Exit
    text: str = ""
    error: str | None = None

    @classmethod
    def of_error(cls, error: CortexError, text: str = "") -> "Outcome":
        """Reaching a limit is an ending, not a failure."""
        status: RunStatus = "completed" if error.exit_code is Exit.LIMIT else "failed"
        return cls(status, error.reason, error.exit_code, text, str(error))


CANCELLED = Outcome("cancelled", "cancelled", Exit.CANCELLED)
INTERRUPTED = Outcome(
    "failed", "interrupted", Exit.FAILED, error="The process that ran this stopped before it finished."
)


class StartingContext(Model, frozen=True):
    """The history that a run continued, so that two runs are compared with that in view."""

    messages: int
    fingerprint: str


class SessionCreated(Event, frozen=True, tag="session.created"):
    id: str
    agent: str
    title: str
    workspace: WorkspaceRef | None = None
    parent: str | None = None


class SessionMoved(Event, frozen=True, tag="session.moved"):
    """The session works in a worktree from now on, or is back from one."""

    id: str
    workspace: WorkspaceRef


class RunStarted(Event, frozen=True, tag="run.started"):
    id: str
    session: str
    owner: str
    """The machine and Home that ran it."""
    options: RunOptions
    settings: str
    """The kept `Settings` that hold for the whole run."""
    message: str = ""
    thread: str | None = None
    context: StartingContext | None = None
    snapshot: str | None = None
    """The kept account of where those settings came from, and of the code that ran."""


class RunFinished(Event, frozen=True, tag="run.finished"):
    id: str
    outcome: Outcome


class RunNoticed(Event, frozen=True, tag="run.noticed"):
    """Something that the user should be told, such as how the run is billed."""

    run: str
    level: Literal["info", "warning"]
    text: str


class MailQueued(Event, frozen=True, tag="mail.queued"):
    id: str
    session: str
    kind: MailKind
    text: str
    key: str | None = None
    """A delivery key: the session gets one item with it, ever."""
    origin: Origin | None = None
    reply_to: ReplyAnchor | None = None


class MailRemoved(Event, frozen=True, tag="mail.removed"):
    """Items left the inbox without becoming messages of this session."""

    session: str
    ids: tuple[str, ...] = ()
    key: str | None = None
    """Also the item with this key, whether it is there already or comes later."""


class QuestionAsked(Event, frozen=True, tag="question.asked"):
    id: str
    session: str
    run: str
    question: Question


class QuestionAnswered(Event, frozen=True, tag="question.answered"):
    id: str
    answer: Answer
    by: Literal["person", "rule"] = "person"


class QuestionClosed(Event, frozen=True, tag="question.closed"):
    """The answer reached the agent, or is no longer needed."""

    id: str


class ProfileFellBack(Event, frozen=True, tag="profile.fell_back"):
    session: str
    run: str
    profile: str
    cause: str


class LimitWaitStarted(Event, frozen=True, tag="limit.wait_started"):
    session: str
    run: str
    until: datetime
    cause: str


class LimitWaitEnded(Event, frozen=True, tag="limit.wait_ended"):
    session: str
