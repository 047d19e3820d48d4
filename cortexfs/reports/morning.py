"""The morning's summary: what ended, what needs a person, what it cost, and what to type next."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import partial

from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.findings import Noted, findings
from cortexfs.backlog.projects import Project
from cortexfs.backlog.readiness import State, standing
from cortexfs.backlog.records import Work
from cortexfs.backlog.stranded import advice, stranded
from cortexfs.backlog.task import Task
from cortexfs.errors import ConflictError, CortexError, DamageError, NotFoundError
from cortexfs.home.lock import read_owner
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting
from cortexfs.record.kept import KeptValues
from cortexfs.record.masking import masked_text
from cortexfs.reports.lookup import find
from cortexfs.reports.standing import Presence
from cortexfs.reports.stats import spent_in, spent_since
from cortexfs.reports.summaries import FOLDS, known_cost
from cortexfs.reports.threads import ThreadView, thread_view
from cortexfs.sessions.state import Inboxes
from cortexfs.threads.state import Threads


class TaskReport(Shape, frozen=True):
    id: str
    text: str
    state: State
    note: str
    thread: str | None
    branch: str | None
    """Where its work is, while that is not merged."""
    cost_usd: Decimal | None
    denials: list[str]
    rules: list[str]
    assumptions: list[str]
    awaits_approval: bool
    """Its thread stands at an approval, whose question is the note."""
    warnings: list[str]
    """Those of its latest thread, such as for changes that no reviewer saw."""


class ProjectReport(Shape, frozen=True):
    project: str
    branch: str
    unlanded_files: list[str]
    tasks: list[TaskReport]
    """Those that ended in the period, run now, or need a person."""
    queued: int
    problems: list[str]
    next: list[str]


class Report(Shape, frozen=True):
    since: datetime
    projects: list[ProjectReport]
    accounting: Accounting
    """Of the whole Home in the period, tasks or not."""


def make_report(desk: Desk, since: datetime) -> Report:
    projects = [_project(desk, project, since) for project in desk.projects()]
    return Report(since, projects, spent_since(desk.home, since).accounting())


def _project(desk: Desk, project: Project, since: datetime) -> ProjectReport:
    try:
        board = project.read()
    except CortexError as error:
        return ProjectReport(project.name, project.branch, [], [], 0, [str(error)], ["cortexfs task lint"])
    problems = [f"Task {id}: {fault}." for id, fault in project.faults(board, desk.knows_template)]
    problems += [f"Task {id}: {advice(desk.home, board, id)}" for id in stranded(board)]
    try:
        files = desk.code(project).unlanded_files()
    except CortexError as error:
        files = []
        problems.append(str(error))
    shown = [_task(desk, board, task, since) for task in board if _is_news(board, task, since)]
    queued = sum(task.live for task in board) - sum(board[task.id].live for task in shown)
    commands = list(_commands(project.name, shown, landable=bool(files)))
    if read_owner(desk.home) is None and any(
        standing(board, task).state in ("ready", "claimed") for task in board
    ):
        commands.append(f"cortexfs task run --project {project.name}")
    return ProjectReport(project.name, project.branch, files, shown, queued, problems, commands)


def _is_news(board: Board, task: Task, since: datetime) -> bool:
    state = standing(board, task).state
    if state == "done":
        return (at := board.finished_at(task)) is not None and at >= since
    return state in ("blocked", "unapproved", "claimed", "delivered")


def _task(desk: Desk, board: Board, task: Task, since: datetime) -> TaskReport:
    work = board.work_on(task.id)
    state, reason = standing(board, task)
    note = task.completed_note or "" if state == "done" else reason
    noted, view, errors = _read_journals(desk.home, work)
    found = findings(noted, since)
    question = view.wait.question if state == "claimed" and view and view.gate and view.wait else None
    branch = work.worktree.worktree.branch if work.worktree and work.worktree.worktree else None
    cost = known_cost(spent_in(desk.home, work.sessions))
    mask = partial(masked_text, secrets=desk.secrets)
    return TaskReport(
        task.id,
        mask(task.title),
        state,
        mask(" ".join(filter(None, [question or note, *errors]))),
        work.thread,
        None if work.merged else branch,
        cost,
        [*map(mask, found.denials)],
        [*map(mask, found.rules)],
        [*map(mask, found.assumptions)],
        question is not None,
        view.warnings if view else [],
    )


def _read_journals(home: Home, work: Work) -> tuple[list[Noted], ThreadView | None, list[str]]:
    """Each once: their findings, the latest thread, and why any could not be read."""
    noted, view, errors = [], None, []
    for session in work.sessions:
        folds = (*FOLDS, Inboxes, KeptValues) if session == work.sessions[-1] else ()
        try:
            presence, tree = Presence.of(home), find(home, session, Noted, *folds)
            noted.append(tree.state(Noted))
            if folds and (thread := tree.state(Threads).by_id.get(work.thread or "")):
                view = thread_view(tree, thread, presence, output_limit=0)
        except NotFoundError:
            continue  # The user has deleted it.
        except (ConflictError, DamageError) as error:
            errors.append(str(error))
    return noted, view, errors


def _commands(project: str, tasks: list[TaskReport], *, landable: bool) -> Iterator[str]:
    if landable:
        yield f"cortexfs task diff --project {project}"
        yield f"cortexfs task land --project {project}"
    for task in tasks:
        target = f"{shlex.quote(task.id)} --project {project}"
        if task.state == "blocked":
            yield f"cortexfs task show {target}"
            yield f"cortexfs task unblock {target} --note '...'"
        elif task.state == "unapproved":
            yield f"cortexfs task approve {target}"
        elif task.awaits_approval:
            yield f"cortexfs thread reply {task.thread} approve"
