"""The tools that an agent has unless its `tools` field says otherwise."""

from typing import Any

from cortexfs.config.definitions import Agent
from cortexfs.tools.base import Site, Tool
from cortexfs.tools.standard.conversation import ASK, TODO
from cortexfs.tools.standard.files import EDIT, READ, WRITE
from cortexfs.tools.standard.search import GLOB, GREP
from cortexfs.tools.standard.shell import BASH, BASH_OUTPUT, KILL_SHELL
from cortexfs.tools.standard.web import FETCH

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
        from cortexfs.tools.standard.skills import skill_tools

        tools += skill_tools(site.home, agent.plugin_dirs)
    if agent.tools is None:
        return tools
    wanted = {*agent.tools, *((BASH_OUTPUT.name, KILL_SHELL.name) if BASH.name in agent.tools else ())}
    return [tool for tool in tools if tool.name in wanted]
