"""`cortexfs mcp`."""

import asyncio
from pathlib import Path

import click

from cortexfs.cli.invocation import Invocation, invoked


@click.command()
@invoked
def mcp(cli: Invocation) -> None:
    """Serve threads and delegation as MCP tools on stdio.

    With it, your own Claude Code or Codex can start, watch and collect work in the current directory. The
    work runs in the Home's server, which is started if need be, so it outlives the client.
    """
    from cortexfs.runtime.mcp_server import OutsideTools

    cli.prepare()
    asyncio.run(OutsideTools(cli.home, Path.cwd()).server().run_stdio_async())
