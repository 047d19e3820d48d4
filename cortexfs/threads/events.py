"""What the journal says about threads. This is a stored format: add to it, never change it.

A `definition` or an `artifact` is the hash of a value that the tree keeps once. A `snapshot` is a Git
tree in the Home's snapshot store.
"""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from cortexfs.config.definitions import Endpoint
from cortexfs.errors import Exit
from cortexfs.home.model import Model
from cortexfs.record.events import Event
from cortexfs.workspaces.refs import WorkspaceRef

# The id names a folder that cleanup removes, and journals also arrive from other machines.
ThreadId = Annotated[str, Meta(pattern="^thr_[0-9a-f]+$")]
Kind = Literal["template", "default", "auto"]
Phase = Literal["start", "transition", "end"]
AbortKind = Literal["too-big", "mis-scoped", "blocked-external"]
LIMITS = ("max_iterations", "cost_limit")
NO_SNAPSHOT = "The thread goes on, but diff, undo and fork will miss these changes."
"""Ends the warning by which a journal says that a snapshot is missing."""


class TaskRef(Model, frozen=True):
    """The backlog task that a thread was dispatched for."""

    project: str
    id: str
    claim: str = ""
    manager: bool = False


class Metadata(Model, frozen=True):
    """What the caller says about a thread."""

    channel: str | None = None
    trigger: str | None = None
    schedule_task_id: str | None = None
    task: TaskRef | None = None


class Origin(Model, frozen=True):
    """A fork inherits the steps of `thread` that come before `step`."""

    thread: ThreadId
    tree: str
    step: int


class Move(Model, frozen=True):
    at: tuple[Endpoint, ...]
    repeat: str | None = None
    """The edge whose iterations this move counts against."""
    approved: bool | None = None
    """The verdict that caused the move, if one did."""
    feedback: str = ""
    """A failed check's output or a person's note, for the next steps."""
    wake: bool = False
    """No transition: the same agents go on after a wait or a reminder."""


class Ending(Model, frozen=True):
    status: Literal["completed", "failed", "cancelled", "aborted"]
    reason: str
    note: str = ""
    approved: bool | None = None
    """True if an approval ended the thread. False if its latest verdict was a rejection."""
    code: Exit | None = None
    """For a failure, the exit code of its cause."""

    @property
    def exit_code(self) -> Exit:
        if self.code is not None:
            return self.code
        if self.status == "completed":
            return Exit.LIMIT if self.reason in LIMITS or self.approved is False else Exit.COMPLETED
        return Exit.CANCELLED if self.status == "cancelled" else Exit.FAILED


class Check(Model, frozen=True):
    command: str
    exit_code: int | None
    """None when it ran out of time or was not allowed to run."""
    output: str = ""

    @property
    def summary(self) -> str:
        if self.exit_code is None:
            return "did not finish"
        return f"failed with exit code {self.exit_code}" if self.exit_code else "passed"


class Decision(Model, frozen=True):
    approved: bool
    note: str = ""


class Abort(Model, frozen=True, tag="abort"):
    kind: AbortKind
    diagnosis: str


class Split(Model, frozen=True, tag="split"):
    tasks: tuple[str, ...]


class Wait(Model, frozen=True, tag="wait"):
    tasks: tuple[str, ...] = ()
    threads: tuple[str, ...] = ()
    question: str | None = None
    """Set while a person's approval is awaited."""


Control = Abort | Split | Wait


class Instruction(Model, frozen=True):
    """What a hook may print."""

    prompt: str = ""
    insert_agent: bool = False
    target_agent: str | None = None
    profile: str | None = None
    directive: str = ""


class Handover(Model, frozen=True):
    """What a round leaves for the prompts of the next."""

    output: str | None = None
    modified: tuple[str, ...] = ()
    spans: tuple[tuple[str, str], ...] = ()
    """The snapshots before and after each step that wrote."""


class Inheritance(Model, frozen=True):
    """The state in which a fork begins."""

    origin: Origin
    counts: dict[str, int] = {}
    approved: bool | None = None
    sessions: dict[str, str] = {}
    handover: Handover = Handover()


class ThreadEvent(Event, frozen=True):
    thread: ThreadId


class ThreadCreated(ThreadEvent, frozen=True, tag="thread.created"):
    kind: Kind
    template: str | None
    definition: str
    message: str
    session: str
    """The parent of the steps' sessions. Its inbox holds the thread's pending messages."""
    run: str
    move: Move
    workspace: WorkspaceRef | None = None
    artifact_path: str | None = None
    """Relative to the Home."""
    artifact: str | None = None
    metadata: Metadata = Metadata()
    parent: str | None = None
    inherited: Inheritance | None = None


class ThreadRedefined(ThreadEvent, frozen=True, tag="thread.redefined"):
    """The template was edited, and the thread goes by the new version from here on."""

    definition: str


class ThreadWarned(ThreadEvent, frozen=True, tag="thread.warned"):
    text: str


class ThreadMoved(ThreadEvent, frozen=True, tag="thread.moved"):
    move: Move


