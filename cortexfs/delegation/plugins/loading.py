"""From an approved folder to a plugin that has been set up."""

import sys
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from cortexfs.config.builders.agents import build_agent
from cortexfs.config.definitions import Agent
from cortexfs.config.library import Library
from cortexfs.config.reading import Reading
from cortexfs.delegation.plugins.api import Plugin
from cortexfs.delegation.plugins.files import PluginFiles
from cortexfs.errors import CortexError


def load(files: PluginFiles, library: Library, folder: Path) -> Plugin:
    plugin = Plugin(files, _private_agents(library, folder))
    _run_setup(plugin, folder)
    return plugin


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
