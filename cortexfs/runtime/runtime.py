"""The owner of a Home, and the Python API. A server and a one-shot command are the same runtime."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from cortexfs.config.defaults import merge_defaults
from cortexfs.config.experiment import Experiment
from cortexfs.config.first_use import prepare_home
from cortexfs.endpoint.port import OwnerPort
from cortexfs.errors import RecordingError
from cortexfs.home.history import waiting_commits
from cortexfs.home.lock import HomeLock
from cortexfs.home.paths import Home
from cortexfs.runtime.awake import KeepAwake
from cortexfs.runtime.cleanup import clean_threads
from cortexfs.runtime.mailroom import Mailroom
from cortexfs.runtime.recovery import recover
from cortexfs.runtime.runs import RunHandle
from cortexfs.runtime.secrets import known_secrets
from cortexfs.runtime.steering import Steering
from cortexfs.sessions.events import RunNoticed

if TYPE_CHECKING:
    from cortexfs.config.reloading import Reload
    from cortexfs.endpoint.route import Route
    from cortexfs.runtime.dispatch import Dispatch

COLLECT_AFTER = 3
"""Seconds from a run's start or end to a full garbage collection, in a server."""


class Runtime(Steering):
    def __init__(self, home: Home, port: OwnerPort, experiment: Experiment | None, *, resident: bool) -> None:
        super().__init__(home, port, experiment, resident=resident)
        self.stopping = asyncio.Event()
        """Set to ask whoever opened the runtime to close it."""
        self.store.on_failure = self.stopping.set
        self.engine.backlog_source = lambda: self.dispatch.backlog
        self._mailroom = Mailroom(home, self.post)
        self.runs.observers.append(self._collect_mail)
        self._collection: asyncio.TimerHandle | None = None
        self._awake = KeepAwake(self.processes)
        self.runs.observers.append(self._run_changed)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, home: Home, *, resident: bool = False, port: int = 0, experiment: Experiment | None = None
    ) -> AsyncIterator["Runtime"]:
        """Take the Home and recover it. Leaving the block interrupts what still runs, resumably.

        Only a `resident` runtime wakes and resumes work by itself. An `experiment` sets its resources.
        """
        async with AsyncExitStack() as stack:
            lock = HomeLock(home)
            try:
                prepare_home(home)
                lock.acquire("server" if resident else "command")
                stack.callback(lock.release)
                merge_defaults(home)
                owner_port = OwnerPort(port)
                stack.callback(owner_port.release)
                runtime = cls(home, owner_port, experiment, resident=resident)
                stack.push_async_callback(runtime._close)
                unfinished = recover(runtime.store, runtime.views)
                clean_threads(home, runtime.store, resident=resident)
                lock.publish(owner_port.url, owner_port.token)
            except OSError as error:
                raise RecordingError(f"Cannot write to the Home {home.root}: {error}") from error
            runtime._begin(unfinished)
            yield runtime

    @cached_property
    def dispatch(self) -> "Dispatch":
        """The backlog's side of the runtime. A plain run never loads it."""
        from cortexfs.runtime.dispatch import Dispatch

        return Dispatch(self)

    async def idle(self) -> None:
        """Wait until no run is under way."""
        while self.runs.active:
            await next(iter(self.runs.active.values())).wait()

    def _collect_mail(self, handle: RunHandle) -> None:
        if handle.run_id in self.runs.active:
            self._mailroom.collect_for(handle.tree.key)

    def _run_changed(self, handle: RunHandle) -> None:
        self._awake.set_busy(bool(self.runs.active))
        if self.resident and self._collection is None:
            self._collection = asyncio.get_running_loop().call_later(COLLECT_AFTER, self._collect_garbage)

    def _collect_garbage(self) -> None:
        """Finished trees are cycles of few but large objects, which the collector is slow to visit."""
        self._collection = None
        gc.collect()

    def _begin(self, unfinished: list[str]) -> None:
        self.port.serve(self._routes)
        self.spawn(self.config.watch(self._reloaded, resident=self.resident))
        self.spawn(self._mailroom.watch() if self.resident else self._mailroom.poll())
        self.spawn(self.plugins.report_interrupted(self.store, unfinished))
        if waiting_commits(self.home):
            self.spawn(self._retry_commits())
        if self.resident:
            self.spawn(self.dispatch.serve())
            for key in unfinished:
                self.spawn(self.take_up(key))

    async def _close(self) -> None:
        if "dispatch" in vars(self):
            await self.dispatch.stop()
        await self.runs.close()
        if self._collection:
            self._collection.cancel()
        await self.stop_background()
        await self.port.close()
        await self.backends.close()
        await self.processes.close()
        self.store.close()

    def _routes(self) -> list["Route"]:
        from cortexfs.runtime.operations import routes

        return routes(self)

    def _reloaded(self, reload: "Reload") -> None:
        known_secrets(self.config, self.store.secrets)
        self.launcher.admission.reconsider()
        for listen in self.listeners:
            listen(reload.text)
        for handle in self.runs.active.values() if not self.store.failure else ():
            handle.tree.commit(
                RunNoticed(handle.run_id, "warning" if reload.refused else "info", reload.text)
            )

    async def _retry_commits(self) -> None:
        await self.history.retry()
