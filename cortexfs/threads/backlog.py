"""What a dispatched thread needs from the backlog. The engine knows tasks only through this protocol."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

from cortexfs.threads.events import Ending, Wait
from cortexfs.threads.state import Thread
from cortexfs.tools.base import Arguments, Tool


class Subtask(Arguments, frozen=True):
    text: Annotated[str, Meta(min_length=1, description="What to do, for someone who knows nothing else.")]
    key: Annotated[str | None, Meta(description="A name by which `depends_on` refers to it.")] = None
    done_when: Annotated[str, Meta(description="How to check that it is done.")] = ""
    why: str = ""
    template: str | None = None
    priority: Literal["high", "medium", "low"] | None = None
    depends_on: Annotated[tuple[str, ...], Meta(description="Keys of other subtasks, or task ids.")] = ()


class Notice(Struct, frozen=True):
    key: str
    """A thread is given each key once, however often it is offered."""
    text: str
    wakes: bool = False
    """Its first delivery ends the wait although tasks remain, as a stall does."""


class News(Struct, frozen=True):
    notices: Sequence[Notice] = ()
    remaining: Sequence[str] = ()
    """The awaited tasks that are neither done nor blocked."""


class Backlog(Protocol):
    """Each thread passed here has a `task`. After a crash any call may be repeated."""

    def tools(self, thread: Thread) -> Sequence[Tool[Any]]:
        """The `backlog_*` tools for the thread's agents."""

    async def begin(self, thread: Thread) -> None:
        """Note that this thread works on the task, before its first step. Raises if its claim is gone."""

    async def live_children(self, thread: Thread) -> Sequence[str]:
        """The children of the thread's task that are neither done nor blocked."""

    async def split(self, thread: Thread, subtasks: Sequence[Subtask]) -> Sequence[str]:
        """Add children that the task depends on, and give their ids. An error goes to the agent."""

    async def news(self, thread: Thread, awaited: Sequence[str]) -> News:
        """The children's results and any stall, as `TASKS.yaml` has them now."""

    async def unjudged(self, thread: Thread) -> Sequence[str]:
        """The delivered children that still lack a verdict."""

    async def checkpoint(self, thread: Thread, wait: Wait | None) -> None:
        """Commit a manager's artifact. Called after each of its steps, with what it now waits for."""

    async def objection(self, thread: Thread) -> Notice | None:
        """Why the task cannot be completed yet. A new key sends the thread back for another step."""

    async def settle(self, thread: Thread, ending: Ending) -> Ending:
        """Complete, block or release the task, before `onEnd`. Gives the ending that then holds.

        Not called for a failure or a cancellation, after which the thread can be resumed.
        """
