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


def stand_in(id: str) -> Task:
    """In place of a row that was deleted."""
    return Task(id, f"The work of the deleted task {id}")


def advice(home: Home, board: Board, id: str) -> str:
    """Where the work is, and the commands that settle it."""
    ref = board.work_on(id).worktree
    assert ref
    assert ref.worktree
    target = f"{shlex.quote(id)} --project {board.project}"
    return (
        f"{'It is marked done' if id in board.tasks else 'Its row was deleted'}, but its work is not merged. "
        f"That is in {home.worktrees / ref.worktree.name}, on the branch {ref.worktree.branch}. "
        f"`cortexfs task diff {target}` shows it, `cortexfs task complete {target}` merges it for "
        f"`task land`, and `cortexfs task discard {target}` drops it."
    )
