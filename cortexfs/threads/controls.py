"""The tools through which agents steer their own thread. Text never does."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Protocol

from msgspec import Meta

from cortexfs.threads.backlog import Backlog, Subtask
from cortexfs.threads.events import Abort, AbortKind, Control, Split, StepControlled, Wait
from cortexfs.threads.state import Thread
from cortexfs.tools.base import Arguments, Tool, ToolContext, ToolError, ToolResult

GATE_REFUSAL = (
    "checkpoint gate (DR-0017): your artifact has not been updated during this step. Before suspending, "
    "write your checkpoint into the artifact — current delegations & their acceptance criteria, decisions "
    "made, remaining plan, assumptions — then call thread_wait again."
)


class AbortArguments(Arguments, frozen=True):
    kind: AbortKind
    diagnosis: Annotated[str, Meta(min_length=1, description="What is wrong, and what would unblock it.")]


class SplitArguments(Arguments, frozen=True):
    subtasks: Annotated[tuple[Subtask, ...], Meta(min_length=1)]


class WaitArguments(Arguments, frozen=True):
    on_tasks: tuple[str, ...] | None = None
    on_threads: tuple[str, ...] | None = None


class StartArguments(Arguments, frozen=True):
    template: Annotated[str, Meta(description="A template's or an agent's name.")]
    message: Annotated[str, Meta(min_length=1)]


class Children(Protocol):
    def live(self) -> list[str]: ...

    def start(self, template: str, message: str) -> str: ...


class Controls:
    def __init__(
        self, thread: Thread, backlog: Backlog | None, children: Children, checkpointed: Callable[[], bool]
    ) -> None:
        """`checkpointed` says whether the present step has left something new in the artifact."""
        self._thread = thread
        self._backlog = backlog
        self._children = children
        self._checkpointed = checkpointed
        self.abort_only: tuple[Tool[Any], ...] = (
            Tool(
                "thread_abort",
                "End this thread because its work cannot be done as asked.",
                AbortArguments,
                self._abort,
                read_only=True,
            ),
        )
        self.all: tuple[Tool[Any], ...] = (
            *self.abort_only,
            Tool("thread_split", "Break this thread's task into subtasks.", SplitArguments, self._split),
            Tool(
                "thread_wait",
                "Suspend until child tasks and threads end: all live ones, or only those listed. "
                "Write your checkpoint into the artifact first.",
                WaitArguments,
                self._wait,
                read_only=True,
            ),
            Tool(
                "thread_start",
                "Start a child thread in this workspace. thread_wait brings its result.",
                StartArguments,
                self._start,
            ),
            *(backlog.tools(thread) if backlog else ()),
        )

    async def awaitable(
        self, tasks: Sequence[str] | None = None, threads: Sequence[str] | None = None
    ) -> Wait:
        """Every live child, or, once either kind is listed, the live ones among those listed."""
        live_tasks = await self._backlog.live_children(self._thread) if self._backlog else ()
        live_threads = self._children.live()
        if tasks is None and threads is None:
            return Wait(tuple(live_tasks), tuple(live_threads))
        return Wait(_among(tasks, live_tasks), _among(threads, live_threads))

    async def _abort(self, arguments: AbortArguments, context: ToolContext) -> ToolResult:
        abort = Abort(arguments.kind, arguments.diagnosis)
        return self._result("The thread is aborted. End your turn now.", abort, ends_turn=True)

    async def _split(self, arguments: SplitArguments, context: ToolContext) -> ToolResult:
        if self._backlog is None:
            raise ToolError(
                "This thread was not dispatched for a task, so it has none to split. Use thread_start."
            )
        ids = tuple(await self._backlog.split(self._thread, arguments.subtasks))
        manages = self._thread.is_manager
        advice = "Write your checkpoint, then call thread_wait." if manages else "End your turn now."
        return self._result(
            f"Added the subtasks {', '.join(ids)}. {advice}", Split(ids), ends_turn=not manages
        )

    async def _wait(self, arguments: WaitArguments, context: ToolContext) -> ToolResult:
        if not self._checkpointed():
            raise ToolError(GATE_REFUSAL)
        wait = await self.awaitable(arguments.on_tasks, arguments.on_threads)
        if awaited := (*wait.tasks, *wait.threads):
            return self._result(f"Waiting for {', '.join(awaited)}. End your turn now.", wait, ends_turn=True)
        text = (
            "No live child is left to wait for. Results that you have not seen come once you end your turn."
        )
        return self._result(text, wait, ends_turn=False)

    async def _start(self, arguments: StartArguments, context: ToolContext) -> str:
        return f"Started the thread {self._children.start(arguments.template, arguments.message)}."

    def _result(self, text: str, control: Control, *, ends_turn: bool) -> ToolResult:
        return ToolResult(text, events=(StepControlled(self._thread.id, control),), ends_turn=ends_turn)


def _among(listed: Sequence[str] | None, live: Sequence[str]) -> tuple[str, ...]:
    return tuple(id for id in dict.fromkeys(listed or ()) if id in live)
