"""The threads of a tree, folded from its journal. Running, resuming, views and forks all read this."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec

from cortexfs.config.definitions import Endpoint
from cortexfs.errors import NotFoundError
from cortexfs.record.events import Stamp
from cortexfs.record.tree import Tree
from cortexfs.threads import events as ev

Status = Literal["running", "waiting", "completed", "failed", "cancelled", "aborted"]


def gate_id(thread: str, number: int) -> str:
    """Names one of a thread's requests for approval, so that an answer to it can decide no other."""
    return f"{thread}@{number}"


def thread_of_gate(id: str) -> str | None:
    thread, separator, _ = id.partition("@")
    return thread if separator else None


class Step(msgspec.Struct):
    started: ev.StepStarted
    started_at: datetime
    definition: str
    added: bool
    """It came from `thread add`, not from a transition."""
    before: str | None = None
    """The workspace's snapshot, if a tool of this step could write."""
    after: str | None = None
    question: ev.StepQuestioned | None = None
    finished: Stamp | None = None
    """Where its `StepFinished` is, with the output."""
    cost_usd: Decimal | None = None
    dropped: bool = False

    @property
    def number(self) -> int:
        return self.started.step

    def result(self, tree: Tree) -> ev.StepFinished | None:
        events = tree.events_at(self.finished.offset, ev.StepFinished) if self.finished else []
        return next((e for e in events if (e.thread, e.step) == (self.started.thread, self.number)), None)


class HookRun(msgspec.Struct):
    started: ev.HookStarted
    returned: ev.HookReturned | None = None
    agent: ev.HookAgentStarted | None = None
    agent_finished: ev.HookAgentFinished | None = None
    before: str | None = None
    """The workspace's snapshot, if a tool of its agent could write."""

    @property
    def error(self) -> str | None:
        last = self.agent_finished or self.returned
        return last.error if last else None


class Changes(msgspec.Struct):
    """The stretches in which the thread's agents could write to the workspace. They never overlap."""

    spans: list[tuple[str, str]] = []
    opened: str | None = None
    """The first snapshot of a stretch that has not ended."""
    writers: set[int | None] = set()
    surveys: list[str] = []
    unwatched: set[int] = set()
    """The places in `spans` of stretches that outlasted their run, and so may hold anybody's edits."""

    def begin(self, event: ev.StepWriting) -> None:
        self.writers.add(event.step)
        self.opened = self.opened or event.snapshot
        if event.survey:
            self.surveys.append(event.survey)

    def end(self, step: int | None, snapshot: str | None) -> None:
        self.writers.discard(step)
        if not self.writers:
            self.close(snapshot)

    def close(self, snapshot: str | None) -> None:
        if self.opened and snapshot:
            self.spans.append((self.opened, snapshot))
            self.opened = None
            self.writers.clear()


class Round(msgspec.Struct):
    """What has happened at the thread's present position."""

    move: ev.Move
    handover: ev.Handover
    hook_phase: ev.Phase | None
    """The hooks that come before its steps."""
    steps: dict[int, Step] = {}
    """By branch."""
    finished: list[tuple[Step, ev.StepFinished]] = []
    joined: bool = False
    control: ev.Control | None = None
    checks: dict[str, ev.Check] = {}
    decision: ev.Decision | None = None
    hooks: dict[tuple[ev.Phase, int], HookRun] = {}
    wait: ev.Wait | None = None
    woken: bool = False
    conclusion: ev.Ending | None = None
    ended_as: str | None = None
    """The reason of an ending that the thread has had here, and that its `onEnd` hooks were told."""
    outdated: bool = False
    """It had stopped here when it or a child was given a step, which no approval from before covers."""

    def conclude(self, ending: ev.Ending) -> None:
        if self.ended_as not in (None, ending.reason):
            self.hooks = {key: hook for key, hook in self.hooks.items() if key[0] != "end"}
        self.conclusion, self.wait, self.ended_as = ending, None, None

    @property
    def results(self) -> list[tuple[Step, ev.StepFinished]]:
        """The finished steps that transitions read, in the order of their branches."""
        counted = [pair for pair in self.finished if not (pair[0].added or pair[0].dropped)]
        return counted if len(counted) < 2 else sorted(counted, key=lambda pair: pair[0].started.branch)

    def hand_over(self) -> ev.Handover:
        done = self.results + [pair for pair in self.finished if pair[0].added]
        if not done:
            return self.handover
        texts, spans = [], []
        modified: dict[str, None] = {}
        for step, result in done:
            texts.append(result.text if len(done) == 1 else f"### {step.started.endpoint}\n\n{result.text}")
            modified |= dict.fromkeys(result.modified)
            if step.before and step.after:
                spans.append((step.before, step.after))
        return ev.Handover("\n\n".join(texts), tuple(modified), tuple(spans))


