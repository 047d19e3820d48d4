"""Starts and resumes tasks whenever something changes that could let one run."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial

from cortexfs.backlog import lifecycle
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.dispatch.host import Host
from cortexfs.backlog.dispatch.housekeeping import Housekeeper
from cortexfs.backlog.dispatch.watching import edits
from cortexfs.backlog.dispatch.worker import Worker
from cortexfs.backlog.projects import Project
from cortexfs.backlog.readiness import is_paused, ready
from cortexfs.backlog.stranded import advice, dependents, stranded
from cortexfs.backlog.task import PRIORITIES, Task, moment
from cortexfs.config.definitions import DEFAULT_TEMPLATE
from cortexfs.errors import CortexError, Exit, RecordingError
from cortexfs.home.lock import identity
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home

LOG = logging.getLogger(__name__)

Key = tuple[str, str]
"""A project and a task."""


class Hold(Shape, frozen=True):
    """Why work that is ready does not start. It starts by itself once the cause is gone."""

    project: str
    task: str | None
    reason: str
    exit_code: int


class Dispatcher:
    def __init__(self, desk: Desk, host: Host, only: str | None = None) -> None:
        self._desk = desk
        self._host = host
        self._only = only
        self._workers: dict[Key, asyncio.Task[None]] = {}
        self._in_place: dict[str, Key] = {}
        """By workspace: the one task that works in a folder without Git."""
        self._keeper = Housekeeper(desk, host)
        self._starting: set[Key] = set()
        """Tasks whose worker has yet to get its thread going."""
        self._broken: dict[Key, str] = {}
        """Tasks whose worker could not even record its failure. They rest until the next sweep."""
        self._changed = asyncio.Event()
        self._passed = asyncio.Event()
        self._looking = False
        self._next_start: datetime | None = None
        self.holds: list[Hold] = []
        desk.listener = self.poke

    def poke(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Dispatch until cancelled. Tasks that are running then keep their claims, to be resumed."""
        watcher = asyncio.create_task(self._watch())
        try:
            await self._desk.history.retry()
            while True:
                self._changed.clear()
                self._looking = True
                await self._pass()
                self._looking = False
                self._passed.set()
                self._passed.clear()
                # Those who wait see this pass's workers before the next collects them.
                await asyncio.sleep(0)
                await self._rest()
        finally:
            tasks = [watcher, *self._workers.values()]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def drained(self, project: str | None = None) -> tuple[list[Key], list[Hold]]:
        """Returns once nothing runs and nothing more can start: what ran, and what is held back."""
        worked: dict[Key, None] = {}
        # A pass that is under way may have read the files before the caller's last change.
        self.poke()
        while True:
            worked |= dict.fromkeys(key for key in self._workers if project in (None, key[0]))
            if self._looking or self._changed.is_set() or self._is_full() or worked.keys() & self._workers:
                await self._passed.wait()
            else:
                return list(worked), [hold for hold in self.holds if project in (None, hold.project)]

    async def _watch(self) -> None:
        async with aclosing(edits(self._desk.home)) as stream:
            async for _ in stream:
                self.poke()

    async def _rest(self) -> None:
        seconds = self._desk.config.current.settings.waiting_sweep_ms / 1000
        if self._next_start:
            seconds = min(seconds, (self._next_start - datetime.now(UTC)).total_seconds())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
                return
        self._broken.clear()
        await self._desk.history.retry()

    async def _pass(self) -> None:
        self._collect_workers()
        holds: list[Hold] = []
        boards: list[Board] = []
        for project in self._desk.projects(self._only):
            try:
                if board := await self._look_at(project):
                    boards.append(board)
            except (CortexError, OSError) as error:
                holds.append(_hold(project.name, None, error))
        holds += await self._dispatch_all(boards)
        holds += (hold for board in boards for hold in _held_by_stranded(self._desk.home, board))
        # Removing a large worktree takes a while, and would keep a new one from being made.
        for board in () if self._starting else boards:
            try:
                await self._keeper.tidy(board, self._workers.keys())
            except (CortexError, OSError) as error:
                holds.append(_hold(board.project, None, error))
        self._next_start = min(_start_times(boards), default=None)
        for reason in {hold.reason for hold in holds} - {hold.reason for hold in self.holds}:
            LOG.warning("Tasks are held back: %s", reason)
        self.holds = holds

    async def _dispatch_all(self, boards: list[Board]) -> list[Hold]:
        holds = [Hold(*key, reason, Exit.FAILED) for key, reason in self._broken.items()]
        refused: set[tuple[str, str | None]] = set()
        for board, task in sorted(self._candidates(boards), key=lambda pair: _urgency(pair[1])):
            if self._is_full():
                break
            # What keeps one new task from starting keeps all of its kind, however many there are.
            kind = (board.project, task.template)
            if (board.project, task.id) in self._broken or kind in refused:
                continue
            try:
                await self._dispatch(board, task)
            except (CortexError, OSError) as error:
                holds.append(_hold(board.project, task.id, error))
                if not task.claimed_by:
                    refused.add(kind)
        return holds

    def _collect_workers(self) -> None:
        for key, worker in list(self._workers.items()):
            if worker.done():
                del self._workers[key]
                self._starting.discard(key)
                if isinstance(error := worker.exception(), RecordingError):
                    raise error
                if error:
                    expected = isinstance(error, CortexError | OSError)
                    LOG.error("Task %s was stopped: %s", key[1], error, exc_info=None if expected else error)
                    self._broken[key] = str(error)
        self._in_place = {place: key for place, key in self._in_place.items() if key in self._workers}

    def _is_full(self) -> bool:
        return len(self._workers) >= self._desk.config.current.settings.backlog.max_concurrent

    async def _look_at(self, project: Project) -> Board | None:
        dispatcher = project.binding().dispatcher
        if dispatcher not in (None, identity(self._desk.home)):
            if any(task.live for task in await asyncio.to_thread(project.read)):
                raise CortexError(
                    f"Another Home dispatches project {project.name}. Once it has stopped doing so, "
                    f"run `cortexfs task run --project {project.name} --take-over`."
                )
            return None
        board = await self._desk.current(project)
        if dispatcher is None and ready(board):
            await self._desk.take_over(project)
        self._keeper.warn_of_slips(project)
        await self._keeper.end_threads(project, board, self._workers.keys())
        return board

    def _candidates(self, boards: list[Board]) -> Iterator[tuple[Board, Task]]:
        for board in boards:
            claimed = [
                task for task in board if board.work_on(task.id).claim and not is_paused(board, task.id)
            ]
            for task in (*claimed, *ready(board)):
                if (board.project, task.id) not in self._workers:
                    yield board, task

    async def _dispatch(self, board: Board, task: Task) -> None:
        key, work = (board.project, task.id), board.work_on(task.id)
        project = self._desk.project(board.project)
        code = self._desk.code(project)
        path = self._desk.workspaces.path(code.workspace)
        if code.workspace.id in self._in_place:
            return
        if not (work.unsettled and work.thread):
            self._host.check(task.template or DEFAULT_TEMPLATE, path)
        elif (position := await self._host.position(work.thread, work.sessions[-1])) != "due":
            if position == "cancelled":
                await self._desk.change(
                    project, lambda board: lifecycle.block(board, task.id, lifecycle.CANCELLED)
                )
            return
        await self._host.check_daily_budget()
        if await self._blocked_by_cost(project, board, task):
            return
        if work.worktree is None and not await asyncio.to_thread(code.is_versioned):
            self._in_place[code.workspace.id] = key
        self._starting.add(key)
        worker = self._workers[key] = asyncio.create_task(
            Worker(self._desk, self._host, project, task.id).run(partial(self._started, key))
        )
        worker.add_done_callback(lambda _: self.poke())

    def _started(self, key: Key) -> None:
        self._starting.discard(key)
        self.poke()

    async def _blocked_by_cost(self, project: Project, board: Board, task: Task) -> bool:
        limit = self._desk.config.current.settings.backlog.max_tree_cost_usd
        top = board.lineage(task.id)[-1]
        sessions = [session for id in board.family(top) for session in board.work_on(id).sessions]
        if limit is None or not sessions or await self._host.spent(sessions) < limit:
            return False
        reason = f"The tree of task {top} has reached its cost limit of ${limit} (backlog.maxTreeCostUsd)."
        await self._desk.change(project, lambda board: lifecycle.block(board, task.id, reason))
        return True


def _urgency(task: Task) -> tuple[bool, int]:
    """Work that has begun comes before new work."""
    return task.claimed_by is None, PRIORITIES.index(task.priority)


def _start_times(boards: list[Board]) -> Iterator[datetime]:
    for board in boards:
        times = (moment(task.not_before) for task in board if task.live and task.not_before)
        yield from (time for time in times if time > board.now)


def _held_by_stranded(home: Home, board: Board) -> Iterator[Hold]:
    for id in stranded(board):
        if dependents(board, id):
            yield Hold(board.project, id, f"Task {id}: {advice(home, board, id)}", Exit.NEEDS_PERSON)


def _hold(project: str, task: str | None, error: CortexError | OSError) -> Hold:
    code = error.exit_code if isinstance(error, CortexError) else Exit.FAILED
    return Hold(project, task, str(error), code)
