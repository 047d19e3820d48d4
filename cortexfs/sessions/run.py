"""A run: one request to a root session, with everything that it causes."""

from collections.abc import Callable
from decimal import Decimal
from typing import Literal

import msgspec

from cortexfs.config.definitions import ACTIVE, Agent
from cortexfs.config.library import Config
from cortexfs.config.profiles import Profile
from cortexfs.config.settings import Settings
from cortexfs.errors import CostLimitError, NotFoundError
from cortexfs.providers.catalog import Catalog
from cortexfs.record.accounting import ZERO, Ledger
from cortexfs.record.live import LiveTree
from cortexfs.record.log import SessionLog
from cortexfs.sessions.clock import Clock
from cortexfs.sessions.events import Outcome, RunNoticed, RunOptions
from cortexfs.tools.base import Person

__all__ = ["Outcome", "Run"]


class Run(msgspec.Struct, eq=False):
    id: str
    tree: LiveTree
    config: Config
    catalog: Catalog
    options: RunOptions
    settings: Settings
    """Fixed for the whole run. Permissions and concurrency limits are read from `config`, live."""
    clock: Clock
    spent_before: Decimal = ZERO
    """By earlier runs of the same thread: waiting and resuming do not escape the cap."""
    person: Person | None = None
    """The terminal, if the run has one in this process."""
    stop: Outcome | None = None
    """Why the run is being cancelled. It is set before the cancellation is raised."""
    guard: Callable[[], None] | None = None
    """Raises when no more may be spent for now. Unlike a cap, it needs no price."""
    _profiles: dict[str | None, Profile] = {}

    @property
    def root(self) -> str:
        return self.tree.root

    def log(self, session: str, delegation: str | None = None) -> SessionLog:
        return SessionLog(self.tree, session, self.id, delegation, self.settings.execution.message_cache)

    def profile_for(self, agent: Agent) -> Profile:
        return self.profile(None if agent.profile == ACTIVE else agent.profile)

    def profile(self, name: str | None) -> Profile:
        """The named profile or the default one, unless the command chose a profile or a model for all."""
        name = self.options.profile or name
        try:
            profile = self._profiles[name] = self.config.current.profile(name)
        except NotFoundError:
            if name not in self._profiles:
                raise
            profile = self._profiles[name]  # An edit that removes a profile strands no run that uses it.
        return self.catalog.with_model(profile, self.options.model) if self.options.model else profile

    def check_budget(self) -> None:
        if self.guard:
            self.guard()
        cap = self.options.max_cost
        if cap is not None:
            spent = self.tree.state(Ledger).runs.get(self.id)
            if self.spent_before + (spent.capped if spent else 0) >= cap:
                raise CostLimitError(f"The run reached its cost limit of ${cap}.")

    def notice(self, level: Literal["info", "warning"], text: str) -> None:
        self.tree.commit(RunNoticed(self.id, level, text))
