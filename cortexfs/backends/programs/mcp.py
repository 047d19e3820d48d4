"""Our tools, served to one program's turn over MCP."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from cortexfs.backends.port import Address, Port
from cortexfs.tools.base import Tool, ToolResult
from cortexfs.tools.toolbox import LONGEST_ARGUMENTS

RunTool = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


def tool_server(
    name: str, tools: Sequence[Tool[Any]], run: RunTool, instructions: str | None = None
) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listing(tool) for tool in tools])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        return _result(await run(call.name, call.arguments or {}))

    return Server(name, instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool)


@asynccontextmanager
async def serving(port: Port, server: Server[Any]) -> AsyncIterator[Address]:
    manager = StreamableHTTPSessionManager(
        server, stateless=True, max_request_body_size=2 * LONGEST_ARGUMENTS
    )
    ready, done = asyncio.Event(), asyncio.Event()

    async def keep_running() -> None:
        # In a task of its own, its task group cannot wrap the turn's errors in an exception group.
        async with manager.run():
            ready.set()
            await done.wait()

    running = asyncio.create_task(keep_running())
    try:
        await ready.wait()
        async with port.mount(manager.handle_request) as address:
            yield address
    finally:
        done.set()
        await running


def _listing(tool: Tool[Any]) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.read_only)
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints
    )


def _result(result: ToolResult) -> types.CallToolResult:
    pictures = [
        types.ImageContent(data=base64.b64encode(picture.data).decode(), mime_type=picture.media_type)
        for picture in result.pictures
    ]
    return types.CallToolResult(
        content=[types.TextContent(text=result.text), *pictures], is_error=result.is_error
    )
