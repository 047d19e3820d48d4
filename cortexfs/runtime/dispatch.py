"""Connects the backlog to the threads that this owner runs."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from pathlib import Path

from cortexfs.backlog.desk import Desk
from cortexfs.backlog.dispatch.dispatcher import Dispatcher, Hold, Key
from cortexfs.backlog.dispatch.host import Position
from cortexfs.backlog.duties import Duties
from cortexfs.config.definitions import Agent
from cortexfs.errors import ConflictError, NeedsPersonError, NotFoundError
from cortexfs.reports.stats import spent_in
from cortexfs.runtime.budget import DailyBudget
from cortexfs.runtime.runs import RunHandle
from cortexfs.runtime.steering import Steering
from cortexfs.sessions.events import INTERRUPTED, RunOptions
from cortexfs.threads.events import Metadata, TaskRef
from cortexfs.threads.plans import cast, plan_for
from cortexfs.threads.state import Threads
from cortexfs.threads.waking import can_work
from cortexfs.tools.safety import sandbox
from cortexfs.tools.safety.confinement import wants_sandbox
from cortexfs.tools.safety.rules import matches
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import Preparer

UNATTENDED = RunOptions(attendance="dispatched")
SLOW_TO_LOAD = ("git", "ruamel.yaml", "pycurl")


class Dispatch:
    def __init__(self, owner: Steering) -> None:
        self._owner = owner
        self._desk = Desk(owner.config, owner.history, owner.workspaces, owner.worktrees, owner.store.secrets)
        self._running: tuple[Dispatcher, asyncio.Task[None]] | None = None
        self._host = ThreadHost(owner)
        self.backlog = Duties(self._desk)
        owner.listeners.append(lambda notice: self._desk.announce())
        owner.runs.observers.append(self._observe)

    async def serve(self) -> None:
        """Dispatch every project for as long as the server runs."""
        dispatching = self._start(None)[1]
        # Loaded now, so that the first task starts as promptly as the rest.
        for name in SLOW_TO_LOAD:
            with suppress(ImportError):  # Whatever needs it reports that, with the way out.
                await asyncio.to_thread(import_module, name)
        await dispatching

    async def drain(self, project: str | None) -> tuple[list[Key], list[Hold]]:
        dispatcher, running = self._running or self._start(project)
        drained = asyncio.create_task(dispatcher.drained(project))
        try:
            await asyncio.wait([drained, running], return_when=asyncio.FIRST_COMPLETED)
            if drained.done():
                return drained.result()
            if not running.cancelled():
                running.result()
            raise ConflictError(
                "The Home's owner stopped. Its tasks go on with the next `task run` or `serve`."
            )
        finally:
            drained.cancel()

    async def stop(self) -> None:
        """Comes before the runs are interrupted, which would otherwise count as their tasks' failures."""
        if self._running:
            self._running[1].cancel()
            await asyncio.wait([self._running[1]])

    def _start(self, project: str | None) -> tuple[Dispatcher, asyncio.Task[None]]:
        dispatcher = Dispatcher(self._desk, self._host, project)
        self._running = dispatcher, asyncio.create_task(dispatcher.run())
        return self._running

    def _observe(self, handle: RunHandle) -> None:
        """The user can resume a task's thread too, and the dispatcher takes it from there."""
        if handle.run_id not in self._owner.runs.active and any(
            each.task for each in handle.tree.state(Threads)
        ):
            self._desk.announce()


class ThreadHost:
    def __init__(self, owner: Steering) -> None:
        self._owner = owner
        self._budget = DailyBudget(owner)

    def check(self, template: str, workspace: Path) -> None:
        self._owner.refresh()
        library = self._owner.config.current
        chosen = plan_for(library, template).template
        for agent, profile in cast(chosen, library.settings, lambda agent: library.profile(agent.profile)):
            self._owner.launcher.check(agent, profile, capped=chosen.max_total_cost_usd is not None)
            # Codex brings a sandbox of its own.
            if profile.backend != "codex" or not wants_sandbox(library.settings):
                self._require_shell(agent, workspace)

    def _require_shell(self, agent: Agent, workspace: Path) -> None:
        library = self._owner.config.current
        settings = library.settings
        if settings.control_profile == "full_access" or (
            agent.tools is not None and "Bash" not in agent.tools
        ):
            return
        rules = (
            *settings.permissions,
            *library.workspace_settings(workspace).permissions,
            *agent.permissions,
        )
        if any(rule.action == "allow" and matches(rule.tool, "Bash") for rule in rules):
            return
        if problem := sandbox.problem() if wants_sandbox(settings) else '`sandbox.mode` is "off".':
            raise NeedsPersonError(
                f"Every shell command of {agent.name} would be denied, with no sandbox and nobody to ask: "
                f'{problem} Or allow commands under `permissions`: {{"tool": "Bash", "pattern": "pytest *", '
                '"action": "allow"}.'
            )

    def preparer(self) -> Preparer:
        owner = self._owner
        return Preparer(owner.worktrees, owner.workspaces, owner.config.current, owner.processes)

    async def start(self, template: str, message: str, task: TaskRef, workspace: WorkspaceRef) -> RunHandle:
        metadata = Metadata(trigger="task", task=task)
        return await self._owner.run_thread(
            template, message, workspace=workspace, metadata=metadata, options=UNATTENDED
        )

    async def position(self, thread: str, session: str) -> Position:
        with self._owner.store.holding(session) as tree:
            found = tree.state(Threads).by_id.get(thread)
            if self._owner.runs.on_root(tree):
                return "busy"
            if found and found.status == "cancelled":
                return "cancelled"
            if found is None or can_work(tree, found) or await self._owner.engine.deliver(tree, thread):
                return "due"
            if each := next((each for each in tree.state(Threads) if each.open_gate), None):
                raise NeedsPersonError(
                    f"{each.id} asks: {each.open_gate} Answer with "
                    f"`cortexfs thread reply {each.id} approve`, or with what must change."
                )
            return "busy"

    async def restore_worktree(self, thread: str, session: str) -> None:
        with self._owner.store.holding(session) as tree:
            if warnings := await self._owner.engine.require_workspace(tree, tree.state(Threads)[thread]):
                tree.commit(*warnings)

    async def resume(self, thread: str, session: str) -> RunHandle:
        with self._owner.store.holding(session):
            return await self._owner.resume(thread, options=UNATTENDED)

    async def finish(self, thread: str, session: str) -> None:
        with suppress(ConflictError, NotFoundError), self._owner.store.holding(session) as tree:
            ending = tree.state(Threads)[thread].ending
            if ending and ending.reason == INTERRUPTED.stop_reason:
                await (await self.resume(thread, session)).wait()

    async def cancel(self, thread: str, session: str) -> None:
        # It has ended by itself, or its record was deleted: either way nothing runs.
        with suppress(ConflictError, NotFoundError), self._owner.store.holding(session):
            await self._owner.cancel(thread)

    async def check_daily_budget(self) -> None:
        await self._budget.check()

    async def spent(self, sessions: Iterable[str]) -> Decimal:
        return (await asyncio.to_thread(spent_in, self._owner.home, sessions)).capped
