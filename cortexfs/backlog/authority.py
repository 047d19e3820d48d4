"""What an agent may do to the backlog: shape the tasks below its own, and nothing else."""

from cortexfs.backlog.board import Board
from cortexfs.backlog.stranded import is_stranded
from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.model import Model


class Caller(Model, frozen=True):
    """The agent of a dispatched task, acting through the command line."""

    project: str
    task: str
    thread: str | None = None
    confined: bool = True
    """False for hooks and for agents without a sandbox, which could edit the files themselves."""


def check(board: Board, caller: Caller | None, id: str | None, action: str) -> None:
    """Refuse what this caller may not do to task `id`. A person, who is no caller, may do anything."""
    if caller is None:
        return
    own = (caller.project, caller.task) == (board.project, id)
    if own and action in ("complete", "block") and board.work_on(caller.task).claim:
        raise CortexError(
            "Your task is completed when its thread ends well. To give it up, call thread_abort."
        )
    if id and action == "complete" and is_stranded(board, id):
        raise CortexError(f"A person set the work of task {id} aside, and only a person can merge it.")
    if caller.confined:
        _check_confined(board, caller, id, action)


def _check_confined(board: Board, caller: Caller, id: str | None, action: str) -> None:
    if caller.project != board.project:
        raise CortexError(f"An agent of project {caller.project} cannot change project {board.project}.")
    work = board.work_on(caller.task)
    if not work.claim or (work.unsettled and caller.thread not in (None, work.thread)):
        raise _stale(caller.task)
    if id is None or (action == "add" and id == caller.task):
        return
    if action == "verdict":
        require_child(board, caller.task, id)
    elif action in ("add", "edit", "block", "pause"):
        require_below(board, caller.task, id)
    else:
        raise CortexError(f"Only a person can {action} a task.")


def require_claim(board: Board, id: str, claim: str) -> None:
    if not board.holds(id, claim):
        raise _stale(id)


def require_below(board: Board, own: str, id: str) -> None:
    if own not in board.lineage(id)[1:]:
        raise CortexError(f"Task {id} is not below your task {own}, so it is not yours to change.")


def require_child(board: Board, own: str, id: str) -> None:
    if board[id].parent != own:
        raise CortexError(f"Task {id} is not a child of your task {own}, so it is not yours to judge.")


def _stale(id: str) -> ConflictError:
    return ConflictError(f"This thread no longer holds task {id}, so it cannot change the backlog.")
