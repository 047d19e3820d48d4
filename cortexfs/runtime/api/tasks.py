"""Reading and changing tasks. `TASKS.yaml` has a lock of its own, so none of this needs the Home's owner."""

from collections.abc import Callable
from typing import Literal

from cortexfs.backlog import authority, lifecycle, messages, planning, views
from cortexfs.backlog.authority import Caller
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.projects import Project
from cortexfs.backlog.task import Priority
from cortexfs.backlog.views import Checkpoint, TaskView
from cortexfs.config.library import Config
from cortexfs.errors import CortexError
from cortexfs.home.history import History
from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.record.masking import masked_text
from cortexfs.runtime.operations import direct
from cortexfs.runtime.orders import absolute
from cortexfs.runtime.secrets import known_secrets
from cortexfs.threads.backlog import Subtask
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.worktrees import Worktrees

Action = Literal["complete", "uncomplete", "block", "unblock", "pause", "resume", "approve"]


class Selection(Model, frozen=True):
    project: str | None = None
    all: bool = False


class Subtree(Selection, frozen=True):
    task: str | None = None


class ByTask(Model, frozen=True):
    id: str
    project: str | None = None


class Fields(Model, frozen=True):
    """Null leaves a field as it is. Empty text clears it."""

    text: str | None = None
    why: str | None = None
    done_when: str | None = None
    priority: Priority | None = None
    template: str | None = None
    plan: str | None = None
    depends_on: tuple[str, ...] | None = None
    not_before: str | None = None
    approval_needed: bool | None = None
    paused: bool | None = None

    def given(self) -> dict[str, object]:
        values = {name: getattr(self, name) for name in Fields.__struct_fields__}
        return {name: value for name, value in values.items() if value is not None}


class NewTask(Fields, frozen=True):
    project: str | None = None
    parent: str | None = None
    workspace: str | None = None
    """The folder to bind the project to, if it has none yet."""
    caller: Caller | None = None


class Edit(Fields, frozen=True, kw_only=True):
    id: str
    project: str | None = None
    caller: Caller | None = None


class Decomposition(ByTask, frozen=True):
    subtasks: tuple[Subtask, ...] = ()
    caller: Caller | None = None


class Move(ByTask, frozen=True, kw_only=True):
    action: Action
    note: str | None = None
    caller: Caller | None = None


class Judgement(ByTask, frozen=True, kw_only=True):
    verdict: Literal["accepted", "rejected"]
    note: str = ""
    caller: Caller | None = None


class Tree(Shape, frozen=True):
    project: str
    tasks: list[TaskView]
    """Each has its `children`."""
    lines: list[str]


def open_desk(home: Home) -> Desk:
    config, workspaces = Config(home), Workspaces(home)
    history = History(home, lambda data: config.current.secret_in(data))
    return Desk(config, history, workspaces, Worktrees(home, workspaces), known_secrets(config))


@direct("GET", "/v1/tasks")
def list_tasks(home: Home, request: Selection) -> list[TaskView]:
    """Unfinished tasks, the last added first. With `all`, finished and archived ones too."""
    desk = open_desk(home)
    projects = desk.projects(request.project)
    rows = (row for project in projects for row in views.listing(project, finished=request.all))
    return [views.masked(row, desk.secrets) for row in rows]


@direct("GET", "/v1/task-trees")
def task_trees(home: Home, request: Subtree) -> list[Tree]:
    """Each project's unfinished task trees, or the tree under one task."""
    desk, trees = open_desk(home), []
    for project in (
        [desk.locate(request.task, request.project)] if request.task else desk.projects(request.project)
    ):
        board = project.read()
        roots = [request.task] if request.task else views.roots(board, finished=request.all)
        nested = [views.nested(board, id, desk.secrets) for id in roots]
        lines = [masked_text(line, desk.secrets) for line in messages.outline(board, roots)]
        trees.append(Tree(project.name, nested, lines))
    return trees


@direct("GET", "/v1/tasks/{id}")
def show_task(home: Home, request: ByTask) -> TaskView:
    """One task, with its result and where its work is."""
    desk = open_desk(home)
    project = desk.locate(request.id, request.project)
    return _shown(desk, views.details(project, project.read(), request.id))


@direct("GET", "/v1/tasks/{id}/checkpoints")
def task_checkpoints(home: Home, request: ByTask) -> list[Checkpoint]:
    """The commits of a manager's artifact, newest first."""
    desk = open_desk(home)
    return views.checkpoints(desk.locate(request.id, request.project), request.id, desk.secrets)


