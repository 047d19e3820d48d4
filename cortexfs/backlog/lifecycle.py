"""A task's way from open to done, and back."""

import os

from msgspec.structs import replace

from cortexfs.backlog.board import CLAIMANT, Board
from cortexfs.backlog.code import Code
from cortexfs.backlog.records import Delivery, Ended, Verdict
from cortexfs.backlog.stranded import is_stranded, stand_in
from cortexfs.backlog.task import stamp
from cortexfs.errors import ConflictError, CortexError
from cortexfs.workspaces.branches import MergeConflictError

MAX_FAILURES = 3
MAX_REWORK_ROUNDS = 2
MAX_NOTE = 500
CANCELLED = "Its thread was cancelled."
DISCARDED = "Its work was discarded."


def claim(board: Board, id: str, identity: str) -> str:
    """Each claim is new, so a worker that held an earlier one can finish nothing."""
    token, at = f"{CLAIMANT}{identity}:{os.urandom(4).hex()}", stamp(board.now)
    board.update(id, claimed_by=token, claimed_at=at)
    board.record(id, claim=token, claimed_at=at, demand=board[id].demand)
    board.tell("Start", id)
    return token


def complete(board: Board, id: str, code: Code, note: str | None = None) -> bool:
    """Commit the task's work and mark it done. False if a merge conflict came in between."""
    if board[id].done:
        return True
    code.commit(board, id)
    if not board.judge(board[id]) and not _merge(board, id, code):
        return False
    _mark_done(board, id, note)
    return True


def complete_by_hand(board: Board, id: str, code: Code, note: str | None) -> None:
    if is_stranded(board, id):
        _merge_stranded(board, id, code, note)
    elif board.work_on(id).claim:
        # Its agent is in the middle of an edit, so its work stays on its own branch.
        board.record(id, change=None)
        _mark_done(board, id, note)
    else:
        complete(board, id, code, note)


def _merge_stranded(board: Board, id: str, code: Code, note: str | None) -> None:
    """A conflict goes to the person, who has taken the task away from its agent."""
    _require_stopped(board, id)
    if id not in board.tasks:
        board.add(stand_in(id))
    code.commit(board, id)
    try:
        code.merge(board, id)
    except MergeConflictError as conflict:
        ref = board.work_on(id).worktree
        assert ref
        assert ref.worktree
        raise ConflictError(
            f"{conflict} To resolve it yourself: `task land`, then `git merge {ref.worktree.branch}` in "
            f"your checkout, and once that is committed, `task discard {id}`."
        ) from conflict
    if board[id].done:
        board.tell("Merge the work of", id)
    else:
        _mark_done(board, id, note)


def _require_stopped(board: Board, id: str) -> None:
    if board.work_on(id).unsettled:
        raise ConflictError(
            f"The thread of task {id} has not been stopped yet. A running server does that in a moment, "
            "and otherwise `cortexfs task run`. Then try again."
        )


def discard(board: Board, id: str, code: Code) -> str:
    """Drop a task's unmerged work. Returns the commit that held it."""
    work = board.work_on(id)
    if id not in board.tasks:
        _require_stopped(board, id)
    elif work.claim:
        raise ConflictError(f"Task {id} is running. Block it first.")
    if work.merged or not work.worktree:
        raise ConflictError(
            f"Task {id} has no unmerged work. Without an id, `task discard` drops what is merged."
        )
    tip = code.drop(work.worktree)
    board.record(id, worktree=None, change=None, conflicts=0, claim=None, claimed_at=None)
    if id not in board.tasks:
        board.story.append(f"Discard the work of {board.project}/{id}, whose row was deleted")
        return tip
    board.tell("Discard the work of", id)
    if board[id].live or (board[id].done and board.awaits_verdict(board[id])):
        reopen(board, id, "")
        block(board, id, DISCARDED)
    else:
        # The tasks that waited for that work are given this note.
        board.update(id, completed_note=_brief(f"{DISCARDED} {board[id].completed_note or ''}"))
    return tip


def _mark_done(board: Board, id: str, note: str | None) -> None:
    board.release(id)
    board.update(
        id, status="done", blocked_by=None, completed_at=stamp(board.now), completed_note=_brief(note)
    )
    board.record(id, failures=0, feedback="", demand=board[id].demand)
    board.tell("Complete", id, _brief(note))


def block(board: Board, id: str, reason: str) -> None:
    if board[id].done:
        raise ConflictError(f"Task {id} is done. Reopen it with `task uncomplete` first.")
    if not reason.strip():
        raise CortexError("Say why the task is blocked.")
    board.release(id)
    board.update(id, blocked_by=_brief(reason))
    board.record(id, ended=Ended("blocked", stamp(board.now), reason))
    board.tell("Block", id, _brief(reason))