class Addition(msgspec.Struct):
    """An agent added by hand, until its step has finished."""

    request: ev.AgentAdded
    earlier: ev.Ending | None
    step: Step | None = None


class Thread:
    def __init__(self, created: ev.ThreadCreated, stamp: Stamp) -> None:
        inherited = created.inherited
        self.id = created.thread
        self.created = created
        self.created_at = self.updated_at = stamp.at
        self.session = created.session
        self.task = created.metadata.task
        self.run = created.run
        """The latest run that worked on it."""
        self.definition = created.definition
        self.artifact_path = created.artifact_path
        self.artifact = created.artifact
        """The artifact's latest recorded version."""
        self.inherited_steps = inherited.origin.step - 1 if inherited else 0
        self.steps: list[Step] = []
        """Its own steps. A fork's inherited ones stay with their thread."""
        handover = inherited.handover if inherited else ev.Handover()
        self.round = Round(created.move, handover, None if self.inherited_steps else "start")
        self.counts = dict(inherited.counts) if inherited else {}
        self.approved = inherited.approved if inherited else None
        self.sessions = dict(inherited.sessions) if inherited else {}
        """The session of each agent's latest step."""
        self.rotation_base = self.inherited_steps
        self.output = handover.output or ""
        """The final reply of its latest finished step."""
        self.addition: Addition | None = None
        self.gates = 0
        """How often it has asked for approval. An added step may change the work, so it then asks anew."""
        self.hooks: list[HookRun] = []
        self.warnings: list[str] = []
        self.changes = Changes()
        self.children: list[str] = []
        self.parked: str | None = None
        self.ending: ev.Ending | None = None
        self.ended_at: datetime | None = None
        self.cut_short = False
        """A limit ended it, and no step that was added since has approved or aborted it."""
        self.undone = self.landed = self.cleaned = False

    @property
    def status(self) -> Status:
        if self.ending:
            return self.ending.status
        return "waiting" if self.parked or (self.round.wait and not self.addition) else "running"

    @property
    def open_gate(self) -> str | None:
        """The question of the approval that it waits for."""
        wait = self.round.wait
        undecided = self.status == "waiting" and not self.addition and self.round.decision is None
        return wait.question if wait and undecided else None

    @property
    def at(self) -> tuple[Endpoint, ...]:
        return self.round.move.at

    @property
    def step_count(self) -> int:
        return self.inherited_steps + len(self.steps)

    @property
    def unfinished(self) -> list[Step]:
        steps = [self.addition.step] if self.addition else self.round.steps.values()
        return [step for step in steps if step and not step.finished]

    @property
    def is_done(self) -> bool:
        """It came to an ending of its own, and was not cut off."""
        return self.status in ("completed", "aborted")

    @property
    def is_manager(self) -> bool:
        return self.task is not None and self.task.manager

    def step(self, number: int) -> Step:
        return self.steps[number - self.inherited_steps - 1]

    def apply(self, event: ev.ThreadEvent, stamp: Stamp) -> None:
        if not isinstance(event, ev.ThreadCleaned):
            self.updated_at = stamp.at
        for fold in self._FOLDS:
            if fold(self, event, stamp):
                return

    def _fold_step(self, event: ev.ThreadEvent, stamp: Stamp) -> bool:
        match event:
            case ev.StepStarted():
                self._start_step(event, stamp)
            case ev.StepFinished():
                step = self.step(event.step)
                step.finished, step.after, step.cost_usd = stamp, event.snapshot, event.cost_usd
                step.dropped = event.dropped
                self.output = self.output if event.dropped else event.text
                self.round.finished.append((step, event))
                self.changes.end(event.step, event.snapshot)
                if step.added or len(self.at) == 1:
                    self.artifact = event.artifact
            case ev.StepWriting():
                self.changes.begin(event)
                writer = self.hooks[-1] if event.step is None else self.step(event.step)
                writer.before = writer.before or event.snapshot
            case ev.StepQuestioned():
                self.step(event.step).question = event
            case _:
                return False
        return True

    def _start_step(self, event: ev.StepStarted, stamp: Stamp) -> None:
        definition = self.addition.request.definition if self.addition else self.definition
        step = Step(event, stamp.at, definition, added=self.addition is not None)
        self.steps.append(step)
        self.sessions[event.endpoint.agent] = event.session
        self.artifact = event.artifact
        if self.addition:
            self.addition.step = step
        else:
            self.round.steps[event.branch] = step

    def _fold_round(self, event: ev.ThreadEvent, stamp: Stamp) -> bool:
        match event:
            case ev.ThreadMoved(move=move):
                self.round = Round(move, self.round.hand_over(), None if move.wake else "transition")
                self.approved = self.approved if move.approved is None else move.approved
                if move.repeat:
                    self.counts[move.repeat] = self.counts.get(move.repeat, 0) + 1
            case ev.StepControlled():
                if not isinstance(self.round.control, ev.Abort):
                    self.round.control = event.control
            case ev.BranchesJoined():
                self.round.joined, self.artifact = True, event.artifact
            case ev.CheckRun():
                self.round.checks[event.check.command] = event.check
            case ev.PersonDecided():
                self.round.decision, self.round.woken, self.round.outdated = event.decision, True, False
            case ev.ThreadWaiting():
                self.round.wait, self.addition = event.wait, None
                self.gates += event.wait.question is not None
            case ev.ThreadWoken():
                self.round.woken = True
            case _:
                return False
        return True

    def _fold_life(self, event: ev.ThreadEvent, stamp: Stamp) -> bool:
        match event:
            case ev.ThreadConcluded():
                self.round.conclude(event.ending)
            case ev.ThreadEnded(ending=ending):
                self.ending, self.ended_at = ending, stamp.at
                self.changes.close(event.snapshot)
                if ending.status in ("completed", "aborted"):
                    unsettled = self.cut_short and self.addition is not None and ending.reason == "completed"
                    self.cut_short = unsettled or ending.reason in ev.LIMITS
                    self.round.conclusion = self.addition = None
                    self.round.ended_as = ending.reason
            case ev.ThreadParked():
                self.parked = event.reason
                self.changes.close(event.snapshot)
            case ev.ThreadResumed():
                self._reopen(event.run)
            case ev.AgentAdded():
                self.addition = Addition(event, self.ending)
                self._reopen(event.run)
                self.artifact_path = event.artifact_path
            case ev.ThreadRedefined():
                self.definition = event.definition
            case ev.ThreadRotated():
                self.sessions, self.rotation_base = {}, self.step_count
            case _:
                return False
        return True

    def _reopen(self, run: str) -> None:
        self.run = run
        self.ending = self.ended_at = self.parked = None
        self.cleaned = self.undone = False
        self.round.checks = {}  # The files may have changed since they ran.
        if self.changes.opened:
            self.changes.unwatched.add(len(self.changes.spans))

    def _fold_hook(self, event: ev.ThreadEvent, stamp: Stamp) -> bool:
        match event:
            case ev.HookStarted():
                self.hooks.append(HookRun(event))
                self.round.hooks[event.phase, event.index] = self.hooks[-1]
            case ev.HookReturned():
                self.round.hooks[event.phase, event.index].returned = event
            case ev.HookAgentStarted():
                self.round.hooks[event.phase, event.index].agent = event
            case ev.HookAgentFinished():
                self.round.hooks[event.phase, event.index].agent_finished = event
                self.changes.end(None, event.snapshot)
            case _:
                return False
        return True

    def _fold_note(self, event: ev.ThreadEvent, stamp: Stamp) -> bool:
        match event:
            case ev.ThreadWarned():
                self.warnings.append(event.text)
            case ev.ThreadUndone():
                self.undone, self.changes = True, Changes()
            case ev.ThreadLanded():
                self.landed = True
            case ev.ThreadCleaned():
                self.cleaned = True
            case _:
                return False
        return True

    _FOLDS = (_fold_step, _fold_round, _fold_life, _fold_hook, _fold_note)


