"""What a session is driven with."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import msgspec

from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.record.log import SessionLog
from cortexfs.sessions.run import Run
from cortexfs.sessions.slots import Seat
from cortexfs.tools.base import Site, Tool

Role = Literal["primary", "delegated_subagent"]


class Assignment(msgspec.Struct, eq=False):
    run: Run
    log: SessionLog
    agent: Agent
    profile: Profile
    """The profile in use: after a fallback, the one that took over."""
    site: Site
    seat: Seat
    role: Role = "primary"
    tools: Sequence[Tool[Any]] = ()
    """Beside the backend's own."""
    removed: Collection[str] = ()
    budgets: Sequence[Callable[[], None]] = ()
    """Each raises `CostLimitError` once its cap is reached."""
    is_over: Callable[[], bool] = bool
    max_output_tokens: int | None = None

    @property
    def session(self) -> str:
        return self.log.session

    @property
    def capped(self) -> bool:
        return bool(self.budgets) or self.run.options.max_cost is not None

    def check_budget(self) -> None:
        self.run.check_budget()
        for check in self.budgets:
            check()
