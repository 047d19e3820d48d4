"""Threads as users read them: the list, and one thread's record."""

from datetime import datetime
from decimal import Decimal
from itertools import islice

from cortexfs.config.definitions import Template
from cortexfs.errors import DamageError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting
from cortexfs.record.kept import KeptValues, recall
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import find, not_found, plain, qualified
from cortexfs.reports.standing import Presence, thread_standing
from cortexfs.reports.summaries import FOLDS, ThreadSummary, known_cost, summaries, thread_totals, unsettled
from cortexfs.sessions.events import QuestionAsked
from cortexfs.sessions.state import Inboxes, Sessions, Waits
from cortexfs.text import shorten
from cortexfs.threads.events import StepFinished, Wait
from cortexfs.threads.sources import user_message
from cortexfs.threads.state import Step, Thread, Threads, gate_id
from cortexfs.workspaces.refs import WorkspaceRef

LIST_LIMIT = 20
TREES_SEARCHED = 1000
"""How far back the default list looks, so that a Home full of plain conversations does not slow it."""


class ThreadRow(Shape, frozen=True):
    id: str
    status: str
    stop_reason: str | None
    waiting_for: str | None
    approved: bool | None
    template_name: str | None
    user_message: str
    """Its beginning."""
    active: str | None
    step_count: int
    total_cost_usd: Decimal | None
    known_cost_usd: Decimal
    """Without the calls whose cost is unknown, such as one that is under way."""
    historical_usd: Decimal
    """Spent elsewhere, before an import. It is no part of the other two."""
    historical_unknown: int
    """How many imported attempts that lacks, since their cost is unknown."""
    session_id: str
    run_id: str
    parent_id: str | None
    task: str | None
    created_at: datetime
    updated_at: datetime


class StepView(Shape, frozen=True):
    step: int
    agent: str
    stage: str | None
    status: str
    session_id: str
    output: str | None
    cost_usd: Decimal | None
    duration_ms: int | None
    started_at: datetime
    ended_at: datetime | None
    modified_files: tuple[str, ...]


class AgentSlot(Shape, frozen=True):
    session_id: str | None
    status: str
    persist_session: bool


class ThreadMetadata(Shape, frozen=True):
    schedule_task_id: str | None
    trigger: str | None
    project: str | None
    task_id: str | None
    pending_messages: list[str]


class ThreadView(Shape, frozen=True):
    id: str
    status: str
    stop_reason: str | None
    note: str
    approved: bool | None
    exit_code: int | None
    waiting_for: str | None
    wait: Wait | None
    gate: str | None
    """The id by which its open approval is answered."""
    questions: list[QuestionAsked]
    kind: str
    channel: str | None
    template_name: str | None
    user_message: str
    session_id: str
    run_id: str
    parent_id: str | None
    children: list[str]
    forked_from: str | None
    inherited_steps: int
    workspace: WorkspaceRef | None
    workspace_path: str | None
    """The thread's own folder."""
    artifact_path: str | None
    agents: dict[str, AgentSlot]
    active_agent: str | None
    active_stage: str | None
    steps: list[StepView]
    iteration_counts: dict[str, int]
    total_cost_usd: Decimal | None
    accounting: Accounting
    metadata: ThreadMetadata
    abort_reason: str | None
    warnings: list[str]
    undone: bool
    landed: bool
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    journal_offset: int


def list_threads(home: Home, everything: bool = False) -> list[ThreadRow]:
    """Newest first. By default, all that run or wait, and the latest others that were no plain `send`."""
    presence = Presence.of(home)
    rows = (
        _row(thread, summary.key, presence)
        for summary in islice(summaries(home), None if everything else TREES_SEARCHED)
        for thread in reversed(summary.threads)
        if not thread.cleaned and (everything or thread.kind != "default" or thread.standing.owner)
    )
    shown = list(rows) if everything else [*islice(rows, LIST_LIMIT), *active_threads(home)]
    return sorted({row.id + row.session_id: row for row in shown}.values(), key=_created, reverse=True)


def active_threads(home: Home) -> list[ThreadRow]:
    """Those that run or wait here, newest first."""
    presence = Presence.of(home)
    rows = (_row(thread, summary.key, presence) for summary in unsettled(home) for thread in summary.threads)
    return sorted((row for row in rows if row.status in ("running", "waiting")), key=_created, reverse=True)


def _created(row: ThreadRow) -> datetime:
    return row.created_at


def _row(thread: ThreadSummary, key: str, presence: Presence) -> ThreadRow:
    standing = presence.judge(thread.standing)
    return ThreadRow(
        qualified(thread.id, key),
        standing.status,
        standing.stop_reason,
        standing.waiting_for,
        thread.approved,
        thread.template,
        thread.message,
        thread.active,
        thread.steps,
        thread.cost_usd,
        thread.cost_usd or thread.partial_cost_usd,
        thread.historical_usd,
        thread.historical_unknown,
        qualified(thread.session, key),
        thread.run,
        thread.parent,
        thread.task,
        thread.created_at,
        thread.updated_at,
    )


