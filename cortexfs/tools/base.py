"""What a tool is, where it works, and whom it can ask."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

import msgspec

from cortexfs.home.model import Model
from cortexfs.home.paths import Home

if TYPE_CHECKING:
    from cortexfs.config.settings import Settings
    from cortexfs.record.events import Event
    from cortexfs.record.log import SessionLog
    from cortexfs.tools.processes import Processes
    from cortexfs.tools.safety.gate import Gate

A = TypeVar("A")

RESULT_LIMIT = 30_000
"""How many characters of a result the model sees. The rest is kept as evidence."""


class ToolError(Exception):
    """The call failed in a way that the model can act on. The message becomes its result."""


class Question(Model, frozen=True):
    kind: Literal["permission", "question"]
    text: str
    options: tuple[str, ...] = ()
    """Suggested answers to a question. Any text may be given instead."""
    rule: str | None = None
    """For a permission: the entries of `permissions` that would allow it, as JSON."""


class Answer(Model, frozen=True):
    allow: bool = False
    always: bool = False
    """Allow it from now on in this project."""
    text: str = ""
    """The answer to a question, or the reason for a refusal. The model reads it."""


class Person(Protocol):
    async def ask(self, question: Question) -> Answer:
        """Raises `NeedsPersonError` when the run cannot go on without an answer."""


class Site(msgspec.Struct, frozen=True):
    """Where a session works. All paths are absolute."""

    home: Home
    workspace: Path | None
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    """Folders beside the workspace: the thread's, the artifact's, the project's notes."""
    env: Mapping[str, str] = {}
    before_write: Callable[[], Awaitable[None]] | None = None
    """Awaited before each tool that is not read-only."""
    project: Path | None = None
    """When the workspace is a worktree: the user's checkout, whose settings apply."""

    @property
    def directory(self) -> Path:
        """Where commands start and relative paths lead."""
        if self.workspace is None:
            raise ToolError("This session has no workspace, so it has no working directory.")
        return self.workspace


class Access(Model, frozen=True):
    """One thing that a call touches: a path as the model wrote it, a command line, a URL or a tool's name."""

    kind: Literal["read", "write", "command", "network", "external"]
    target: str
    unsandboxed: bool = False
    """For a command: it asks to leave the sandbox."""


class Picture(msgspec.Struct, frozen=True):
    media_type: str
    data: bytes


class ToolResult(msgspec.Struct, frozen=True):
    text: str
    is_error: bool = False
    pictures: tuple[Picture, ...] = ()
    original: bytes | None = None
    """What the text was extracted from. It is kept as evidence."""
    events: tuple[Event, ...] = ()
    """Recorded in one transaction with the result."""
    ends_turn: bool = False
    """The agent has nothing more to do: our loop makes no further model call."""


class ToolContext(msgspec.Struct, frozen=True):
    call_id: str
    site: Site
    log: SessionLog
    gate: Gate
    processes: Processes
    settings: Settings
    """As they were when the run started."""
    accesses: tuple[Access, ...] = ()
    """What was allowed, with real paths."""
    sandboxed: bool = False
    """Whether the call was allowed on condition that its command runs in the sandbox."""


class Arguments(msgspec.Struct, frozen=True):
    """The base of a tool's arguments. Describe a field with `Annotated[str, msgspec.Meta(description=…)]`."""


class NoArguments(Arguments, frozen=True):
    pass


class Tool(msgspec.Struct, Generic[A], frozen=True, dict=True):
    """A tool, defined once for our loop and for MCP. Building one costs next to nothing."""

    name: str
    description: str
    arguments: type[A]
    """An `Arguments` type, or `dict` together with `given_schema`."""
    run: Callable[[A, ToolContext], Awaitable[ToolResult | str]]
    access: Callable[[A], Sequence[Access]] | None = None
    """Without it the tool needs no permission, though a rule can still deny it or ask."""
    read_only: bool = False
    """It changes nothing outside the record: no sync comes before it, and it may run beside others."""
    concurrent: bool = False
    """It has side effects, yet may run beside others."""
    exact: bool = False
    """A call with an argument that it lacks is refused: without `append` or `cwd`, it would do harm."""
    group: str | None = None
    """While settings defer this group, the tool is hidden until the agent expands it."""
    given_schema: dict[str, Any] | None = None
    limit: int = RESULT_LIMIT

    @cached_property
    def schema(self) -> dict[str, Any]:
        if self.given_schema is not None:
            return self.given_schema
        from cortexfs.tools.schemas import schema_of

        arguments: type = self.arguments
        return schema_of(arguments)
