"""The MCP tools through which a user's own agent program starts, watches and collects work.

None of them answers a permission request or an approval: those stay with a person.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from cortexfs.delegation.events import OutputContract, WorktreeRequest
from cortexfs.endpoint.route import refuse_unknown
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home
from cortexfs.runtime.api import delegations, threads
from cortexfs.runtime.client import find_owner, perform
from cortexfs.runtime.operations import ById, Nothing, Operation, Request, Result
from cortexfs.runtime.serve import serve_detached
from cortexfs.text import fold_binary, shorten

LONGEST_WAIT = 3600
LONGEST_ANSWER = 120_000
_STEP_OUTPUT = 4_000
_POLL_SECONDS = 0.25
_UNDER_WAY = ("queued", "running")
_INSTRUCTIONS = (
    "cortexfs runs other agents in this directory and keeps a record of their work, which goes on after you "
    "stop. Give a bounded job to one agent with `task`, or run a team from a template with `thread_start`."
)


class _StrictServer(MCPServer):
    async def call_tool(self, name: str, arguments: dict[str, Any], *more: Any, **named: Any) -> Any:
        """The library drops an argument that it does not know, and `maxCost` would then mean no cap."""
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := [each for each in arguments if each not in known]):
                raise ToolError(
                    f"Unknown argument {unknown[0]!r}. {name} takes: {', '.join(known) or 'none'}."
                )
        return await super().call_tool(name, arguments, *more, **named)


class OutsideTools:
    def __init__(self, home: Home, workspace: Path) -> None:
        self._home = home
        self._workspace = str(workspace)
        self._tasks: list[str] = []
        self._starting = asyncio.Lock()

    def server(self) -> MCPServer:
        server = _StrictServer("cortexfs", instructions=_INSTRUCTIONS, log_level="WARNING")
        reading = (
            self.agents,
            self.task_output,
            self.task_list,
            self.thread_status,
            self.thread_list,
            self.thread_diff,
        )
        acting = (self.task, self.task_cancel, self.thread_start, self.thread_resume, self.thread_cancel)
        for tool in (*reading, *acting):
            hints = ToolAnnotations(read_only_hint=tool in reading)
            server.add_tool(_answering(tool), annotations=hints, structured_output=False)
        return server

    async def agents(self) -> object:
        """List the agents that can take a task, and the templates that can run as a thread."""
        return {
            "agents": await self._call(threads.list_agents, Nothing()),
            "templates": await self._call(threads.list_templates, Nothing()),
        }

    async def task(
        self,
        description: str,
        prompt: str,
        subagent_type: str,
        background: bool = False,
        session_id: str | None = None,
        category: str | None = None,
        output: dict[str, Any] | None = None,
        worktree: dict[str, Any] | None = None,
    ) -> object:
        """Give a job to the agent `subagent_type`, and wait for a while unless `background` is set.

        `session_id` continues an earlier task's session. `output` is {mode, schema, maxRepairTurns}, where
        mode is summary, final_response or structured. `worktree` is {name, baseRef}, for a new Git worktree.
        """
        order = delegations.Delegate(
            subagent_type,
            prompt,
            self._workspace,
            description,
            reuse=session_id,
            category=category,
            output=msgspec.convert(output or {}, OutputContract),
            worktree=msgspec.convert(worktree, WorktreeRequest | None),
        )
        refuse_unknown([output, worktree], [order.output, order.worktree])
        id = (await self._start(delegations.start_delegation, order)).delegation_id or ""
        self._tasks.append(id)
        return await self.task_output(id, block=not background)

    async def task_output(self, task_id: str, block: bool = False, timeout: float = 50) -> object:
        """Read how a task stands, and its output once it has ended. `block` waits up to `timeout` seconds."""
        return await self._watch(delegations.show_delegation, ById(task_id), timeout if block else 0)

    async def task_list(self) -> object:
        """List the tasks that you started, newest first."""
        rows = []
        for id in reversed(self._tasks):
            with suppress(NotFoundError):  # The user has deleted its session.
                rows.append(await self._call(delegations.show_delegation, ById(id)))
        return [{"id": row.id, "description": row.description, "status": row.status} for row in rows]

    async def task_cancel(self, task_id: str) -> object:
        """Cancel a task and all that it started."""
        return await self._call(delegations.cancel_delegation, ById(task_id))

    async def thread_start(
        self, template: str, message: str, worktree: bool = False, max_cost: Decimal | None = None
    ) -> object:
        """Start a template, or one agent, on the message. `max_cost` is in USD. It returns at once."""
        order = threads.RunThread(template, message, self._workspace, worktree, max_cost=max_cost)
        return await self._start(threads.run_thread, order)

    async def thread_status(self, thread_id: str, block: bool = False, timeout: float = 50) -> object:
        """Read a thread's steps, cost and outcome. `block` waits up to `timeout` seconds for it to stop.

        A thread that is `completed` may still be unapproved: see `approved` and `stopReason`.
        """
        query = threads.ThreadQuery(thread_id, _STEP_OUTPUT)
        return await self._watch(threads.thread_status, query, timeout if block else 0)

    async def thread_list(self) -> object:
        """List recent threads, newest first."""
        return await self._call(threads.list_threads, threads.Listing())

    async def thread_diff(self, thread_id: str) -> object:
        """Read what a thread changed, as a patch."""
        changes = await self._call(threads.thread_diff, ById(thread_id))
        return (
            "".join(f"{gap}\n" for gap in changes.gaps) + fold_binary(changes.diff) or "It changed nothing."
        )

    async def thread_resume(self, thread_id: str) -> object:
        """Go on with a thread that failed or was interrupted."""
        return await self._start(threads.resume_thread, threads.Resume(thread_id))

    async def thread_cancel(self, thread_id: str) -> object:
        """Cancel a thread and all that it started."""
        return await self._call(threads.cancel_thread, ById(thread_id))

    async def _call(self, operation: Operation[Request, Result], request: Request) -> Result:
        return await perform(self._home, operation, request)

    async def _start(self, operation: Operation[Request, Result], request: Request) -> Result:
        async with self._starting:
            if await find_owner(self._home) is None:
                await serve_detached(self._home, port=0)
        return await self._call(operation, request)

    async def _watch(self, operation: Operation[Request, Any], request: Request, seconds: float) -> object:
        if not 0 <= seconds <= LONGEST_WAIT:
            raise CortexError(f"The timeout is in seconds, from 0 to {LONGEST_WAIT}.")
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while (view := await self._call(operation, request)).status in _UNDER_WAY and clock() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return view


def _answering(tool: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[str]]:
    @functools.wraps(tool)
    async def answer(**arguments: object) -> str:
        try:
            result = await tool(**arguments)
        except (CortexError, OSError, msgspec.ValidationError) as error:
            raise ToolError(str(error)) from error
        return shorten(result, LONGEST_ANSWER) if isinstance(result, str) else to_json(result).decode()

    return answer
