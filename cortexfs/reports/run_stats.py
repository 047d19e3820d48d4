"""What one run spent and where, and how two runs differ."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

import msgspec
from msgspec.structs import fields

from cortexfs.config.layers import leaves
from cortexfs.config.settings import Settings
from cortexfs.errors import NotFoundError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting, Tally, Totals
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Event, Stamp
from cortexfs.record.kept import KeptValues, recall
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import find, not_found, plain, qualified
from cortexfs.reports.results import Recording, run_result
from cortexfs.reports.standing import Presence, run_standing
from cortexfs.reports.stats import Share, shares
from cortexfs.reports.summaries import FOLDS
from cortexfs.reports.threads import milliseconds
from cortexfs.sessions.events import SessionCreated, StartingContext
from cortexfs.sessions.provenance import RunSnapshot
from cortexfs.sessions.state import RunRecord, Sessions
from cortexfs.threads.events import HookAgentStarted, StepStarted
from cortexfs.threads.state import Threads


class StepShare(Shape, frozen=True):
    """A step with everything that it delegated."""

    thread_id: str
    step: int
    agent: str
    stage: str | None
    started_at: datetime
    ended_at: datetime | None
    known_usd: Decimal
    accounting: Accounting


class SessionShare(Shape, frozen=True):
    """A session's own calls, without those of its descendants."""

    session_id: str
    parent_id: str | None
    agent: str
    title: str
    started_at: datetime
    ended_at: datetime
    known_usd: Decimal
    accounting: Accounting


class RunStats(Shape, frozen=True):
    run_id: str
    runs: list[str]
    """Those counted: several when a thread or a session was named."""
    session_id: str
    thread_id: str | None
    status: str
    stop_reason: str | None
    recording: Recording
    gaps: list[str]
    started_at: datetime
    duration_ms: int | None
    context: StartingContext | None
    known_usd: Decimal
    accounting: Accounting
    unobserved_attempts: int
    """Reported by an agent program, whose requests did not pass through the recorder."""
    unknown_because: list[str]
    by_agent: list[Share]
    by_model: list[Share]
    by_purpose: list[Share]
    by_step: list[StepShare]
    by_session: list[SessionShare]


class Difference(Shape, frozen=True):
    path: str
    a: object
    b: object


class Comparison(Shape, frozen=True):
    a: RunStats
    b: RunStats
    configuration: list[Difference]
    same_message: bool
    same_context: bool


class _Breakdown(Tally):
    def __init__(self, runs: set[str]) -> None:
        super().__init__()
        self._runs = runs
        self._sessions: dict[str, SessionCreated] = {}
        self._working_on: dict[str, tuple[str, int] | None] = {}
        self.total = Totals()
        self.groups: dict[str, dict[str, list[Totals]]] = {"agent": {}, "model": {}, "purpose": {}}
        self.steps: dict[tuple[str, int], Totals] = {}
        self.sessions: dict[str, Totals] = {}
        self.spans: dict[str, tuple[datetime, datetime]] = {}
        self.profiles: dict[str, dict[str, object]] = {}
        self.unobserved = 0
        self.unknown: dict[str, None] = {}

    def read(self, tree: Tree) -> "_Breakdown":
        kinds: tuple[type[Event], ...] = (SessionCreated, StepStarted, HookAgentStarted, *Tally.EVENTS)
        for event, stamp in tree.scan(*kinds):
            match event:
                case SessionCreated():
                    self._sessions[event.id] = event
                case StepStarted():
                    self._working_on[event.session] = (event.thread, event.step)
                case HookAgentStarted():
                    self._working_on[event.session] = None
                case AttemptStarted() if event.run in self._runs:
                    self.apply(event, stamp)
                case AttemptFinished() if event.id in self.open:
                    self._note_end(self.open[event.id][0], event, stamp)
                    self.apply(event, stamp)
        return self

    def accounts(self, attempt: AttemptStarted, stamp: Stamp) -> list[Totals]:
        self.unobserved += not attempt.observed
        self.spans.setdefault(attempt.session, (stamp.at, stamp.at))
        agent = self._sessions[attempt.session].agent
        if attempt.purpose == "chat":
            self.profiles.setdefault(agent, {"profile": attempt.profile, "model": attempt.model})
        names = {"agent": agent, "model": attempt.model, "purpose": attempt.purpose}
        accounts = [self.groups[by].setdefault(name, [Totals()])[0] for by, name in names.items()]
        if step := self._step_of(attempt.session):
            accounts.append(self.steps.setdefault(step, Totals()))
        return [self.total, self.sessions.setdefault(attempt.session, Totals()), *accounts]

    def _note_end(self, started: AttemptStarted, finished: AttemptFinished, stamp: Stamp) -> None:
        self.spans[started.session] = (self.spans[started.session][0], stamp.at)
        if finished.cost.unknown:
            self.unknown[finished.cost.unknown] = None

    def _step_of(self, session: str | None) -> tuple[str, int] | None:
        while session and session not in self._working_on:
            session = self._sessions[session].parent
        return self._working_on[session] if session else None


