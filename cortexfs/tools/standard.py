"""The tools that an agent has unless its `tools` field says otherwise."""

from typing import Any

from cortexfs.config.definitions import Agent
from cortexfs.tools.base import Site, Tool
from cortexfs.tools.conversation_tools import ASK, TODO
from cortexfs.tools.file_tools import EDIT, READ, WRITE
from cortexfs.tools.search_tools import GLOB, GREP
from cortexfs.tools.shell_tools import BASH, BASH_OUTPUT, KILL_SHELL
from cortexfs.tools.web_tools import FETCH

FIXED: tuple[Tool[Any], ...] = (
    READ,
    WRITE,
    EDIT,
    BASH,
    BASH_OUTPUT,
    KILL_SHELL,
    GREP,
    GLOB,
    FETCH,
    TODO,
    ASK,
)


def standard_tools(agent: Agent, site: Site) -> list[Tool[Any]]:
    tools = list(FIXED)
    if agent.plugin_dirs:
        from cortexfs.tools.skills import skill_tools

        tools += skill_tools(site.home, agent.plugin_dirs)
    if agent.tools is None:
        return tools
    wanted = {*agent.tools, *((BASH_OUTPUT.name, KILL_SHELL.name) if BASH.name in agent.tools else ())}
    return [tool for tool in tools if tool.name in wanted]