def unblock(board: Board, id: str, note: str | None = None) -> None:
    task = board[id]
    if task.blocked_by:
        answer = f"\n\nIt was unblocked with this note:\n\n{note}" if note else ""
        reopen(board, id, f"An earlier attempt was blocked: {task.blocked_by}{answer}")
        board.record(id, conflicts=0)
        board.tell("Unblock", id, note)


def uncomplete(board: Board, id: str, note: str | None = None) -> None:
    if board[id].done:
        reopen(board, id, "The task was done once, and has been reopened." + (f"\n\n{note}" if note else ""))
        board.record(id, conflicts=0)
        board.tell("Reopen", id, note)


def reopen(board: Board, id: str, feedback: str) -> None:
    board.release(id)
    board.update(id, status="open", blocked_by=None, completed_at=None, completed_note=None)
    board.record(id, ended=None, failures=0, merged=False, feedback=feedback)


def fail(board: Board, id: str, cause: str) -> None:
    failures = board.work_on(id).failures + 1
    board.record(id, failures=failures)
    if failures >= MAX_FAILURES:
        block(board, id, f"Failed {failures} times in a row: {cause}")


def set_paused(board: Board, id: str, paused: bool) -> None:
    if board[id].paused != paused:
        board.update(id, paused=paused)
        board.tell("Pause" if paused else "Resume", id)


def approve(board: Board, id: str) -> None:
    if not board[id].approved_at:
        board.update(id, approved_at=stamp(board.now))
        board.tell("Approve", id)


def judge(board: Board, id: str, verdict: Verdict, note: str, code: Code) -> str:
    """Give a verdict on a child's latest delivery. Returns what follows from it."""
    task, delivery = board[id], board.delivery(board[id])
    if delivery and delivery.verdict == verdict and not board.awaits_verdict(task):
        return f"Task {id} has been {verdict} already."
    if delivery is None or not board.awaits_verdict(task):
        raise ConflictError(f"Task {id} has delivered nothing that awaits a manager's verdict.")
    judged = replace(delivery, verdict=verdict, verdict_at=stamp(board.now), verdict_note=note or None)
    if verdict == "rejected":
        return _reject(board, judged, note)
    if task.done and not _merge(board, id, code):
        # The verdict was on work that cannot be used as it is, so it waits for the next delivery.
        outcome = (
            "is blocked" if board[id].blocked_by else "was reopened to resolve that, and will deliver again"
        )
        return f"Task {id} conflicts with work accepted earlier, so it was not accepted. It {outcome}."
    board.deliver(task, judged)
    board.tell("Accept", id, note)
    if is_stranded(board, id):
        return f"Task {id} is accepted, but its work is not merged: it was marked done by hand."
    if task.done:
        return f"Task {id} is accepted.{_share(board, task.parent, code)}"
    return f"Task {id} stays blocked, by your decision. Tasks that depend on it still cannot start."


def _share(board: Board, manager: str | None, code: Code) -> str:
    """Let the manager see accepted work in its own worktree."""
    worktree = board.work_on(manager or "").worktree
    try:
        if worktree:
            code.follow(worktree)
    except CortexError as error:
        return f" Its changes are merged, but could not be brought into the manager's workspace: {error}"
    return ""


def _reject(board: Board, judged: Delivery, note: str) -> str:
    id = judged.child
    if not note.strip():
        raise CortexError("A rejection needs a note that says what is missing.")
    board.tell("Reject", id, note)
    reopen(board, id, f"The manager rejected the last result, with this note:\n\n{note}")
    if judged.rework_round < MAX_REWORK_ROUNDS:
        board.deliver(board[id], replace(judged, rework_round=judged.rework_round + 1))
        return (
            f"Task {id} is reopened with your note (rework {judged.rework_round + 1} of {MAX_REWORK_ROUNDS})."
        )
    block(board, id, f"Still rejected after {MAX_REWORK_ROUNDS} rounds of rework: {note}")
    board.deliver(board[id], replace(judged, kind="blocked", delivered_at=stamp(board.now)))
    return f"Task {id} has had {MAX_REWORK_ROUNDS} rounds of rework and is now blocked. Replan, or escalate."


def _merge(board: Board, id: str, code: Code) -> bool:
    try:
        code.merge(board, id)
    except MergeConflictError as conflict:
        files = ", ".join(conflict.files)
        conflicts = board.work_on(id).conflicts + 1
        reopen(board, id, f"The work is done, but it conflicts with other tasks' work in {files}.")
        board.record(id, conflicts=conflicts)
        if conflicts > 1:
            block(board, id, f"Its changes still conflict with the project's branch in {files}.")
        else:
            board.tell("Send back", id, f"It conflicts in {files}.")
        return False
    return True


def _brief(text: str | None) -> str | None:
    line = " ".join((text or "").split())
    return (line if len(line) <= MAX_NOTE else line[: MAX_NOTE - 1] + "…") or None
