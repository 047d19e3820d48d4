"""A program's tool calls: each passes the same gate as those of our loop, and enters the history."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.programs.background import Background, TurnOver
from cortexfs.backends.programs.draft import Draft
from cortexfs.backends.programs.paths import with_readings
from cortexfs.errors import CostLimitError
from cortexfs.record.ids import new_id
from cortexfs.record.messages import AssistantMessage, ToolCall
from cortexfs.record.open_calls import INTERRUPTED, NOT_RUN
from cortexfs.record.secrets import MASK
from cortexfs.tools.base import Access, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.processes import Processes
from cortexfs.tools.toolbox import Toolbox

RunTool = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


class ToolCalls:
    def __init__(self, turn: Turn, processes: Processes, background: Background, draft: Draft) -> None:
        self.toolbox = turn.toolbox.for_program(standard=True)
        self.before_next_call: Callable[[], None] = lambda: None
        """Called while the program waits for us, and so is sure to call its model again."""
        self._turn = turn
        self._processes = processes
        self._background = background
        self._draft = draft
        self._known: set[str] = set()
        self._running: dict[str, tuple[asyncio.Future[ToolResult], asyncio.Task[ToolResult]]] = {}

    @property
    def granted(self) -> set[str]:
        """The names of the agent's tools, whoever supplies them."""
        return {tool.name for tool in self.toolbox.visible}

    def served(self, native: Collection[str]) -> list[Tool[Any]]:
        return [tool for tool in self.toolbox.visible if tool.name not in native]

    async def run(self, name: str, arguments: object, id: str | None = None) -> ToolResult:
        """Run one of our tools for the program."""
        call = self._announce(id or new_id("call"), name, arguments)
        if call is None:
            return ToolResult(NOT_RUN, is_error=True)
        task = self._background.spawn(self.toolbox.call(call))
        await asyncio.wait([task])
        self._prepare_next_call()
        return _outcome(task)

    async def permit(self, id: str, name: str, arguments: object, accesses: Sequence[Access]) -> str | None:
        """Judge a call that the program will run itself. Returns the refusal, if there is one."""
        call = self._announce(new_id("call") if id in self._known else id, name, arguments)
        if call is None:
            return NOT_RUN
        loop = asyncio.get_running_loop()
        allowed: asyncio.Future[Any] = loop.create_future()
        result: asyncio.Future[ToolResult] = loop.create_future()

        async def leave_to_program(_: object, context: ToolContext) -> ToolResult:
            if MASK in call.arguments and not read_only:
                raise ToolError(f"Nothing was done: {MASK} stands for a secret that you cannot see or use.")
            allowed.set_result(None)
            return await result

        read_only = bool(accesses) and all(access.kind == "read" for access in accesses)
        reach = with_readings(accesses, self._turn.site.directory)
        tool = Tool(name, "", dict, leave_to_program, lambda _: reach, read_only)
        task = self._background.spawn(self._toolbox_of(tool).call(call))
        await asyncio.wait([allowed, task], return_when=asyncio.FIRST_COMPLETED)
        self._prepare_next_call()
        if not allowed.done():
            return _outcome(task).text
        await self.finished(id, name, arguments, None)
        self._running[id] = result, task
        return None

    async def finished(self, id: str, name: str, arguments: object, result: ToolResult | None) -> None:
        """Record the result of a call that the program handled itself, whether or not it asked first."""
        if running := self._running.pop(id, None):
            if not running[0].done():
                running[0].set_result(result or ToolResult("The program went on to ask for more."))
            await asyncio.wait([running[1]])
        elif result and id not in self._known:
            call = self._add_call(id, name, arguments)
            self._turn.log.start_tool(call, "", None)
            self.toolbox.record(call, result)

    def _announce(self, id: str, name: str, arguments: object) -> ToolCall | None:
        if self._turn.is_over():
            self._background.halt(TurnOver())
        if self._background.halted.done():
            self._known.add(id)
            return None
        return self._add_call(id, name, arguments)

    def _add_call(self, id: str, name: str, arguments: object) -> ToolCall:
        call = ToolCall(id, name, msgspec.json.encode(arguments).decode())
        self._known.add(id)
        self._turn.log.add(AssistantMessage((*self._draft.take(), call)))
        return call

    def _prepare_next_call(self) -> None:
        if self._background.halted.done() or self._turn.is_over():
            return
        try:
            self.before_next_call()
        except CostLimitError as error:
            self._background.halt(error)

    def _toolbox_of(self, tool: Tool[Any]) -> Toolbox:
        turn = self._turn
        return Toolbox(self.toolbox.gate, turn.log, self._processes, turn.settings, [tool], standard=False)


def _outcome(task: asyncio.Task[ToolResult]) -> ToolResult:
    """What to tell the program. A task that failed has already halted the turn."""
    return ToolResult(INTERRUPTED, is_error=True) if task.cancelled() or task.exception() else task.result()
