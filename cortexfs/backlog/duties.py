"""The backlog as a dispatched thread sees it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from cortexfs.backlog import authority, lifecycle, messages
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.findings import Noted, findings
from cortexfs.backlog.readiness import children_to_await, stalls
from cortexfs.backlog.stranded import is_stranded
from cortexfs.backlog.task import Task
from cortexfs.backlog.tools import BacklogTools
from cortexfs.errors import CortexError, Exit
from cortexfs.record.store import folder_of
from cortexfs.record.tree import Tree
from cortexfs.text import shorten
from cortexfs.threads.backlog import News, Notice, Subtask
from cortexfs.threads.events import Ending, TaskRef, Wait
from cortexfs.threads.state import Thread
from cortexfs.threads.task_folder import manager_folder
from cortexfs.tools.base import Tool

T = TypeVar("T")


class Duties:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def tools(self, thread: Thread) -> Sequence[Tool[Any]]:
        return BacklogTools(self._desk, _task(thread)).all()

    async def begin(self, thread: Thread) -> None:
        task = _task(thread)

        def note(board: Board) -> None:
            authority.require_claim(board, task.id, task.claim)
            if (work := board.work_on(task.id)).thread != thread.id:
                sessions = (*work.sessions, thread.session)
                board.record(task.id, thread=thread.id, unsettled=True, sessions=sessions)

        await self._change(thread, note)

    async def split(self, thread: Thread, subtasks: Sequence[Subtask]) -> Sequence[str]:
        return [task.id for task in await BacklogTools(self._desk, _task(thread)).add_children(subtasks)]

    async def live_children(self, thread: Thread) -> Sequence[str]:
        return await self._change(thread, lambda board: [task.id for task in _live(board, _task(thread).id)])

    async def unjudged(self, thread: Thread) -> Sequence[str]:
        return await self._change(thread, lambda board: [task.id for task in _owed(board, _task(thread).id)])

    async def news(self, thread: Thread, awaited: Sequence[str]) -> News:
        return await self._change(thread, lambda board: news_for(board, _task(thread).id, awaited))

    async def objection(self, thread: Thread) -> Notice | None:
        task = _task(thread)

        def object_to(board: Board) -> Notice | None:
            if not (task.manager and board.holds(task.id, task.claim)):
                return None
            owed, live = _owed(board, task.id), _live(board, task.id)
            return messages.reminder(board, owed, live) if owed or live else None

        return await self._change(thread, object_to)

    async def checkpoint(self, thread: Thread, wait: Wait | None) -> None:
        task = _task(thread)
        awaited = ", ".join((*wait.tasks, *wait.threads)) if wait else ""
        subject = f"Checkpoint {task.project}/{task.id}, step {thread.step_count}: "
        subject += f"waiting for {awaited}" if awaited else "waiting for nothing"
        project = self._desk.project(task.project)
        try:
            tree = "\n".join(messages.outline(await asyncio.to_thread(project.read), [task.id]))
        except CortexError as error:
            tree = str(error)
        paths = [manager_folder(self._desk.home, task.project, task.id), project.folder / "notes"]
        await self._desk.keep(project, paths, f"{subject}\n\n{tree}\n\nThread: {thread.id}")

    async def settle(self, thread: Thread, ending: Ending) -> Ending:
        task = _task(thread)
        hint = await self._missing_permissions(thread) if ending.exit_code != Exit.COMPLETED else ""

        def settle(board: Board) -> Ending:
            if not board.holds(task.id, task.claim):
                work = board.work_on(task.id)
                if work.thread == thread.id and not work.unsettled:
                    return _repeated(board, task.id, ending)
                return _refused(ending, "claim_lost", f"The thread no longer holds task {task.id}.")
            result = shorten(thread.output, messages.MAX_RESULT)
            board.record(task.id, thread=thread.id, unsettled=False, closing=True, result=result)
            try:
                return self._conclude(board, task.id, ending, hint)
            except CortexError as error:
                reason = f"Its work could not be committed and merged: {error}"
                if ending.exit_code == Exit.COMPLETED and ending.reason != "split":
                    reason += " Once that is mended, `task complete` merges it with no new run."
                lifecycle.block(board, task.id, reason)
                return _refused(ending, "not_merged", str(error))

        settled = await self._change(thread, settle)
        notes = self._desk.project(task.project).folder / "notes"
        if notes.is_dir() and any(notes.iterdir()):
            await self._desk.history.commit([notes], f"Keep the notes of {task.project}/{task.id}")
        return settled

    def _conclude(self, board: Board, id: str, ending: Ending, hint: str) -> Ending:
        code = self._desk.code(self._desk.project(board.project))
        owed, live = _owed(board, id), _live(board, id)
        task, awaited = board[id], children_to_await(board, id) if live else []
        if ending.reason == "split" or (
            ending.exit_code == Exit.COMPLETED and awaited and not task.is_manager
        ):
            code.commit(board, id)
            # A child that was typed in is no dependency yet, and its parent would start again at once.
            board.update(id, depends_on=tuple(dict.fromkeys([*task.depends_on, *awaited])))
            board.release(id)
            board.record(id, failures=0, feedback=messages.AFTER_SPLIT)
            board.tell("Split", id)
        elif ending.exit_code != Exit.COMPLETED:
            code.commit(board, id)
            lifecycle.block(board, id, _reason(ending) + hint)
        elif task.is_manager and (owed or live):
            reason = "The manager ended while children were unfinished or had no verdict: "
            reason += ", ".join(child.id for child in (*owed, *live))
            lifecycle.block(board, id, reason)
            return _refused(ending, "unjudged", reason)
        elif board.work_on(id).demand not in (None, task.demand):
            code.commit(board, id)
            lifecycle.reopen(board, id, messages.AFTER_EDIT)
            board.tell("Run again, after an edit,", id)
            return _refused(ending, "task_changed", messages.AFTER_EDIT)
        elif not lifecycle.complete(board, id, code, board.work_on(id).result):
            return _refused(ending, "merge_conflict", board.work_on(id).feedback)
        return ending

    async def _missing_permissions(self, thread: Thread) -> str:
        tree = await asyncio.to_thread(Tree.read, folder_of(self._desk.home, thread.session), Noted)
        rules = findings([tree.state(Noted)]).rules
        return f" To allow what was denied, add to `permissions`: {' '.join(rules[-3:])}" if rules else ""

    async def _change(self, thread: Thread, edit: Callable[[Board], T]) -> T:
        return await self._desk.change_patiently(self._desk.project(_task(thread).project), edit)


def news_for(board: Board, own: str, awaited: Sequence[str]) -> News:
    present = [board[id] for id in awaited if id in board.tasks]
    remaining = [task.id for task in present if task.live or is_stranded(board, task.id)]
    over = (task for task in present if task.id not in remaining)
    ended = {task.id: task for task in (*over, *_owed(board, own))}
    notices = [messages.result(board, task) for task in ended.values()]
    notices += [messages.removal(id) for id in awaited if id not in board.tasks]
    if remaining and all((stuck := stalls(board, own, remaining)).values()):
        notices.append(messages.stall(board, own, stuck))
    return News(notices, remaining)


def _task(thread: Thread) -> TaskRef:
    assert thread.task
    return thread.task


def _live(board: Board, id: str) -> list[Task]:
    return [child for child in board.children(id) if child.live]


def _owed(board: Board, id: str) -> list[Task]:
    return [child for child in board.children(id) if board.awaits_verdict(child)]


def _reason(ending: Ending) -> str:
    what = (
        "Aborted" if ending.status == "aborted" else "Not approved" if ending.approved is False else "Stopped"
    )
    return f"{what} ({ending.reason})" + (f": {ending.note}" if ending.note else ".")


def _repeated(board: Board, id: str, ending: Ending) -> Ending:
    """The task was settled before a crash, or before an agent was added to its thread."""
    task = board.tasks.get(id)
    if task is None or task.done or ending.reason == "split" or ending.exit_code != Exit.COMPLETED:
        return ending
    return _refused(ending, "not_completed", task.blocked_by or board.work_on(id).feedback)


def _refused(ending: Ending, reason: str, note: str) -> Ending:
    return replace(ending, reason=reason, note=note, approved=False)
