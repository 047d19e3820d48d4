"""Runs the code of approved plugins: their tools, and their observers of ended tasks."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from cortexfs.config.agents import build_agent
from cortexfs.config.definitions import Agent
from cortexfs.config.library import Config, Library
from cortexfs.config.reading import Reading
from cortexfs.delegation.events import HandedOff
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.launch import Launcher
from cortexfs.delegation.plugins.api import Plugin, PluginTool, TaskHost
from cortexfs.delegation.plugins.files import MANIFEST, is_approved, read_plugin
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.errors import CortexError, RecordingError
from cortexfs.record.live import LiveTree
from cortexfs.record.store import Store
from cortexfs.sessions.assignment import Assignment
from cortexfs.tools.base import Tool, ToolContext, ToolError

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
        host = TaskHost(plugin, self._launcher, tree, record.created.parent)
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
        files = read_plugin(self._home, id)
        if not is_approved(self._home, files):
            return None
        if (id, files.generation) not in self._loaded:
            self._config.refresh()
            plugin = Plugin(files, _private_agents(self._config.current, self._home.plugins / id))
            _run_setup(plugin, self._home.plugins / id)
            self._loaded[id, files.generation] = plugin
        return self._loaded[id, files.generation]

    def _wrap(self, plugin: Plugin, tool: PluginTool) -> Tool[dict[str, Any]]:
        async def run(arguments: dict[str, Any], context: ToolContext) -> str:
            host = TaskHost(plugin, self._launcher, context.log.tree, context.log.session)
            try:
                return str(await tool.function(arguments, host))
            except (CortexError, ToolError):
                raise
            except (Exception, SystemExit) as error:
                raise ToolError(f"The plugin {plugin.files.id} failed: {error!r}") from error

        return Tool(tool.name, tool.description, dict, run, given_schema=tool.schema)


def _private_agents(library: Library, folder: Path) -> dict[str, Agent]:
    agents = {}
    for file in sorted(folder.glob("agents/*.json")):
        reading = Reading(library.source)
        if document := reading.document(f"plugins/{folder.name}/agents/{file.name}"):
            agents[file.stem] = replace(build_agent(reading, document, file.stem), hidden=True)
        reading.stop_on_errors()
    return agents


def _run_setup(plugin: Plugin, folder: Path) -> None:
    """Run the very bytes that were approved, rather than import whatever the file holds by now."""
    files, name = plugin.files, f"cortexfs_plugin_{plugin.files.generation}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(folder / files.manifest.module)
    try:
        exec(compile(files.code, module.__file__, "exec"), vars(module))
        module.setup(plugin)
    except (Exception, SystemExit) as error:
        raise CortexError(f"{module.__file__} could not be set up: {error!r}") from error
