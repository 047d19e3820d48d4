"""One stretch of work on one task: from its claim, or from a pause, until its thread ends or waits."""

import asyncio
import logging
from collections.abc import Callable

from cortexfs.backlog import lifecycle, messages
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.dispatch.host import DailyBudgetError, Host, Started
from cortexfs.backlog.projects import Project
from cortexfs.backlog.readiness import standing
from cortexfs.backlog.records import Work
from cortexfs.config.definitions import DEFAULT_TEMPLATE
from cortexfs.errors import CortexError, Exit, RecordingError
from cortexfs.home.lock import identity
from cortexfs.record.store import folder_of
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import Outcome
from cortexfs.threads.events import TaskRef
from cortexfs.threads.state import Threads
from cortexfs.workspaces.refs import WorkspaceRef

LOG = logging.getLogger(__name__)

RETRY_SECONDS = 1


class Worker:
    def __init__(self, desk: Desk, host: Host, project: Project, id: str) -> None:
        self._desk = desk
        self._host = host
        self._project = project
        self._id = id
        self._code = desk.code(project)
        self._claim = ""

    async def run(self, on_start: Callable[[], None]) -> None:
        _, board = await self._desk.save(self._project, self._take)
        started = await self._begin(board) if self._claim else None
        on_start()
        await self._desk.commit(self._project, board)  # Only now, so that the claim's commit delays nothing.
        if started is None:
            return
        outcome = started if isinstance(started, Outcome) else await started.wait()
        if outcome.exit_code == Exit.RECORDING:
            raise RecordingError(outcome.error)
        if outcome.status != "waiting" and outcome.stop_reason != DailyBudgetError.reason:
            board = await self._desk.change_patiently(
                self._project, lambda board: self._close(board, outcome)
            )
            if board.holds(self._id, self._claim):
                await asyncio.sleep(RETRY_SECONDS * board.work_on(self._id).failures)

    async def _begin(self, board: Board) -> Started | Outcome:
        """The running thread, or why there is none."""
        try:
            return await (self._resume(board) if board.work_on(self._id).unsettled else self._start(board))
        except CortexError as error:
            return Outcome.of_error(error)

    def _take(self, board: Board) -> None:
        """Decided under the project's lock: the task may have changed since it was chosen."""
        task, work = board.tasks.get(self._id), board.work_on(self._id)
        if task and work.claim and work.unsettled:
            self._claim = work.claim
        elif task and not work.unsettled and (work.claim or standing(board, task).state == "ready"):
            self._claim = lifecycle.claim(board, self._id, identity(self._desk.home))
        else:
            self._claim = ""

    async def _start(self, board: Board) -> Started:
        task = board[self._id]
        workspace, found = await self._workspace(board)
        reference = TaskRef(board.project, task.id, self._claim, task.is_manager)
        message = messages.assignment(board, task, found)
        return await self._host.start(task.template or DEFAULT_TEMPLATE, message, reference, workspace)

    async def _workspace(self, board: Board) -> tuple[WorkspaceRef, messages.Inherited]:
        """Where the task works, and what it finds there."""
        versioned = await asyncio.to_thread(self._code.start_branch, board)
        if worktree := board.work_on(self._id).worktree:
            await self._recover(board.work_on(self._id), worktree)
            unresolved = await asyncio.to_thread(self._code.catch_up, worktree)
            base, files = await asyncio.to_thread(self._code.earlier_work, worktree)
            return worktree, messages.Inherited(base, files, unresolved)
        return await self._make_worktree() if versioned else self._code.workspace, messages.Inherited()

    async def _make_worktree(self) -> WorkspaceRef:
        """It is recorded first, so that a kill during its setup leaves none that nothing knows of."""
        name = f"{self._project.name}-{self._id}"
        planned = await self._desk.worktrees.plan(self._code.workspace, name, self._code.ref)
        await self._save(lambda board: board.record(self._id, worktree=planned, change=None, merged=False))
        try:
            await self._host.preparer().make(planned)
        except CortexError:
            await self._save(lambda board: board.record(self._id, worktree=None))
            raise
        return planned

    async def _resume(self, board: Board) -> Started:
        work = board.work_on(self._id)
        assert work.thread
        # A manager is given its children's work as it accepts it. Any other parent gets it on waking.
        if work.worktree and board.children(self._id) and not board[self._id].is_manager:
            await self._host.restore_worktree(work.thread, work.sessions[-1])
            try:
                await asyncio.to_thread(self._code.follow, work.worktree)
            except CortexError as error:
                LOG.warning("Task %s goes on without its children's changes: %s", self._id, error)
        return await self._host.resume(work.thread, work.sessions[-1])

    async def _recover(self, work: Work, worktree: WorkspaceRef) -> None:
        """What the last attempt did not commit is in its thread's snapshots."""
        if not self._desk.workspaces.find(worktree):
            LOG.warning("The worktree of task %s was gone, and is made again.", self._id)
        if work.thread and await asyncio.to_thread(self._last_workspace, work) == worktree:
            await self._host.restore_worktree(work.thread, work.sessions[-1])
            return
        for note in await self._host.preparer().recover(worktree):
            LOG.warning("Task %s: %s", self._id, note)

    def _last_workspace(self, work: Work) -> WorkspaceRef | None:
        """That of the task's last thread, whose record the user may have deleted."""
        folder = folder_of(self._desk.home, work.sessions[-1])
        threads = Tree.read(folder, Threads).state(Threads) if folder.is_dir() else ()
        return next((each.created.workspace for each in threads if each.id == work.thread), None)

    def _close(self, board: Board, outcome: Outcome) -> Board:
        """A thread that concluded has settled its task. This is for those that were stopped from outside."""
        board.record(self._id, closing=False)
        if not board.holds(self._id, self._claim):
            return board
        cause = outcome.error or outcome.stop_reason
        if outcome.status == "cancelled":
            lifecycle.block(board, self._id, lifecycle.CANCELLED)
        elif outcome.exit_code == Exit.FAILED:
            LOG.warning("Task %s failed: %s", self._id, cause)
            lifecycle.fail(board, self._id, cause)
        else:
            lifecycle.block(board, self._id, f"Stopped ({outcome.stop_reason}): {cause}")
        return board

    async def _save(self, edit: Callable[[Board], None]) -> None:
        await self._desk.change_patiently(self._project, edit)
