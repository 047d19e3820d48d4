"""The parts of a Home's owner, wired together."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from cortexfs.backends.registry import Backends
from cortexfs.config.experiment import Experiment
from cortexfs.config.library import Config
from cortexfs.delegation.admission import Admission
from cortexfs.delegation.dag_tools import DagTools
from cortexfs.delegation.isolation import Isolation
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.plugins.host import Plugins
from cortexfs.delegation.task_tools import TaskTools
from cortexfs.endpoint.port import OwnerPort
from cortexfs.errors import CortexError
from cortexfs.home.history import History
from cortexfs.home.paths import Home
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.reports.views import Projector
from cortexfs.runtime.runs import Runs
from cortexfs.runtime.secrets import known_secrets
from cortexfs.sessions.drive import Driver
from cortexfs.sessions.turns import Turns
from cortexfs.threads.engine import Engine
from cortexfs.tools.processes import Processes
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.worktrees import Worktrees

_log = logging.getLogger(__name__)


class Parts:
    def __init__(self, home: Home, port: OwnerPort, experiment: Experiment | None, *, resident: bool) -> None:
        self.home = home
        self.port = port
        self.resident = resident
        self.config = config = Config(home, experiment)
        self.views = Projector(home)
        self.store = Store(home, known_secrets(config, Secrets([port.token])), self.views)
        self.history = History(home, self._secret_in)
        self.processes = Processes(lambda: config.current.secret_names)
        self.workspaces = Workspaces(home)
        self.worktrees = Worktrees(home, self.workspaces)
        self.backends = Backends(home, self.processes, port)
        self.launcher = Launcher(
            Driver(Turns(home, self.backends, self.processes), self.processes),
            Admission(config),
            Isolation(self.workspaces, self.worktrees, self.processes),
        )
        tasks = TaskTools(self.launcher)
        self.plugins = Plugins(config, self.launcher)
        self.launcher.equipment += [tasks.equip, DagTools(self.launcher, tasks).equip, self.plugins.equip]
        self.engine = Engine(home, config, self.launcher, self.processes, self.workspaces)
        self.runs = Runs(self.store, config, self.launcher, self.workspaces)
        self.listeners: list[Callable[[str], None]] = []
        """Each hears the notices that belong to no run, such as a reload's."""
        self._background: set[asyncio.Task[None]] = set()

    def _secret_in(self, data: bytes) -> str | None:
        """The store also knows the Home's token, and keys that have since left the configuration."""
        other = "a token or key in use here" if self.store.secrets.is_surely_in(data) else None
        return self.config.current.secret_in(data) or other

    def refresh(self) -> None:
        """Take up an edit that was saved a moment ago, before the watcher's quiet time is over."""
        self.config.refresh()
        known_secrets(self.config, self.store.secrets)

    def spawn(self, job: Coroutine[Any, Any, None]) -> None:
        """Run a job in the background until it ends or the owner shuts down."""
        task = asyncio.create_task(job)
        self._background.add(task)
        task.add_done_callback(self._reap)

    async def stop_background(self) -> None:
        for task in self._background:
            task.cancel()
        if self._background:
            await asyncio.wait(self._background)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if error := None if task.cancelled() else task.exception():
            _log.error("%s", error, exc_info=None if isinstance(error, CortexError | OSError) else error)