@direct("POST", "/v1/tasks")
async def add_task(home: Home, request: NewTask) -> TaskView:
    """Add a task, at the top or under `parent`."""
    desk, caller = open_desk(home), request.caller
    desk.require_template(request.template)
    if request.parent:
        project = desk.locate(request.parent, request.project)
    else:
        project = desk.project_to_add_to(request.project)
    values = request.given() | {"parent": request.parent}
    if caller and caller.confined and not request.parent:
        values["approval_needed"] = True  # Outside its own tree no limit binds an agent, so a person does.
    workspace = (
        desk.workspaces.register(absolute(request.workspace)) if request.workspace and not caller else None
    )

    def add(board: Board) -> TaskView:
        authority.check(board, caller, request.parent, "add")
        task = planning.add(board, values, desk.config.current.settings.backlog)
        if workspace and project.binding().workspace is None:
            desk.bind(project, board, workspace)
        return views.view(board, task)

    return _shown(desk, await desk.change(project, add))


@direct("POST", "/v1/tasks/{id}/subtasks")
async def decompose_task(home: Home, request: Decomposition) -> list[TaskView]:
    """Add children, on which the task then depends."""
    desk = open_desk(home)
    for subtask in request.subtasks:
        desk.require_template(subtask.template)

    def add(board: Board) -> list[TaskView]:
        authority.check(board, request.caller, request.id, "add")
        added = planning.add_children(
            board, request.id, request.subtasks, desk.config.current.settings.backlog
        )
        return [views.view(board, task) for task in added]

    subtasks = await desk.change(desk.locate(request.id, request.project), add)
    return [views.masked(task, desk.secrets) for task in subtasks]


@direct("PUT", "/v1/tasks/{id}")
async def edit_task(home: Home, request: Edit) -> TaskView:
    """Change the fields that are given."""
    desk = open_desk(home)
    desk.require_template(request.template)

    def edit(board: Board, project: Project) -> None:
        confined = request.caller is not None and request.caller.confined
        if confined and False in (request.approval_needed, request.paused):
            raise CortexError("Only a person can approve or resume a task.")
        authority.check(board, request.caller, request.id, "edit")
        planning.edit(board, request.id, request.given(), by_agent=confined)

    return await _change(desk, request, edit)


@direct("POST", "/v1/tasks/{id}/state")
async def move_task(home: Home, request: Move) -> TaskView:
    """Complete, reopen, block, unblock, pause, resume or approve a task."""
    desk, id, note = open_desk(home), request.id, request.note

    def move(board: Board, project: Project) -> None:
        authority.check(board, request.caller, id, request.action)
        match request.action:
            case "complete":
                lifecycle.complete_by_hand(board, id, desk.code(project), note)
            case "uncomplete":
                lifecycle.uncomplete(board, id, note)
            case "block":
                lifecycle.block(board, id, note or "Blocked by hand.")
            case "unblock":
                lifecycle.unblock(board, id, note)
            case "pause" | "resume":
                lifecycle.set_paused(board, id, request.action == "pause")
            case "approve":
                lifecycle.approve(board, id)

    task = await _change(desk, request, move)
    if request.action == "complete" and task["status"] != "done":
        raise CortexError(
            f"Task {id} conflicts with its project's branch, so it is {task['state']}, not done."
        )
    return task


@direct("POST", "/v1/tasks/{id}/verdict")
async def judge_task(home: Home, request: Judgement) -> TaskView:
    """Accept or reject the result of a manager's child. `outcome` says what follows."""
    desk = open_desk(home)
    project = desk.locate(request.id, request.project)

    def judge(board: Board) -> TaskView:
        authority.check(board, request.caller, request.id, "verdict")
        outcome = lifecycle.judge(board, request.id, request.verdict, request.note, desk.code(project))
        return views.view(board, board[request.id]) | {"outcome": outcome}

    return _shown(desk, await desk.change(project, judge))


async def _change(desk: Desk, request: ByTask | Edit, edit: Callable[[Board, Project], None]) -> TaskView:
    project = desk.locate(request.id, request.project)

    def apply(board: Board) -> Board:
        edit(board, project)
        return board

    board = await desk.change(project, apply)
    return _shown(desk, views.view(board, board[request.id]))


def _shown(desk: Desk, task: TaskView) -> TaskView:
    return views.masked(task, desk.secrets)