def thread_status(home: Home, id: str, output_limit: int | None = None) -> ThreadView:
    """With a limit, each step's output is shortened to about that many characters; 0 leaves it out."""
    if not id.startswith("thr_"):
        raise not_found(id, "thr")
    presence, tree = Presence.of(home), find(home, id, *FOLDS, Inboxes, KeptValues)
    return thread_view(tree, tree.state(Threads)[plain(id)], presence, f"{home.root}/", output_limit)


def thread_view(
    tree: Tree, thread: Thread, presence: Presence, base: str = "", output_limit: int | None = None
) -> ThreadView:
    """`base` goes before paths. Without one, this is the Home's file, which repeats nothing inherited."""
    standing = presence.judge(thread_standing(tree, thread))
    created, ending, totals = thread.created, thread.ending, thread_totals(tree, thread)
    active = thread.at[0] if thread.at and standing.status not in ("completed", "aborted") else None
    sessions, results = tree.state(Sessions), _results(tree, thread)
    steps = [_step(step, results.get(step.number), standing.status, output_limit) for step in thread.steps]
    message, warnings = _message(tree, thread) if base else (created.message, [])
    warnings += [*thread.warnings, *_hook_failures(thread)]
    asked = [] if ending else tree.state(Waits).unanswered()
    return ThreadView(
        id=qualified(thread.id, tree.key),
        status=standing.status,
        stop_reason=standing.stop_reason,
        note=ending.note if ending else "",
        approved=ending.approved if ending else thread.approved,
        exit_code=ending.exit_code if ending else None,
        waiting_for=standing.waiting_for,
        wait=None if ending else thread.round.wait,
        gate=None if thread.open_gate is None else gate_id(qualified(thread.id, tree.key), thread.gates),
        questions=[each for each in asked if sessions.descends(each.session, thread.session)],
        kind=created.kind,
        channel=created.metadata.channel,
        template_name=created.template,
        user_message=message,
        session_id=qualified(thread.session, tree.key),
        run_id=thread.run,
        parent_id=created.parent,
        children=thread.children,
        forked_from=created.inherited.origin.thread if created.inherited else None,
        inherited_steps=thread.inherited_steps,
        workspace=created.workspace,
        workspace_path=f"{base}tmp/threads/{thread.id}" if thread.artifact_path else None,
        artifact_path=base + thread.artifact_path if thread.artifact_path else None,
        agents=_slots(recall(tree, thread.definition, Template), steps),
        active_agent=active.agent if active else None,
        active_stage=active.stage if active else None,
        steps=steps,
        iteration_counts=thread.counts,
        total_cost_usd=known_cost(totals),
        accounting=totals.accounting(),
        metadata=_metadata(tree, thread),
        abort_reason=ending.note if ending and ending.status == "aborted" else None,
        warnings=warnings,
        undone=thread.undone,
        landed=thread.landed,
        created_at=thread.created_at,
        updated_at=thread.updated_at,
        ended_at=thread.ended_at,
        journal_offset=tree.size,
    )


def _message(tree: Tree, thread: Thread) -> tuple[str, list[str]]:
    """With a warning, if only the ends that a fork has of it can be read."""
    try:
        return user_message(tree, thread.created), []
    except DamageError as error:
        return thread.created.message, [str(error)]


def _hook_failures(thread: Thread) -> list[str]:
    failed = (hook for hook in thread.hooks if hook.error)
    return [f"The {hook.started.phase} hook `{hook.started.command}` failed: {hook.error}" for hook in failed]


def _results(tree: Tree, thread: Thread) -> dict[int, StepFinished]:
    offsets = dict.fromkeys(step.finished.offset for step in thread.steps if step.finished)
    return {event.step: event for event in tree.events_in(offsets, StepFinished) if event.thread == thread.id}


def _step(step: Step, result: StepFinished | None, thread_status: str, limit: int | None) -> StepView:
    ended = step.finished.at if step.finished else None
    if result:
        status = "dropped" if result.dropped else "completed"
    else:
        status = thread_status if thread_status in ("running", "waiting", "cancelled") else "interrupted"
    output = result.text if result and limit != 0 else None
    return StepView(
        step.number,
        step.started.endpoint.agent,
        step.started.endpoint.stage,
        status,
        step.started.session,
        shorten(output, limit) if output and limit else output,
        step.cost_usd,
        milliseconds(step.started_at, ended),
        step.started_at,
        ended,
        result.modified if result else (),
    )


def milliseconds(start: datetime, end: datetime | None) -> int | None:
    return round((end - start).total_seconds() * 1000) if end else None


def _slots(template: Template, steps: list[StepView]) -> dict[str, AgentSlot]:
    slots = {name: AgentSlot(None, "idle", agent.persist_session) for name, agent in template.agents.items()}
    for name, step in {step.agent: step for step in steps}.items():
        slots[name] = AgentSlot(step.session_id, step.status, name in slots and slots[name].persist_session)
    return slots


def _metadata(tree: Tree, thread: Thread) -> ThreadMetadata:
    given, task = thread.created.metadata, thread.task
    return ThreadMetadata(
        given.schedule_task_id,
        given.trigger,
        task.project if task else None,
        task.id if task else None,
        [mail.text for mail in tree.state(Inboxes).pending(thread.session)],
    )
