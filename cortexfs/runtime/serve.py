"""Running as the Home's server: in this process, or as one that outlives the terminal."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.lock import HomeBusyError, Owner, read_owner
from cortexfs.home.paths import Home
from cortexfs.runtime.api.owner import owner_status, stop_server
from cortexfs.runtime.client import Client, UnreachableError, find_owner
from cortexfs.runtime.impatience import second_ctrl_c_leaves
from cortexfs.runtime.operations import Nothing

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime

STOP_SECONDS = 60
MAX_LOG_BYTES = 8 * 2**20

log = logging.getLogger(__name__)


def log_file(home: Home) -> Path:
    return home.run / "server.log"


async def serve(
    home: Home, port: int, pages: Path, attach: Callable[["Runtime"], None], on_ready: Callable[[], object]
) -> None:
    """Own the Home until a signal or `stop` says otherwise. `attach` adds the chat channels."""
    from cortexfs.runtime.runtime import Runtime

    async with Runtime.open(home, resident=True, port=port) as runtime:
        runtime.port.pages = pages
        runtime.listeners.append(log.info)
        attach(runtime)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, runtime.stopping.set)
        with second_ctrl_c_leaves():
            on_ready()
            await runtime.stopping.wait()
        log.info("Stopping.")
    if runtime.store.failure:
        raise runtime.store.failure


async def serve_detached(home: Home, port: int) -> None:
    """Start a server in a session of its own, and return once it answers."""
    if owner := read_owner(home):
        raise HomeBusyError(home, owner)
    file = log_file(home)
    home.run.mkdir(mode=0o700, exist_ok=True)
    if file.exists() and file.stat().st_size > MAX_LOG_BYTES:
        file.replace(file.with_suffix(".log.1"))
    with file.open("ab") as output:
        start = output.tell()
        # Unlike every other child, this one must outlive us, so it does not go through `Processes`.
        # -P keeps a project's own files from standing in for our modules.
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", "cortexfs", "serve", "--home", str(home.root), "--port", str(port)],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, output.fileno(), 1),
                (os.POSIX_SPAWN_DUP2, output.fileno(), 2),
            ],
            setsid=True,
        )
    while not await _answers(home, pid):
        if os.waitpid(pid, os.WNOHANG)[0]:
            said = file.read_bytes()[start:].decode(errors="replace").strip().removeprefix("Error: ")
            raise CortexError(f"The server did not start. {said}")
        await asyncio.sleep(0.05)


async def _answers(home: Home, pid: int) -> bool:
    owner = read_owner(home)
    if not (owner and owner.pid == pid and owner.url):
        return False
    try:
        await Client.of(owner).call(owner_status, Nothing())
    except UnreachableError as error:
        log.debug("The server is going down again: %s", error)
        return False
    except CortexError as error:
        os.kill(pid, signal.SIGTERM)
        raise CortexError(f"The server could not answer, and was stopped. See {log_file(home)}.") from error
    return True


async def stop(home: Home) -> Owner | None:
    """Ask the server to stop, and wait until it has. None if there was no server."""
    owner = await find_owner(home)
    if owner is None:
        return None
    if owner.kind != "server":
        raise ConflictError(
            f"The Home is in use by a command (process {owner.pid}), not by a server. "
            "`cortexfs thread cancel` ends its work."
        )
    await Client.of(owner).call(stop_server, Nothing())
    for _ in range(STOP_SECONDS * 20):
        if read_owner(home) != owner:
            return owner
        await asyncio.sleep(0.05)
    raise CortexError(f"The server (process {owner.pid}) is still shutting down after {STOP_SECONDS} s.")
