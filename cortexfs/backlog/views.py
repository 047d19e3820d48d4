"""Tasks as commands and the API show them."""

from typing import Any

import msgspec

from cortexfs.backlog.board import Board
from cortexfs.backlog.projects import Project
from cortexfs.backlog.readiness import standing
from cortexfs.backlog.stranded import advice, is_stranded, stand_in, stranded
from cortexfs.backlog.task import Task
from cortexfs.home.git import PLAIN_DIFF, Git
from cortexfs.home.model import Shape
from cortexfs.record.masking import masked_patch, masked_text
from cortexfs.record.secrets import Secrets
from cortexfs.threads.task_folder import manager_folder

MAX_CHECKPOINTS = 200
MAX_NESTING = 50
_PROSE = ("text", "why", "done-when", "plan", "blocked-by", "completed-note", "reason", "result", "outcome")
"""Ids and names are never masked: a test password may be the project's name, which commands need."""

TaskView = dict[str, Any]
"""Every key of `TASKS.yaml` that we know, and `project`, `state`, `reason`, `verdict` and `threadId`."""


class Checkpoint(Shape, frozen=True):
    commit: str
    at: str
    message: str
    diff: str


def view(board: Board, task: Task) -> TaskView:
    state, reason = standing(board, task) if task.id in board.tasks else ("done", "archived")
    delivery = board.delivery(task)
    keys: TaskView = msgspec.to_builtins(task)
    return keys | {
        "project": board.project,
        "state": state,
        "reason": reason,
        "verdict": delivery.verdict if delivery else None,
        "threadId": board.work_on(task.id).thread,
    }


def masked(task: TaskView, secrets: Secrets) -> TaskView:
    return task | {key: masked_text(task[key], secrets) for key in _PROSE if task.get(key)}


def listing(project: Project, *, finished: bool) -> list[TaskView]:
    """The last added first. A task whose work is stranded is listed whatever became of its row."""
    board = project.read()
    strays = {id: _stranded(project, board, id) for id in stranded(board)}
    tasks = reversed(((project.archived() if finished else {}) | board.tasks).values())
    rows = (view(board, task) for task in tasks if task.id not in strays and (finished or not task.done))
    return [*strays.values(), *rows]


def _stranded(project: Project, board: Board, id: str) -> TaskView:
    return view(board, board.tasks.get(id) or stand_in(id)) | {
        "state": "done" if id in board.tasks else "deleted",
        "reason": advice(project.home, board, id),
        "stranded": True,
    }


def details(project: Project, board: Board, id: str) -> TaskView:
    work = board.work_on(id)
    if is_stranded(board, id):
        shown = _stranded(project, board, id)
    else:
        shown = view(board, board.tasks.get(id) or project.archived()[id])
    worktree = work.worktree.worktree if work.worktree else None
    artifact = manager_folder(project.home, project.name, id) / "artifact.md"
    return shown | {
        "children": [child.id for child in board.children(id)],
        "result": (work.ended.note if work.ended and shown["blocked-by"] else work.result) or None,
        "sessions": work.sessions,
        "branch": worktree.branch if worktree else None,
        "worktree": str(project.home.worktrees / worktree.name) if worktree else None,
        "artifactPath": str(artifact) if artifact.exists() else None,
    }


def nested(board: Board, id: str, secrets: Secrets, above: frozenset[str] = frozenset()) -> TaskView:
    """A tree made deeper by hand than `MAX_NESTING` is cut off there."""
    above |= {id}
    below = [child.id for child in board.children(id) if child.id not in above and len(above) < MAX_NESTING]
    children = [nested(board, child, secrets, above) for child in below]
    return masked(view(board, board[id]), secrets) | {"children": children}


def roots(board: Board, *, finished: bool) -> list[str]:
    tops = [task.id for task in board if task.parent not in board.tasks]
    return [id for id in tops if finished or not all(board[each].done for each in board.family(id))]


def checkpoints(project: Project, id: str, secrets: Secrets) -> list[Checkpoint]:
    """The history of a manager's artifact, newest first."""
    home = project.home
    artifact = manager_folder(home, project.name, id) / "artifact.md"
    options = ("-p", *PLAIN_DIFF, f"--max-count={MAX_CHECKPOINTS}", "--format=%x00%H%x00%cI%x00%B%x00")
    log = Git.pinned(home.root, home.root / ".git").raw("log", *options, "--", str(artifact))
    fields = [field.strip("\n") for field in log.decode(errors="replace").split("\0")[1:]]
    commits = (fields[start : start + 4] for start in range(0, len(fields) - 3, 4))
    return [
        Checkpoint(commit, at, masked_text(message, secrets), masked_patch(diff, secrets))
        for commit, at, message, diff in commits
    ]
