"""The `backlog_*` tools of a dispatched thread."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from cortexfs.backlog import authority, lifecycle, messages, planning
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.task import Priority, Task
from cortexfs.errors import CortexError
from cortexfs.threads.backlog import Subtask
from cortexfs.threads.events import TaskRef
from cortexfs.tools.base import Arguments, NoArguments, Tool, ToolContext

T = TypeVar("T")


class AddArguments(Arguments, frozen=True):
    subtasks: Annotated[tuple[Subtask, ...], Meta(min_length=1)]


class UpdateArguments(Arguments, frozen=True):
    task_id: str
    text: str | None = None
    done_when: str | None = None
    why: str | None = None
    template: str | None = None
    priority: Priority | None = None
    depends_on: Annotated[tuple[str, ...] | None, Meta(description="Task ids; replaces the list.")] = None
    block: Annotated[str | None, Meta(description="Stop the task, for this reason.")] = None
    unblock: Annotated[str | None, Meta(description="Let a blocked task run again, with this note.")] = None


class VerdictArguments(Arguments, frozen=True):
    child: Annotated[str, Meta(description="The child task's id.")]
    verdict: Literal["accepted", "rejected"]
    note: Annotated[str, Meta(description="What you checked, or what is missing. The child reads it.")] = ""


class BacklogTools:
    def __init__(self, desk: Desk, task: TaskRef) -> None:
        self._desk = desk
        self._task = task
        self._project = desk.project(task.project)

    def all(self) -> list[Tool[Any]]:
        tools: list[Tool[Any]] = [
            Tool("backlog_add", "Add subtasks under your task. They start at once.", AddArguments, self._add),
            Tool("backlog_tree", "Show your task and all below it.", NoArguments, self._tree, read_only=True),
            Tool(
                "backlog_update",
                "Change, block or unblock a task below yours.",
                UpdateArguments,
                self._update,
            ),
        ]
        if self._task.manager:
            description = "Accept a child's result, which merges its changes, or reject it for rework."
            tools.append(Tool("backlog_verdict", description, VerdictArguments, self._verdict))
        return tools

    async def add_children(self, subtasks: Sequence[Subtask]) -> list[Task]:
        for subtask in subtasks:
            self._desk.require_template(subtask.template)
        limits = self._desk.config.current.settings.backlog
        return await self._change(lambda board: planning.add_children(board, self._task.id, subtasks, limits))

    async def _add(self, arguments: AddArguments, context: ToolContext) -> str:
        return "\n".join(
            f"Added {task.id}: {task.title}" for task in await self.add_children(arguments.subtasks)
        )

    async def _tree(self, arguments: NoArguments, context: ToolContext) -> str:
        board = await self._desk.current(self._project)
        owed = [child for child in board.children(self._task.id) if board.awaits_verdict(child)]
        outline = "\n".join(messages.outline(board, [self._task.id]))
        return "\n\n".join([outline, *(messages.result(board, child).text for child in owed)])

    async def _update(self, arguments: UpdateArguments, context: ToolContext) -> str:
        self._desk.require_template(arguments.template)
        id = arguments.task_id
        fields = ("text", "done_when", "why", "template", "priority", "depends_on")
        values = {name: value for name in fields if (value := getattr(arguments, name)) is not None}
        if not values and arguments.block is None and arguments.unblock is None:
            raise CortexError("Name at least one thing to change.")

        def update(board: Board) -> str:
            authority.require_below(board, self._task.id, id)
            if values:
                planning.edit(board, id, values, by_agent=True)
            if arguments.unblock is not None:
                lifecycle.unblock(board, id, arguments.unblock)
            if arguments.block is not None:
                lifecycle.block(board, id, arguments.block)
            return next(messages.outline(board, [id]))

        return await self._change(update)

    async def _verdict(self, arguments: VerdictArguments, context: ToolContext) -> str:
        def judge(board: Board) -> str:
            authority.require_child(board, self._task.id, arguments.child)
            code = self._desk.code(self._project)
            return lifecycle.judge(board, arguments.child, arguments.verdict, arguments.note, code)

        return await self._change(judge)

    async def _change(self, edit: Callable[[Board], T]) -> T:
        def checked(board: Board) -> T:
            authority.require_claim(board, self._task.id, self._task.claim)
            return edit(board)

        return await self._desk.change(self._project, checked)
