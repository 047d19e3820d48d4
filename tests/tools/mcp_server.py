"""A real MCP server: on stdio, or on HTTP when it is given a listening socket."""

import os
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("notes")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def greeting(context: Context) -> str:
    """Say what the server was configured with."""
    return os.environ.get("GREETING") or context.request_context.request.headers["x-greeting"]


@server.tool()
def screenshot() -> Image:
    """Take a picture of the page."""
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def crash() -> str:
    os._exit(1)


@server.resource("notes://today")
def today() -> str:
    return "Buy milk."


if len(sys.argv) > 1:
    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
