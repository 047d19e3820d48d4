"""Runs `cortex-task` for one session's shell. The session's identity comes from here, not from the shell."""

import asyncio
import os
import shlex
import sys
import tempfile
from pathlib import Path

import msgspec

from cortexfs.errors import CortexError
from cortexfs.tools import bridge
from cortexfs.tools.base import ToolContext
from cortexfs.tools.safety.sandbox import Sandbox

COMMAND = (sys.executable, "-P", "-m", "cortexfs.cli.task")
SECONDS = 60
LONGEST_REQUEST = 1 << 20


class TaskRelay:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._folder = Path(tempfile.mkdtemp(dir=Sandbox.of(context.processes, context.log.session).scratch))
        self._server: asyncio.Server | None = None
        self._one_at_a_time = asyncio.Lock()

    @staticmethod
    def of(context: ToolContext) -> "TaskRelay":
        relay = context.processes.resource(context.log.session, TaskRelay, lambda: TaskRelay(context))
        relay._context = context
        return relay

    async def environment(self) -> dict[str, str]:
        address = self._folder / "socket"
        if self._server is None:
            command = self._folder / "cortex-task"
            command.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
            command.chmod(0o700)
            self._server = await asyncio.start_unix_server(self._serve, address, limit=LONGEST_REQUEST)
        return {
            bridge.SOCKET: str(address),
            "PATH": os.pathsep.join([*os.get_exec_path(), str(self._folder)]),
        }

    async def close(self) -> None:
        if self._server:
            self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            reply = await self._run(msgspec.json.decode(await reader.readline(), type=list[str]))
        except (ValueError, msgspec.DecodeError, OSError, CortexError) as error:
            reply = 2, "", f"cortex-task: {error}\n"
        writer.write(msgspec.json.encode(reply))
        writer.close()

    async def _run(self, arguments: list[str]) -> tuple[int, str, str]:
        context, home = self._context, self._context.site.home
        async with self._one_at_a_time:
            done = await context.processes.run(
                [*COMMAND, *arguments],
                owner=context.log.session,
                cwd=home.root,
                timeout=SECONDS,
                env={
                    **context.site.env,
                    "CORTEX_HOME": str(home.root),
                    "CORTEX_CONFINED": "1",
                    bridge.SOCKET: "",
                },
            )
        return (
            done.code,
            done.stdout,
            f"cortex-task took more than {SECONDS} s.\n" if done.timed_out else done.stderr,
        )
