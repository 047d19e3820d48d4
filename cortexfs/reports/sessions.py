"""Sessions and delegations as users read them."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from cortexfs.delegation.events import PluginOwner, WorktreeSettled
from cortexfs.delegation.outputs.progress import Progress, progress_of
from cortexfs.delegation.state import Delegation, Delegations, results
from cortexfs.errors import NotFoundError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting, Ledger, Totals
from cortexfs.record.conversation import Conversations
from cortexfs.record.kept import KeptValues
from cortexfs.record.tree import Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.lookup import find, not_found, plain, qualified
from cortexfs.reports.results import run_record
from cortexfs.reports.standing import Presence, Standing, run_standing
from cortexfs.reports.summaries import FOLDS, Summary, all_summaries, known_cost, summaries
from cortexfs.reports.threads import LIST_LIMIT
from cortexfs.reports.transcript import PREVIEW
from cortexfs.sessions.events import MailQueued
from cortexfs.sessions.state import Inboxes, RunRecord, Sessions, Spend
from cortexfs.text import shorten
from cortexfs.threads.state import Threads
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces

SESSION_FOLDS = (*FOLDS, Conversations, Delegations, Inboxes, KeptValues)


class SessionRow(Shape, frozen=True):
    id: str
    title: str
    agent: str
    status: str
    stop_reason: str | None
    workspace: WorkspaceRef | None
    run_id: str | None
    thread_id: str | None
    sessions: int
    """Itself and its descendants."""
    cost_usd: Decimal | None
    known_cost_usd: Decimal
    historical_usd: Decimal
    """Spent elsewhere, before an import. It is no part of the other two."""
    historical_unknown: int
    """How many imported attempts that lacks, since their cost is unknown."""
    created_at: datetime | None
    updated_at: datetime | None
    damage: str | None


class RunRow(Shape, frozen=True):
    id: str
    status: str
    stop_reason: str | None
    exit_code: int | None
    error: str | None
    thread_id: str | None
    cost_usd: Decimal | None
    started_at: datetime
    ended_at: datetime | None


class DelegationRow(Shape, frozen=True):
    id: str
    session_id: str
    parent_id: str
    parent_call_id: str | None
    run_id: str
    description: str
    agent: str
    role: str
    profile: str
    model: str | None
    category: str | None
    dag_node_id: str | None
    status: str
    error: str | None
    output_mode: str
    output: Any
    cost_usd: Decimal | None
    visible: bool
    notify_parent_on_complete: bool
    delivery_notified_at: datetime | None
    plugin: PluginOwner | None
    worktree: WorktreeSettled | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class DelegationDetail(DelegationRow, frozen=True):
    prompt: str
    progress: Progress


class SessionView(Shape, frozen=True):
    id: str
    parent_id: str | None
    title: str
    agent: str
    status: str
    stop_reason: str | None
    workspace: WorkspaceRef | None
    message_count: int
    children: list[str]
    runs: list[RunRow]
    delegations: list[DelegationRow]
    """Those that this session served."""
    inbox: list[MailQueued]
    accounting: Accounting
    """With its descendants."""
    created_at: datetime
    updated_at: datetime
    journal_offset: int


class SessionViews:
    """The views of one tree's sessions. Delegations' outputs in them are previews."""

    def __init__(self, tree: Tree, presence: Presence) -> None:
        self._tree, self._presence = tree, presence
        self._sessions, self._delegations = tree.state(Sessions), tree.state(Delegations)

    def session(self, id: str) -> SessionView:
        tree, session = self._tree, self._sessions.sessions[id]
        runs = [self._run(run) for run in self._sessions.runs_of.get(id, ())]
        served = self.delegations(self._delegations.served.get(id, ()))
        return SessionView(
            qualified(id, tree.key),
            session.parent and qualified(session.parent, tree.key),
            session.title,
            session.agent,
            served[-1].status if served else runs[-1].status if runs else "idle",
            runs[-1].stop_reason if runs else None,
            session.workspace,
            tree.state(Conversations).count(id),
            [qualified(child, tree.key) for child in self._sessions.children.get(id, ())],
            runs,
            served,
            tree.state(Inboxes).pending(id),
            tree.state(Spend).subtree(id).accounting(),
            session.created_at,
            tree.state(Activity).sessions[id].at,
            tree.size,
        )

    def delegations(self, records: Sequence[Delegation]) -> list[DelegationRow]:
        outputs = {id: end.output for id, end in results(self._tree, records).items()}
        return [self.delegation(record, _preview(outputs.get(record.id))) for record in records]

    def delegation(self, record: Delegation, output: object) -> DelegationRow:
        created, terms = record.created, record.terms(self._tree)
        abandoned = record.active and not self._presence.attends(
            self._sessions.runs[record.run].started.owner
        )
        return DelegationRow(
            record.id,
            qualified(created.session, self._tree.key),
            created.parent,
            created.parent_call,
            record.run,
            created.description,
            self._sessions.sessions[created.session].agent,
            terms.role,
            created.profile,
            created.model,
            terms.category,
            terms.dag_node,
            "interrupted" if abandoned else record.status,
            record.error,
            terms.output.mode,
            output,
            record.cost_usd,
            terms.visible,
            terms.notify and not record.settled,
            record.handed_off_at,
            terms.plugin,
            record.worktree,
            record.stamp.at,
            record.started_at,
            record.ended.at if record.ended else None,
        )

    def _run(self, run: RunRecord) -> RunRow:
        standing, outcome = self._presence.judge(run_standing(self._tree, run)), run.outcome
        return RunRow(
            run.started.id,
            standing.status,
            standing.stop_reason,
            outcome.exit_code if outcome else None,
            outcome.error if outcome else None,
            run.started.thread,
            known_cost(self._tree.state(Ledger).runs.get(run.started.id, Totals())),
            run.stamp.at,
            run.finished_at,
        )


def _preview(output: object) -> object:
    return shorten(output, PREVIEW) if isinstance(output, str) else output


def list_sessions(home: Home, everything: bool = False) -> list[SessionRow]:
    """Roots, newest first. By default, only the most recently active ones."""
    presence, read = Presence.of(home), all_summaries if everything else summaries
    found = islice((each for each in read(home) if each.is_session), None if everything else LIST_LIMIT)
    rows = [session_row(summary, presence) for summary in found]
    return sorted(rows, key=lambda row: row.created_at.timestamp() if row.created_at else 0, reverse=True)


def session_row(summary: Summary, presence: Presence) -> SessionRow:
    standing = Standing("damaged") if summary.damage else presence.judge(summary.standing or Standing("idle"))
    thread = next((each.id for each in reversed(summary.threads) if not each.parent), None)
    spend = summary.spend
    totals = spend[0].totals if len(spend) == 1 else Totals.sum(bucket.totals for bucket in spend)
    return SessionRow(
        summary.key,
        summary.title,
        summary.agent,
        standing.status,
        standing.stop_reason,
        summary.workspace,
        summary.run,
        thread and qualified(thread, summary.key),
        summary.sessions,
        known_cost(totals),
        totals.known,
        totals.historical,
        totals.historical_unknown,
        summary.created_at,
        summary.updated_at,
        summary.damage,
    )


def latest_session(home: Home, workspace_id: str) -> str | None:
    """The conversation that was last active in this folder. A template's root holds none.

    After a merge or a move, several workspaces can lead to one folder, or the right one to none.
    """
    workspaces, astray = Workspaces(home), None
    known = workspaces.known()
    here = known.get(workspace_id)
    for summary in summaries(home):
        ref = summary.workspace
        if ref and summary.is_session and (not summary.threads or summary.threads[0].kind == "default"):
            if ref.id == workspace_id or (here and ref.id in known and known[ref.id].path == here.path):
                return summary.key
            if here and not astray and (ref.scope == here.ref.scope or ref.name == here.ref.name):
                astray = None if workspaces.find(ref) else ref
    if astray:
        raise NotFoundError(
            f"There is no session to continue in this workspace. If it is {astray.name!r} in a new place, "
            f"run `cortexfs data rebind {astray.id}` here first."
        )
    return None


def session_named(home: Home, id: str) -> str:
    """The id itself, or that of the session of the thread, run or delegation that it names."""
    if not id.startswith(("thr_", "run_", "ctx_")):
        return id
    tree, name = find(home, id, Sessions, Threads, Delegations), plain(id)
    if id.startswith("thr_"):
        session = tree.state(Threads)[name].session
    elif id.startswith("run_"):
        session = run_record(tree, name).started.session
    else:
        session = tree.state(Delegations).get(name).created.session
    return qualified(session, tree.key)


def find_session(home: Home, id: str) -> Tree:
    tree = find(home, id, *SESSION_FOLDS)
    if plain(id) not in tree.state(Sessions).sessions:
        raise not_found(id, "ses")
    return tree


def list_delegations(home: Home, session_id: str) -> list[DelegationRow]:
    """Those that the session launched, newest first."""
    presence, tree = Presence.of(home), find_session(home, session_id)
    launched = tree.state(Delegations).by_parent.get(plain(session_id), [])
    return SessionViews(tree, presence).delegations(launched[::-1])


def show_delegation(home: Home, id: str) -> DelegationDetail:
    """With its whole prompt and output."""
    presence, tree = Presence.of(home), find(home, id, *SESSION_FOLDS)
    record = tree.state(Delegations).get(plain(id))
    ended = record.result(tree)
    row = SessionViews(tree, presence).delegation(record, ended.output if ended else None)
    fields = msgspec.structs.asdict(row)
    return DelegationDetail(**fields, prompt=record.prompt(tree), progress=progress_of(tree, record))
