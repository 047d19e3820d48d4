"""`cortexfs serve` and `cortexfs stop`."""

import asyncio
import logging
import os
import sys

import click

from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, echo_json, note
from cortexfs.home.lock import read_owner
from cortexfs.runtime import serve as server
from cortexfs.runtime.api.owner import owner_status
from cortexfs.runtime.operations import Nothing
from cortexfs.text import safe
from cortexfs.web.files import PAGES, page_address


class _LogLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4096,
    metavar="N",
    help="Default: 4096. 0 picks a free one.",
)
@click.option("--detach", is_flag=True, help="Run in the background, logging to the Home's run/server.log.")
@invoked
def serve(cli: Invocation, port: int, detach: bool) -> None:
    """Run the server on the loopback address.

    It dispatches the backlog, runs detached threads, and serves the API and the web page.
    """
    cli.prepare()
    os.chdir(cli.home.root)
    if detach:
        asyncio.run(server.serve_detached(cli.home, port))
        _announce(cli)
        note(f"Its log is {server.log_file(cli.home)}. `cortexfs stop` ends it.")
        return
    from cortexfs.slack.service import attach

    handler = logging.StreamHandler()
    handler.setFormatter(_LogLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("cortexfs").setLevel(logging.INFO)
    asyncio.run(server.serve(cli.home, port, PAGES, attach, lambda: _announce(cli)))


def _announce(cli: Invocation) -> None:
    if cli.json:
        echo_json(owner_status.function(cli.home, Nothing()), indent=0)
    elif owner := read_owner(cli.home):
        echo(f"Serving {cli.home.root} at {owner.url} (process {owner.pid}).")
        # The address holds the token, which has no place in a log.
        shown = page_address(owner) if sys.stdout.isatty() else "`cortexfs status` prints its address."
        echo(f"Web page: {shown}")


@click.command()
@invoked
def stop(cli: Invocation) -> None:
    """Stop the server, and wait until it has.

    Threads that were running can be resumed, and those that were waiting go on waiting.
    """
    owner = asyncio.run(server.stop(cli.home))
    said = f"Stopped the server (process {owner.pid})." if owner else "No server is running."
    cli.show({"stopped": owner and owner.pid}, lambda _: note(said))
