"""`cortexfs record`."""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import click
import msgspec

from cortexfs.backends.programs.recorder import direct_variables, vendor_variables
from cortexfs.cli.completion import profile_names
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo_json, note
from cortexfs.cli.running import amount
from cortexfs.errors import CortexError, RecordingError
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Ledger
from cortexfs.record.store import folder_of
from cortexfs.record.tree import Tree
from cortexfs.reports.phrases import usd
from cortexfs.runtime.api.recordings import open_recording
from cortexfs.runtime.client import Client, find_owner
from cortexfs.runtime.recording import Ending, Opened, OperationFinished, Record, recording

SETTLE_SECONDS = 10


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--profile", metavar="NAME", shell_complete=profile_names, help="Whose provider and key to use."
)
@click.option("--max-cost", type=amount, metavar="USD", help="Refuse further calls once this is spent.")
@invoked
def record(cli: Invocation, command: tuple[str, ...], profile: str | None, max_cost: Decimal | None) -> None:
    """Run COMMAND, and record the model calls that it makes.

    The OpenAI and Anthropic variables for the base URL and the key lead it to a relay, which keeps the
    real key. The exit code is the command's, unless a call was refused or could not be recorded.
    """
    if not shutil.which(command[0]):
        raise CortexError(f"There is no program {command[0]!r} on PATH.")
    cli.prepare()
    shown = tuple(os.fsencode(word).decode(errors="replace") for word in command)
    id, code = asyncio.run(_record(cli.home, Record(shown, str(Path.cwd()), profile, max_cost), command))
    tree = Tree.read(folder_of(cli.home, id), Ledger, Ending)
    ending = asyncio.run(_ending(tree))
    accounting = tree.state(Ledger).total.accounting()
    code = ending.exit_code or code
    if cli.json:
        echo_json({"id": id, "exitCode": code, "error": ending.refusal, "accounting": accounting}, indent=0)
    else:
        note(f"Recorded as {id}. Calls: {accounting.calls}. Cost: {usd(accounting.usd.total)}.")
    if ending.refusal:
        note(f"Error: {ending.refusal}")
    raise SystemExit(code)


async def _record(home: Home, request: Record, command: tuple[str, ...]) -> tuple[str, int]:
    async with _recorder(home, request) as opened:
        withheld = {*opened.withheld, "ANTHROPIC_AUTH_TOKEN"}
        env = {name: value for name, value in os.environ.items() if name not in withheld}
        return opened.id, await _run(command, env | direct_variables() | vendor_variables(opened.address))


@asynccontextmanager
async def _recorder(home: Home, request: Record) -> AsyncIterator[Opened]:
    if owner := await find_owner(home):
        open_recording.check_owner(resident=owner.kind == "server")
        events = cast(AsyncGenerator[dict[str, Any]], Client.of(owner).stream(open_recording, request))
        async with aclosing(events):
            yield msgspec.convert(await anext(events), Opened)
    else:
        from cortexfs.runtime.runtime import Runtime

        async with Runtime.open(home) as runtime, recording(runtime, request) as opened:
            yield opened


async def _run(command: tuple[str, ...], env: dict[str, str]) -> int:
    """Unlike an agent's process, this is the user's own: it keeps their terminal, and gets its Ctrl-C."""
    process = await asyncio.create_subprocess_exec(*command, env=env)

    def pass_on(number: int) -> None:
        if process.returncode is None:
            process.send_signal(number)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, lambda: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, pass_on, number)
    code = await process.wait()
    return code if code >= 0 else 128 - code


async def _ending(tree: Tree) -> OperationFinished:
    """A server closes the operation a moment after we hang up."""
    for _ in range(SETTLE_SECONDS * 50):
        if ending := tree.state(Ending).event:
            return ending
        await asyncio.sleep(0.02)
        tree.refresh()
    raise RecordingError(f"The server did not finish recording {tree.key}. Its log may say why.")
