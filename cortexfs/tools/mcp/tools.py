"""An MCP server's tools and resources as our tools. Each reply is kept whole, before it becomes text."""

import base64
import binascii
import hashlib
import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from mcp import Client, types
from msgspec import Meta

from cortexfs.errors import CortexError
from cortexfs.tools.base import Access, Arguments, Picture, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.mcp.connection import Connection
from cortexfs.tools.standard.files import as_picture

LONGEST_NAME = 64
MOST_PAGES = 50


class ReadResource(Arguments, frozen=True):
    uri: Annotated[str, Meta(description="Leave it out to list the resources.")] = ""


async def server_tools(name: str, prefix: str, context: ToolContext) -> list[Tool[Any]]:
    server = context.settings.mcp_servers[name]
    key = (Connection, name, context.site.workspace, msgspec.json.encode(server))
    connection = context.processes.resource(
        context.log.session, key, lambda: Connection(name, server, context)
    )
    capabilities = (await connection.client()).server_capabilities
    try:
        listed = await connection.request(_list_tools) if capabilities.tools else []
    except ToolError as error:
        raise CortexError(str(error)) from error
    resources = [_resource_tool(connection, _name(prefix, "read_resource"))] if capabilities.resources else []
    return [*resources, *(_tool(connection, _name(prefix, remote.name), remote) for remote in listed)]


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ToolError(f"The list of tools has more than {MOST_PAGES} pages.")


def _name(prefix: str, remote: str) -> str:
    """A name that every provider accepts. One that had to change gets a hash, so that no two collide."""
    name = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", remote)
    if name == prefix + remote and len(name) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 7]}_{hashlib.sha256((prefix + remote).encode()).hexdigest()[:6]}"


def _tool(connection: Connection, name: str, remote: types.Tool) -> Tool[Any]:
    async def call(arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        reply = await connection.request(lambda client: client.call_tool(remote.name, arguments))
        parts = [_extract(block) for block in reply.content]
        if not parts and reply.structured_content is not None:
            parts = [msgspec.json.encode(reply.structured_content).decode()]
        return _result(
            parts, reply.model_dump_json(by_alias=True, exclude_none=True), is_error=reply.is_error
        )

    def access(arguments: dict[str, Any]) -> list[Access]:
        return [Access("external", f"{name} {msgspec.json.encode(arguments).decode()}")]

    schema = {"type": "object", "properties": {}, **remote.input_schema}
    return Tool(
        name,
        remote.description or remote.name,
        dict,
        call,
        access,
        group=connection.name,
        given_schema=schema,
    )


def _resource_tool(connection: Connection, name: str) -> Tool[Any]:
    async def read(arguments: ReadResource, context: ToolContext) -> ToolResult | str:
        if not arguments.uri:
            listing = await connection.request(lambda client: client.list_resources())
            return (
                "\n".join(f"{item.uri}: {item.description or item.name}" for item in listing.resources)
                or "None."
            )
        reply = await connection.request(lambda client: client.read_resource(arguments.uri))
        return _result(
            [_extract(item) for item in reply.contents],
            reply.model_dump_json(by_alias=True, exclude_none=True),
        )

    def access(arguments: ReadResource) -> list[Access]:
        return [Access("external", f"{name} {arguments.uri}")]

    return Tool(
        name,
        f"List or read the resources of {connection.name}.",
        ReadResource,
        read,
        access,
        group=connection.name,
    )


def _extract(block: object) -> str | Picture:
    match block:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return text
        case types.EmbeddedResource(resource=resource):
            return _extract(resource)
        case types.ResourceLink(uri=uri, name=name):
            return f"[The resource {name}: {uri}]"
        case types.ImageContent(data=data) | types.BlobResourceContents(blob=data):
            try:
                return as_picture("This content", base64.b64decode(data))
            except (ToolError, binascii.Error) as error:
                return f"[Kept in the record, but not shown. {error}]"
    return "[Kept in the record, but not shown: this content is neither text nor an image.]"


def _result(parts: Sequence[str | Picture], original: str, *, is_error: bool = False) -> ToolResult:
    text = "\n".join(part if isinstance(part, str) else "[An image.]" for part in parts)
    pictures = tuple(part for part in parts if isinstance(part, Picture))
    return ToolResult(text or "Done.", is_error, pictures, original.encode())
