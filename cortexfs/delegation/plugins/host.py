"""Runs the code of approved plugins: their tools, and their observers of ended tasks."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cortexfs.config.definitions import Agent
from cortexfs.config.library import Config
from cortexfs.delegation.events import HandedOff
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.plugins import MANIFEST
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.errors import CortexError, RecordingError
from cortexfs.record.live import LiveTree
from cortexfs.record.store import Store
from cortexfs.sessions.assignment import Assignment
from cortexfs.tools.base import Tool, ToolContext, ToolError

if TYPE_CHECKING:  # Most Homes have no plugin, and need none of this loaded.
    from cortexfs.delegation.plugins.api import Plugin, PluginTool, TaskHost

logger = logging.getLogger(__name__)


class Plugins:
    def __init__(self, config: Config, launcher: Launcher) -> None:
        self._config = config
        self._home = config.home
        self._launcher = launcher
        self._loaded: dict[tuple[str, str], Plugin] = {}
        """By id and generation: a task keeps the generation that started it."""
        launcher.observers.append(self._ended)

    def equip(self, assignment: Assignment) -> Sequence[Tool[Any]]:
        execution = self._launcher.alive.get(assignment.log.delegation or "")
        owner = execution.terms.plugin if execution else None
        tools = []
        if owner and (own := self._loaded.get((owner.plugin, owner.generation))):
            tools += [self._wrap(own, tool) for tool in own.tools if tool.internal]
        for id in self._listed_by(assignment.agent):
            if plugin := self._approved(id):
                tools += [self._wrap(plugin, tool) for tool in plugin.tools if not tool.internal]
            else:
                advice = f"`cortexfs plugin approve {id}`"
                assignment.run.notice("warning", f"The code of the plugin {id} does not run until {advice}.")
        return tools

    def _listed_by(self, agent: Agent) -> list[str]:
        """The plugins with code among its `pluginDirs`, however their paths are spelt."""
        folders = (self._home.root / os.path.expanduser(folder) for folder in agent.plugin_dirs)
        return [
            folder.name
            for folder in folders
            if (folder / MANIFEST).is_file() and folder.parent.resolve() == self._home.plugins.resolve()
        ]

    async def report_interrupted(self, store: Store, keys: Iterable[str]) -> None:
        """After a restart, tell plugins of the endings that they have not yet heard of."""
        for key in keys if any(self._home.plugins.glob(f"*/{MANIFEST}")) else ():
            with store.holding(key) as tree:
                for record in list(tree.state(Delegations).all.values()):
                    owner = record.terms(tree).plugin
                    if (
                        not owner
                        or record.active
                        or record.handed_off_at
                        or record.id in self._launcher.alive
                    ):
                        continue
                    if plugin := self._approved(owner.plugin):
                        await self._observe(plugin, tree, record)

    async def _ended(self, execution: Execution) -> None:
        if owner := execution.terms.plugin:
            await self._observe(
                self._loaded[owner.plugin, owner.generation], execution.assignment.run.tree, execution.record
            )

    async def _observe(self, plugin: Plugin, tree: LiveTree, record: Delegation) -> None:
        host = self._host(plugin, tree, record.created.parent)
        await tree.sync()
        for observe in plugin.observers:
            try:
                await observe(host.get(record.id), host)
            except RecordingError:
                raise
            except (Exception, SystemExit):
                logger.exception("The plugin %s failed to handle the end of %s", plugin.files.id, record.id)
        tree.commit(HandedOff(record.id))

    def _approved(self, id: str) -> Plugin | None:
        from cortexfs.delegation.plugins.files import is_approved, read_plugin
        from cortexfs.delegation.plugins.loading import load

        files = read_plugin(self._home, id)
        if not is_approved(self._home, files):
            return None
        if (id, files.generation) not in self._loaded:
            self._config.refresh()
            self._loaded[id, files.generation] = load(files, self._config.current, self._home.plugins / id)
        return self._loaded[id, files.generation]

    def _host(self, plugin: Plugin, tree: LiveTree, session: str) -> TaskHost:
        from cortexfs.delegation.plugins.api import TaskHost

        return TaskHost(plugin, self._launcher, tree, session)

    def _wrap(self, plugin: Plugin, tool: PluginTool) -> Tool[dict[str, Any]]:
        async def run(arguments: dict[str, Any], context: ToolContext) -> str:
            host = self._host(plugin, context.log.tree, context.log.session)
            try:
                return str(await tool.function(arguments, host))
            except (CortexError, ToolError):
                raise
            except (Exception, SystemExit) as error:
                raise ToolError(f"The plugin {plugin.files.id} failed: {error!r}") from error

        return Tool(tool.name, tool.description, dict, run, given_schema=tool.schema)
