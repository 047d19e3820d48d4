"""The runs that are under way: how one starts, is stopped, and is recorded as finished."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from cortexfs.config.library import Config
from cortexfs.config.snapshot import Snapshot, settle
from cortexfs.delegation import endings
from cortexfs.delegation.launch import Launcher
from cortexfs.errors import ConflictError, CortexError, Exit, RecordingError
from cortexfs.home.lock import identity
from cortexfs.providers.catalog import Catalog
from cortexfs.record.accounting import ZERO, Ledger
from cortexfs.record.conversation import Conversations, history
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id_in
from cortexfs.record.kept import keep
from cortexfs.record.live import LiveTree
from cortexfs.record.store import Store
from cortexfs.runtime.arguments import recordable
from cortexfs.sessions.clock import Clock
from cortexfs.sessions.events import (
    Outcome,
    RunFinished,
    RunNoticed,
    RunOptions,
    RunStarted,
    SessionCreated,
    StartingContext,
)
from cortexfs.sessions.provenance import take_snapshot
from cortexfs.sessions.recovery import interruption, loose_ends
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.tools.base import Person
from cortexfs.workspaces.refs import Workspaces

Work = Coroutine[Any, Any, Outcome]


@dataclass(eq=False)
class RunHandle:
    run: Run
    configuration: Snapshot
    """Where the run's settings came from."""
    thread_id: str | None = None
    delegation_id: str | None = None
    """Set when the run is one delegation, which leaves its root session free."""
    reused: str | None = None
    """The child that the delegation is for. The record says so only once the run's work has begun."""
    task: asyncio.Task[Outcome] = field(init=False)
    work: asyncio.Task[Outcome] = field(init=False)

    @property
    def tree(self) -> LiveTree:
        return self.run.tree

    @property
    def run_id(self) -> str:
        return self.run.id

    async def wait(self) -> Outcome:
        """Until the run, its children and its evidence have settled. Giving up on this stops nothing."""
        return await asyncio.shield(self.task)

    def stop(self, why: Outcome) -> None:
        """The first reason counts."""
        if self.run.stop is None and not self.work.done():
            self.run.stop = why
            self.work.cancel()


class Runs:
    def __init__(self, store: Store, config: Config, launcher: Launcher, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._store = store
        self._config = config
        self._catalog = Catalog(store.home)
        self._launcher = launcher
        self._owner = identity(store.home)
        self._closing = False
        self.active: dict[str, RunHandle] = {}
        self.observers: list[Callable[[RunHandle], None]] = []
        """Each hears when a run has started, and again when it has left `active`."""

    def prepare(
        self, tree: LiveTree, options: RunOptions, person: Person | None, thread: str | None = None
    ) -> RunHandle:
        """A run that is not recorded yet, so that its caller can check it first."""
        if self._closing:
            raise ConflictError("The Home's owner is shutting down, and starts nothing new.")
        options = recordable(options, RunOptions, "options")

        def expire() -> None:
            error = f"The run reached its timeout of {options.timeout:g} seconds."
            handle.stop(Outcome("failed", "timeout", Exit.TIMEOUT, error=error))

        settings, configuration = settle(self._config.current, options.experiment)
        run = Run(
            new_id_in(tree.root, "run"),
            tree,
            self._config,
            self._catalog,
            options,
            settings,
            Clock(options.timeout, expire, started=False),
            _spent_by(tree, thread) if thread and options.max_cost is not None else ZERO,
            person,
        )
        handle = RunHandle(run, configuration, thread)
        return handle

    async def start(
        self,
        handle: RunHandle,
        begin: Callable[[Run], Work],
        message: str,
        notices: Sequence[RunNoticed],
        before: Sequence[Event] = (),
    ) -> RunHandle:
        """Record the run and set it going. It is durable when this returns."""
        run, tree = handle.run, handle.tree
        root = (
            next((e for e in before if isinstance(e, SessionCreated)), None)
            or tree.state(Sessions).sessions[tree.root]
        )
        folder = self._workspaces.find(root.workspace) if root.workspace else None
        started = RunStarted(
            run.id,
            tree.root,
            self._owner,
            run.options,
            keep(tree, run.settings),
            message,
            handle.thread_id,
            _starting_context(tree),
            keep(tree, take_snapshot(self._store.home, handle.configuration, folder)),
        )
        tree.commit(*before, started, *notices)
        self._store.open(tree.key)
        run.clock.start()
        handle.work = asyncio.create_task(_guarded(run, begin))
        handle.task = asyncio.create_task(self._supervise(handle))
        self.active[run.id] = handle
        self._tell(handle)
        # The work records what it is before its first pause, so one barrier covers that too.
        await asyncio.sleep(0)
        await tree.sync()
        return handle

    def in_tree(self, tree: LiveTree) -> list[RunHandle]:
        return [handle for handle in self.active.values() if handle.tree is tree]

    def on_root(self, tree: LiveTree) -> RunHandle | None:
        return next((handle for handle in self.in_tree(tree) if not handle.delegation_id), None)

    def is_claimed(self, tree: LiveTree, child: str) -> bool:
        """Whether a run is about to give this idle child a delegation."""
        return any(each.reused == child and not each.delegation_id for each in self.in_tree(tree))

    def require_idle(self, tree: LiveTree) -> None:
        if busy := self.on_root(tree):
            raise ConflictError(
                f"{tree.key} is busy with {busy.thread_id or busy.run_id}. Wait for it, or talk to it with "
                f"`cortexfs session steer {tree.key} TEXT`."
            )

    async def close(self) -> None:
        """Interrupt every run, so that each can be resumed, and wait for its evidence."""
        self._closing = True
        handles = list(self.active.values())
        for handle in handles:
            handle.stop(interruption(handle.tree, handle.run_id))
        await asyncio.gather(*(handle.task for handle in handles))

    async def _supervise(self, handle: RunHandle) -> Outcome:
        run, tree = handle.run, handle.tree
        await asyncio.wait([handle.work])
        run.clock.stop()
        outcome = run.stop if handle.work.cancelled() and run.stop else handle.work.result()
        await self._launcher.stop_run(run)
        del self.active[run.id]
        try:
            try:
                owed = endings.recover(tree, {run.id})
                tree.commit(*owed, *loose_ends(tree, run.id, outcome), RunFinished(run.id, outcome))
                tree.catch_up()
                tree.sync_now()
            finally:
                self._store.release(tree)
        except RecordingError as error:
            outcome = Outcome.of_error(error, outcome.text)
            for other in list(self.active.values()):
                other.stop(outcome)
        self._tell(handle)
        return outcome

    def _tell(self, handle: RunHandle) -> None:
        for observe in self.observers:
            observe(handle)


async def _guarded(run: Run, begin: Callable[[Run], Work]) -> Outcome:
    try:
        return await begin(run)
    except CortexError as error:
        return Outcome.of_error(error)
    except Exception as error:
        logging.getLogger(__name__).exception("The run %s failed", run.id)
        return Outcome.of_error(CortexError(f"An internal error: {error!r}"))


def _spent_by(tree: LiveTree, thread: str) -> Decimal:
    totals = tree.state(Ledger).runs
    runs = (id for id, run in tree.state(Sessions).runs.items() if run.started.thread == thread)
    return sum((totals[id].capped for id in runs if id in totals), ZERO)


def _starting_context(tree: LiveTree) -> StartingContext | None:
    if not tree.state(Conversations).count(tree.root):
        return None
    messages = history(tree, tree.root, cache=True)
    return StartingContext(len(messages), hashlib.sha256(msgspec.json.encode(messages)).hexdigest()[:16])