class StepStarted(ThreadEvent, frozen=True, tag="step.started"):
    step: int
    """Counted from 1, in the order of starting."""
    endpoint: Endpoint
    session: str
    delegation: str | None = None
    """None for the default thread's step, which runs in the root session."""
    branch: int = 0
    """The endpoint's place in the thread's position."""
    artifact: str | None = None
    mail: tuple[str, ...] = ()
    """The inbox items in its prompt."""
    persists: bool = False
    resumed: bool = False
    """Its session had a history."""


class StepWriting(ThreadEvent, frozen=True, tag="step.writing"):
    """A tool is about to change the workspace for the first time in this step, or for a hook's agent."""

    step: int | None
    snapshot: str
    survey: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")] | None = None
    """A blob in the snapshot store: which files the snapshot ignores, and which are private."""


class StepControlled(ThreadEvent, frozen=True, tag="step.controlled"):
    control: Control


class StepQuestioned(ThreadEvent, frozen=True, tag="step.questioned"):
    """The agent only mentioned a marker, and is asked once for a clear answer."""

    step: int
    marker: str
    delegation: str


class StepFinished(ThreadEvent, frozen=True, tag="step.finished"):
    step: int
    output: str
    answer: str | None = None
    """The reply to `step.questioned`."""
    cost_usd: Decimal | None = None
    """None when the cost of some call is unknown."""
    artifact: str | None = None
    snapshot: str | None = None
    modified: tuple[str, ...] = ()
    dropped: bool = False
    """Another branch decided the round, or the thread ended, before this step was done."""

    @property
    def replies(self) -> tuple[str, ...]:
        return (self.output,) if self.answer is None else (self.output, self.answer)

    @property
    def text(self) -> str:
        return "\n\n".join(self.replies)


class BranchesJoined(ThreadEvent, frozen=True, tag="thread.joined"):
    """What the parallel steps added to their own copies is now in the shared artifact."""

    artifact: str | None


class CheckRun(ThreadEvent, frozen=True, tag="thread.checked"):
    check: Check


class PersonDecided(ThreadEvent, frozen=True, tag="thread.decided"):
    decision: Decision


class HookStarted(ThreadEvent, frozen=True, tag="hook.started"):
    phase: Phase
    index: int
    """0 for the template's hook, then the caller's."""
    command: str


class HookReturned(ThreadEvent, frozen=True, tag="hook.returned"):
    phase: Phase
    index: int
    instruction: Instruction | None = None
    error: str | None = None


class HookAgentStarted(ThreadEvent, frozen=True, tag="hook.agent_started"):
    phase: Phase
    index: int
    agent: str
    session: str
    delegation: str | None = None
    """None for the default thread's agent, which speaks in the root session."""


class HookAgentFinished(ThreadEvent, frozen=True, tag="hook.agent_finished"):
    phase: Phase
    index: int
    cost_usd: Decimal | None = None
    snapshot: str | None = None
    error: str | None = None


class ThreadWaiting(ThreadEvent, frozen=True, tag="thread.waiting"):
    wait: Wait


class ThreadParked(ThreadEvent, frozen=True, tag="thread.parked"):
    """Its run ended while a step was waiting for a person's answer or for a rate limit."""

    reason: str
    snapshot: str | None = None
    """The workspace as the step left it."""


class ThreadWoken(ThreadEvent, frozen=True, tag="thread.woken"):
    """The wait is over. The thread goes on as soon as a run takes it up."""


class ThreadRotated(ThreadEvent, frozen=True, tag="thread.rotated"):
    """Every agent's next step starts a new session."""


class AgentAdded(ThreadEvent, frozen=True, tag="thread.agent_added"):
    """One more step, outside the template's transitions."""

    run: str
    agent: str
    definition: str
    """A template that holds the agent."""
    message: str = ""
    artifact_path: str | None = None


class ThreadResumed(ThreadEvent, frozen=True, tag="thread.resumed"):
    run: str


class ThreadConcluded(ThreadEvent, frozen=True, tag="thread.concluded"):
    """The ending is decided. The task's outcome and the `onEnd` hooks come next."""

    ending: Ending


class ThreadEnded(ThreadEvent, frozen=True, tag="thread.ended"):
    ending: Ending
    snapshot: str | None = None
    """The workspace as a step that was cut off left it."""


class ThreadUndone(ThreadEvent, frozen=True, tag="thread.undone"):
    paths: tuple[str, ...]


class ThreadLanded(ThreadEvent, frozen=True, tag="thread.landed"):
    paths: tuple[str, ...]


class ThreadCleaned(ThreadEvent, frozen=True, tag="thread.cleaned"):
    """Its folder is gone, and lists leave it out."""


class FilesInherited(Event, frozen=True, tag="thread.files_inherited"):
    """What a worktree holds after a fork or an undo. If no step writes, nothing else records its files."""

    thread: str
    snapshot: str


class SnapshotAnchored(Event, frozen=True, tag="thread.snapshot_anchored"):
    """Where a worktree's branch stood at a snapshot, which tells later commits from those that it holds."""

    thread: str
    snapshot: str
    commit: str
