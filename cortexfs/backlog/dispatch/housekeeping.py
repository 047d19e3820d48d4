"""What the dispatcher looks after beside starting work: stray threads, spent worktrees, old rows."""

import logging
from collections.abc import Collection
from functools import partial

from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.dispatch.host import Host
from cortexfs.backlog.projects import Project
from cortexfs.backlog.readiness import archivable
from cortexfs.errors import CortexError

LOG = logging.getLogger(__name__)


class Housekeeper:
    def __init__(self, desk: Desk, host: Host) -> None:
        self._desk = desk
        self._host = host
        self._kept: set[tuple[str, str]] = set()
        """Merged tasks whose worktree could not be removed. The user has been told."""
        self._slips: set[tuple[str, str]] = set()

    def warn_of_slips(self, project: Project) -> None:
        """Each once, however many rows have it."""
        for slip, warning in project.warnings():
            if (project.name, slip.problem) not in self._slips:
                self._slips.add((project.name, slip.problem))
                LOG.warning("%s", warning)

    async def end_threads(self, project: Project, board: Board, busy: Collection[tuple[str, str]]) -> None:
        """Those whose task was blocked, completed or removed under them, and those cut off as they ended."""
        for id, work in board.work.items():
            if work.thread and work.unsettled and not (work.claim and id in board.tasks):
                await self._host.cancel(work.thread, work.sessions[-1])
                await self._desk.change(project, partial(_forget_thread, id))
                self._desk.announce()
            elif work.thread and work.closing and (project.name, id) not in busy:
                try:
                    await self._host.finish(work.thread, work.sessions[-1])
                except CortexError as error:
                    LOG.warning("The thread %s of task %s could not end: %s", work.thread, id, error)
                await self._desk.change(project, partial(_note_closed, id))

    async def tidy(self, board: Board, busy: Collection[tuple[str, str]]) -> None:
        project = self._desk.project(board.project)
        for id, work in board.work.items():
            key = (project.name, id)
            if work.merged and work.worktree and key not in busy and key not in self._kept:
                reason = await self._desk.remove_merged_worktree(project, id, board)
                if reason is not None:
                    LOG.warning("The worktree of task %s is kept: %s", id, reason)
                    self._kept.add(key)
        days = self._desk.config.current.settings.backlog.archive_after_days
        if not busy and archivable(board, days):
            try:
                await self._desk.archive(project, days)
            except CortexError as error:
                LOG.warning("Finished tasks stay in the live file: %s", error)


def _note_closed(id: str, board: Board) -> None:
    board.record(id, closing=False)


def _forget_thread(id: str, board: Board) -> None:
    board.record(id, unsettled=False, claim=None, claimed_at=None)
