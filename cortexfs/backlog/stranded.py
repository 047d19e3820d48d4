"""Work that no task will merge any more: its row was deleted, or it was called done without a merge."""

import shlex

from cortexfs.backlog.board import Board
from cortexfs.backlog.task import Task
from cortexfs.home.paths import Home


def is_stranded(board: Board, id: str) -> bool:
    work, task = board.work_on(id), board.tasks.get(id)
    if work.worktree is None or work.merged:
        return False
    return task is None or (task.done and not board.awaits_verdict(task))


def stranded(board: Board) -> list[str]:
    return [id for id in board.work if is_stranded(board, id)]


def dependents(board: Board, id: str) -> list[str]:
    """The tasks that cannot go on without its work. Its manager can."""
    parent = board.tasks[id].parent if id in board.tasks else None

    def waits(task: Task) -> bool:
        if task.id == parent:
            return not task.is_manager and (id in task.depends_on or task.claimed_by is not None)
        return id in task.depends_on and task.claimed_by is None

    return [task.id for task in board if task.live and waits(task)]


def stand_in(id: str) -> Task:
    """In place of a row that was deleted."""
    return Task(id, f"The work of the deleted task {id}")


def advice(home: Home, board: Board, id: str) -> str:
    """Where the work is, and the commands that settle it."""
    ref = board.work_on(id).worktree
    assert ref
    assert ref.worktree
    target, waiting = _target(board, id), ", ".join(dependents(board, id))
    return (
        f"{'It is marked done' if id in board.tasks else 'Its row was deleted'}, but its work is not merged. "
        f"That is in {home.worktrees / ref.worktree.name}, on the branch {ref.worktree.branch}. "
        f"`cortexfs task diff {target}` shows it, `cortexfs task complete {target}` merges it for "
        f"`task land`, and `cortexfs task discard {target}` drops it."
    ) + (f" Waiting for that: {waiting}." if waiting else "")


def way_out(board: Board, id: str) -> str:
    """For a task that waits for this one."""
    target = _target(board, id)
    return f"the work of {id} is not merged: `task complete {target}` or `task discard {target}`"


def _target(board: Board, id: str) -> str:
    return f"{shlex.quote(id)} --project {board.project}"
