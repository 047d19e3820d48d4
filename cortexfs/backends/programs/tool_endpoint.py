"""Our tools over HTTP, for one run of a program.

The MCP library takes longer to load than a program takes to start. So a program is given the address
at once, and the server comes while it starts.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from cortexfs.backends.port import App, Event, Receive, Send
from cortexfs.backends.programs.calls import RunTool
from cortexfs.tools.base import Tool


class ToolEndpoint:
    """An ASGI application. A request that comes before `start` waits."""

    def __init__(self, tools: Sequence[Tool[Any]], run: RunTool) -> None:
        self.tools, self._run = tools, run
        self._app: App
        self._ready, self._closing = asyncio.Event(), asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        await self._ready.wait()
        await self._app(scope, receive, send)

    def start(self) -> None:
        if not self.tools:
            return
        from cortexfs.backends.programs.mcp import http_server

        manager = http_server(self.tools, self._run)

        async def serve() -> None:
            # In a task of its own, its task group cannot wrap the turn's errors in an exception group.
            async with manager.run():
                self._ready.set()
                await self._closing.wait()

        self._app, self._serving = manager.handle_request, asyncio.create_task(serve())

    async def close(self) -> None:
        self._closing.set()
        if self._serving:
            await self._serving
