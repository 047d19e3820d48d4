"""The one protocol between a session and whatever takes its turns."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.config.settings import Settings
from cortexfs.record.log import SessionLog
from cortexfs.tools.base import Site
from cortexfs.tools.toolbox import Toolbox


class Turn(msgspec.Struct, frozen=True):
    log: SessionLog
    agent: Agent
    profile: Profile
    settings: Settings
    """As they were when the run started."""
    site: Site
    toolbox: Toolbox
    take_mail: Callable[[], bool]
    """Move pending `steer` and `context` mail into the history. True if there was any."""
    check_budget: Callable[[], None]
    """Called before each model call. Raises `CostLimitError` once a cap is reached."""
    is_over: Callable[[], bool]
    """Whether a tool has ended the turn, as `thread_abort` does, so that no further call is needed."""
    role_profile: Callable[[str], Profile | None]
    """The profile that `modelRoles` gives an auxiliary role."""
    max_output_tokens: int | None = None
    capped: bool = False
    """Whether a cost cap applies, so that a call which cannot be priced must not be made."""


class Backend(Protocol):
    def check(self, profile: Profile, agent: Agent) -> None:
        """Raise a `CortexError` if this could never run, before any money is spent."""

    async def run(self, turn: Turn) -> str:
        """Take the session's recorded history to a final reply, and return its text.

        The prompt is already in the history, and the backend records all that follows. After a crash or a
        limit it is called again, and goes on from the record without repeating a reply or a started tool.
        A rate or usage limit is `LimitReachedError`; any other failure is a `CortexError`.
        """

    async def close(self) -> None: ...