def run_stats(home: Home, id: str) -> RunStats:
    """For a run, or for all the runs of a thread or a root session."""
    return _measure(home, id)[0]


def compare(home: Home, a: str, b: str) -> Comparison:
    (first, set_up_a, message_a), (second, set_up_b, message_b) = _measure(home, a), _measure(home, b)
    flat_a, flat_b = (
        {".".join(path): value for path, value in leaves(each)} for each in (set_up_a, set_up_b)
    )
    differences = [
        Difference(path, flat_a.get(path), flat_b.get(path))
        for path in sorted(flat_a.keys() | flat_b.keys())
        if flat_a.get(path) != flat_b.get(path)
    ]
    contexts = [
        stats.context if stats.context and stats.context.messages else None for stats in (first, second)
    ]
    return Comparison(first, second, differences, message_a == message_b, contexts[0] == contexts[1])


def _measure(home: Home, id: str) -> tuple[RunStats, dict[str, object], str]:
    presence, tree = Presence.of(home), find(home, id, *FOLDS, KeptValues)
    runs = _runs_of(tree, plain(id))
    spent = _Breakdown({run.started.id for run in runs}).read(tree)
    first, last = runs[0], runs[-1]
    standing = presence.judge(run_standing(tree, last))
    results = [run_result(tree, run.started.id) for run in runs]
    durations = [milliseconds(run.stamp.at, run.finished_at) for run in runs]
    stats = RunStats(
        run_id=qualified(last.started.id, tree.key),
        runs=[qualified(run.started.id, tree.key) for run in runs],
        session_id=results[-1].session_id,
        thread_id=results[-1].thread_id,
        status=standing.status,
        stop_reason=standing.stop_reason,
        recording=next((each.recording for each in results if each.recording != "complete"), "complete"),
        gaps=[gap for each in results for gap in each.gaps],
        started_at=first.stamp.at,
        duration_ms=None if None in durations else sum(filter(None, durations)),
        context=first.started.context,
        known_usd=spent.total.known,
        accounting=spent.total.accounting(),
        unobserved_attempts=spent.unobserved,
        unknown_because=list(spent.unknown),
        by_agent=shares(spent.groups["agent"]),
        by_model=shares(spent.groups["model"]),
        by_purpose=shares(spent.groups["purpose"]),
        by_step=list(_steps(tree, spent)),
        by_session=list(_sessions(tree, spent)),
    )
    return stats, _set_up(tree, first) | {"agents": spent.profiles}, first.started.message


def _runs_of(tree: Tree, id: str) -> list[RunRecord]:
    runs = tree.state(Sessions).runs.values()
    if found := [run for run in runs if id in (run.started.id, run.started.thread, run.started.session)]:
        return found
    if thread := tree.state(Threads).by_id.get(id):
        raise NotFoundError(
            f"{id} ran as part of {thread.run}. Its cost is in `cortexfs thread status {id}`."
        )
    if id in tree.state(Sessions).sessions:
        raise NotFoundError(f"{id} is a child session. Its cost is in `cortexfs session show {id}`.")
    raise not_found(id, "run")


def _steps(tree: Tree, spent: _Breakdown) -> Iterator[StepShare]:
    for (thread, number), totals in spent.steps.items():
        step = tree.state(Threads)[thread].step(number)
        at, ended = step.started.endpoint, step.finished.at if step.finished else None
        yield StepShare(
            thread, number, at.agent, at.stage, step.started_at, ended, totals.known, totals.accounting()
        )


def _sessions(tree: Tree, spent: _Breakdown) -> Iterator[SessionShare]:
    for id, totals in spent.sessions.items():
        session = tree.state(Sessions).sessions[id]
        about = (qualified(id, tree.key), session.parent, session.agent, session.title)
        yield SessionShare(*about, *spent.spans[id], totals.known, totals.accounting())


def _set_up(tree: Tree, run: RunRecord) -> dict[str, object]:
    started, thread = run.started, tree.state(Threads).by_id.get(run.started.thread or "")
    options = started.options
    snapshot = recall(tree, started.snapshot, RunSnapshot) if started.snapshot else None
    experiment = snapshot.configuration.experiment if snapshot else None
    return {
        "options": {"profile": options.profile, "model": options.model, "maxCost": options.max_cost},
        # Decoding fills in the defaults, which the journal leaves out.
        "settings": _with_defaults(recall(tree, started.settings, Settings)),
        "experiment": experiment.label if experiment else None,
        "provenance": msgspec.to_builtins(snapshot.provenance) if snapshot else None,
        "template": recall(tree, thread.created.definition, object) if thread else None,
    }


def _with_defaults(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return {field.encode_name: _with_defaults(getattr(value, field.name)) for field in fields(value)}
    return value
