"""Our tools as an MCP server."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from cortexfs.backends.programs.calls import RunTool
from cortexfs.backends.programs.drivers.base import SERVER
from cortexfs.tools.base import Tool, ToolResult
from cortexfs.tools.toolbox import LONGEST_ARGUMENTS


def http_server(tools: Sequence[Tool[Any]], run: RunTool) -> StreamableHTTPSessionManager:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listing(tool) for tool in tools])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        return _result(await run(call.name, call.arguments or {}))

    server: Server[Any] = Server(SERVER, on_list_tools=list_tools, on_call_tool=call_tool)
    return StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=2 * LONGEST_ARGUMENTS)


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
