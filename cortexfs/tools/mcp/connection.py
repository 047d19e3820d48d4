"""One session's connection to an MCP server, over HTTP or the streams of a child process."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from cortexfs.config.settings import McpServer
from cortexfs.errors import CortexError
from cortexfs.tools.base import ToolContext, ToolError
from cortexfs.tools.processes import Child, last_words

START_SECONDS = 30
CALL_SECONDS = 600
CLOSE_SECONDS = 3
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")

T = TypeVar("T")


class Connection:
    """The client lives in a task of its own, since it must be opened and closed by one task."""

    def __init__(self, name: str, server: McpServer, context: ToolContext) -> None:
        self.name = name
        self._server = server
        self._context = context
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] = asyncio.Future()
        self._closing = asyncio.Event()
        self._complaint = ""

    async def client(self) -> Client:
        if self._holder is None:
            self._holder = asyncio.create_task(self._hold())
        either: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(either, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if self._client.done() and not self._holder.done():
            return self._client.result()
        cause = _cause(self._holder.exception()) if self._holder.done() else f"no answer in {START_SECONDS} s"
        await self.close()
        raise CortexError(
            f"The MCP server {self.name} is not available: {f'{cause} {self._complaint}'.strip()}\n"
            f"Check mcpServers.{self.name} in config/settings.json."
        )

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        client = await self.client()
        try:
            return await send(client)
        except (MCPError, ValueError, RuntimeError, httpx2.HTTPError) as error:
            if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
                await self.close()  # The next request starts it afresh.
            raise ToolError(
                f"The MCP server {self.name} failed: {error} {self._complaint}".strip()
            ) from error

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            self._closing.set()
            await asyncio.wait([holder], timeout=CLOSE_SECONDS if self._client.done() else 0)
            holder.cancel()
            # A failure to connect or to answer has reached whoever asked. One while closing changes nothing.
            await asyncio.gather(holder, return_exceptions=True)
            self._client, self._closing = asyncio.Future(), asyncio.Event()

    async def _hold(self) -> None:
        self._complaint = ""
        transport = self._over_http() if self._server.url else self._over_stdio()
        async with Client(transport, read_timeout_seconds=CALL_SECONDS) as client:
            self._client.set_result(client)
            await self._closing.wait()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        timeout = httpx2.Timeout(START_SECONDS, read=CALL_SECONDS)
        async with (
            httpx2.AsyncClient(headers=self._expand_all(self._server.headers), timeout=timeout) as http,
            streamable_http_client(self._expand(self._server.url or ""), http_client=http) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        context, server = self._context, self._server
        child = await context.processes.start(
            [self._expand(word) for word in (server.command or "", *server.args)],
            owner=context.log.session,
            cwd=context.site.workspace or context.site.home.root,
            env=self._expand_all(server.env),
        )
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()
        complaint = asyncio.create_task(last_words(child.stderr))
        pumps = [asyncio.create_task(_receive(child, arrived)), asyncio.create_task(_send(child, leaving))]
        try:
            with arrived, incoming, outgoing, leaving:
                yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            await child.stop()
            self._complaint = await complaint
            await asyncio.gather(*pumps, return_exceptions=True)

    def _expand_all(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: self._expand(value) for name, value in values.items()}

    def _expand(self, text: str) -> str:
        """Fill in `${NAME}` and `${NAME:-default}`, as `.mcp.json` files do."""

        def value(found: re.Match[str]) -> str:
            given = os.environ.get(found[1]) or found[2]
            if given is None:
                raise CortexError(f"the environment variable {found[1]} is not set.")
            return given

        return VARIABLE.sub(value, text)


async def _receive(child: Child, arrived: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    with arrived:
        async for line in child.stdout:
            try:
                await arrived.send(
                    SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
                )
            except ValueError as error:
                await arrived.send(error)


async def _send(child: Child, leaving: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for item in leaving:
        child.stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def _cause(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
