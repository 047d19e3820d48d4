"""Which tools a session has, and which of them it is shown. Expanding a group changes only the latter."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta

from cortexfs.tools.base import Arguments, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.events import ExpandedGroups, GroupsExpanded
from cortexfs.tools.safety.rules import matches
from cortexfs.tools.standard import standard_tools

MOST_MATCHES = 20

_NAME, _GROUP = attrgetter("name"), attrgetter("group")


class Search(Arguments, frozen=True):
    query: Annotated[str, Meta(description="Words for what you want to do.")]


class Expand(Arguments, frozen=True):
    groups: Annotated[list[str], Meta(min_length=1)]


class Catalog:
    def __init__(
        self,
        context: ToolContext,
        extra: Iterable[Tool[Any]],
        remove: Collection[str],
        *,
        standard: bool,
        defer: bool,
    ) -> None:
        self._context = context
        self._extra = extra
        self._remove = remove
        self._standard = standard
        self._deferred = frozenset(context.settings.tool_exposure.deferred if defer else ())
        self._unconnected = [
            name for name in context.settings.mcp_servers if standard and self._wants_server(name)
        ]
        self._visible: tuple[Tool[Any], ...] | None = None

    async def open(self) -> None:
        for server in [name for name in self._unconnected if not self._is_hidden(name)]:
            await self._connect(server)

    @property
    def visible(self) -> tuple[Tool[Any], ...]:
        if self._visible is None:
            tools = self._tools.values()
            if deferred := self._groups() & self._deferred:
                shown = [tool for tool in tools if not self._is_hidden(tool.group)]
                self._visible = (*shown, *self._discovery_tools(", ".join(sorted(deferred))))
            else:
                self._visible = tuple(tools)
        return self._visible

    def find(self, name: str) -> Tool[Any]:
        for tool in self.visible:
            if tool.name == name:
                return tool
        if hidden := self._tools.get(name):
            raise ToolError(
                f"{name} is not loaded yet. Call expand_tools with the group {hidden.group} first."
            )
        names = ", ".join(tool.name for tool in self.visible) or "none"
        raise ToolError(f"{name} is not available to you. Your tools are: {names}.")

    @cached_property
    def _tools(self) -> dict[str, Tool[Any]]:
        own = standard_tools(self._context.gate.agent, self._context.site) if self._standard else ()
        return self._permitted((*own, *self._extra))

    def _permitted(self, tools: Sequence[Tool[Any]]) -> dict[str, Tool[Any]]:
        if removed := self._remove:
            tools = [tool for tool in tools if tool.name not in removed and tool.group not in removed]
        kept = dict(zip(map(_NAME, tools), tools, strict=True))
        for name in self._context.gate.forbidden(kept):
            del kept[name]
        return kept

    def _wants_server(self, server: str) -> bool:
        listed, prefix = self._context.gate.agent.tools, server_prefix(server)
        named = listed is None or any(
            name.startswith(prefix) or name in (server, prefix[:-2]) or matches(name, prefix)
            for name in listed
        )
        return named and server not in self._remove and not self._context.gate.forbids(prefix)

    def _wants_tool(self, tool: Tool[Any], server: str) -> bool:
        listed, whole = self._context.gate.agent.tools, (server, server_prefix(server)[:-2])
        return listed is None or any(name in whole or matches(name, tool.name) for name in listed)

    async def _connect(self, server: str) -> None:
        from cortexfs.tools.mcp.tools import server_tools

        tools = await server_tools(server, server_prefix(server), self._context)
        self._tools.update(self._permitted([tool for tool in tools if self._wants_tool(tool, server)]))
        self._unconnected = [name for name in self._unconnected if name != server]
        self._visible = None

    def _is_hidden(self, group: str | None) -> bool:
        return group in self._deferred and group not in self._expanded

    @cached_property
    def _expanded(self) -> set[str]:
        log = self._context.log
        return set(log.tree.state(ExpandedGroups).by_session.get(log.session, ()))

    def _groups(self) -> set[str]:
        return {*filter(None, map(_GROUP, self._tools.values())), *self._unconnected}

    def _discovery_tools(self, groups: str) -> list[Tool[Any]]:
        search = f"Find tools that are not loaded yet, in the groups: {groups}."
        expand = f"Load groups of tools, so that you can call them from your next reply on. Groups: {groups}."
        tools: list[Tool[Any]] = [
            Tool("search_tools", search, Search, self._search),
            Tool("expand_tools", expand, Expand, self._expand),
        ]
        return list(self._permitted(tools).values())

    async def _search(self, arguments: Search, context: ToolContext) -> str:
        for server in list(self._unconnected):
            await self._connect(server)
        words = set(re.findall(r"[^\W_]+", arguments.query.lower()))

        def score(tool: Tool[Any]) -> int:
            name, description = f"{tool.group} {tool.name}".lower(), tool.description.lower()
            return sum(2 * (word in name) + (word in description) for word in words)

        hidden = [tool for tool in self._tools.values() if self._is_hidden(tool.group)]
        found = sorted((tool for tool in hidden if score(tool) or not words), key=score, reverse=True)
        lines = [
            f"{tool.name} (group {tool.group}): {tool.description[:200]}" for tool in found[:MOST_MATCHES]
        ]
        return "\n".join(lines) or "No tool that is still to be loaded matches."

    async def _expand(self, arguments: Expand, context: ToolContext) -> ToolResult:
        groups = tuple(dict.fromkeys(arguments.groups))
        if unknown := [group for group in groups if group not in self._groups()]:
            raise ToolError(
                f"You have no group {unknown[0]}. Your groups are: {', '.join(sorted(self._groups()))}."
            )
        for server in [group for group in groups if group in self._unconnected]:
            await self._connect(server)
        self._expanded.update(groups)
        self._visible = None
        names = ", ".join(tool.name for tool in self._tools.values() if tool.group in groups)
        return ToolResult(
            f"Loaded: {names or 'no tools'}.", events=(GroupsExpanded(context.log.session, groups),)
        )


def server_prefix(server: str) -> str:
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"