class Threads:
    EVENTS = tuple(ev.ThreadEvent.__subclasses__())

    def __init__(self) -> None:
        self.by_id: dict[str, Thread] = {}
        """In the order of creation."""

    def __iter__(self) -> Iterator[Thread]:
        return iter(self.by_id.values())

    def __getitem__(self, id: str) -> Thread:
        if id not in self.by_id:
            raise NotFoundError(f"There is no thread {id}. `cortexfs thread list --all` shows them.")
        return self.by_id[id]

    def lineage(self, id: str) -> list[Thread]:
        """The thread, then those that it descends from through `thread_start`."""
        thread = self[id]
        return [thread, *(self.lineage(thread.created.parent) if thread.created.parent else ())]

    def sharers(self, id: str) -> list[Thread]:
        """The thread and those that work in the same place, such as its parent and its children."""
        workspace = self[id].created.workspace
        return [thread for thread in self if thread.created.workspace == workspace]

    def landing(self, id: str) -> Thread | None:
        """The thread whose landing took this one's worktree away."""
        return next((thread for thread in self.sharers(id) if thread.landed), None)

    def apply(self, event: ev.ThreadEvent, stamp: Stamp) -> None:
        if isinstance(event, ev.ThreadCreated):
            self.by_id[event.thread] = Thread(event, stamp)
            if event.parent:
                self.by_id[event.parent].children.append(event.thread)
            return
        if isinstance(event, ev.AgentAdded):
            for each in self.lineage(event.thread):  # A child works on its ancestors' files.
                each.round.outdated |= bool(each.ending and each.round.steps)
        self.by_id[event.thread].apply(event, stamp)
