"""What the dispatcher needs from the process that owns the Home."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Literal, Protocol

from cortexfs.errors import CostLimitError
from cortexfs.sessions.events import Outcome
from cortexfs.threads.events import TaskRef
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import Preparer

Position = Literal["due", "busy", "cancelled"]
"""To be resumed; running or waiting; ended by the user."""


class DailyBudgetError(CostLimitError):
    """Unlike a cap it ends nothing: the thread is resumed once there is money again."""

    reason = "daily_budget"


class Started(Protocol):
    async def wait(self) -> Outcome: ...


class Host(Protocol):
    def check(self, template: str, workspace: Path) -> None:
        """Raises if a thread of this template could not do its work. Nothing is spent."""

    def preparer(self) -> Preparer: ...

    async def start(self, template: str, message: str, task: TaskRef, workspace: WorkspaceRef) -> Started: ...

    async def position(self, thread: str, session: str) -> Position:
        """Deliver the thread's news, and say where that leaves it. Raises if only a person can wake it."""

    async def restore_worktree(self, thread: str, session: str) -> None:
        """Make it usable ahead of `resume`, with the thread's work in it even if its folder was lost."""

    async def resume(self, thread: str, session: str) -> Started: ...

    async def finish(self, thread: str, session: str) -> None:
        """Let a thread end that was interrupted after it had settled its task. Any other is left alone."""

    async def cancel(self, thread: str, session: str) -> None:
        """End a thread that runs or waits. One that has ended is left alone."""

    async def check_daily_budget(self) -> None:
        """Raises `DailyBudgetError` once it is used up."""

    async def spent(self, sessions: Iterable[str]) -> Decimal:
        """What counts against a cost limit, in the trees of these root sessions."""
