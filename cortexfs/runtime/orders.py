"""Requests that start a run. The same value starts it in this process or goes to a server."""

from abc import abstractmethod
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from cortexfs.config.experiment import Experiment
from cortexfs.errors import CortexError
from cortexfs.home.model import Model, Shape
from cortexfs.sessions.events import Attendance, RunOptions
from cortexfs.tools.base import Person

if TYPE_CHECKING:
    from cortexfs.runtime.runs import RunHandle
    from cortexfs.runtime.runtime import Runtime

Folder = Annotated[str, Meta(description="An absolute path on the server's machine.")]


class Started(Shape, frozen=True):
    run_id: str
    session_id: str
    thread_id: str | None
    delegation_id: str | None

    @classmethod
    def of(cls, handle: "RunHandle") -> "Started":
        return cls(handle.run_id, handle.tree.root, handle.thread_id, handle.delegation_id)


class Order(Model, frozen=True, kw_only=True):
    profile: str | None = None
    model: str | None = None
    experiment: Experiment | None = None
    timeout: Annotated[float, Meta(gt=0, description="Seconds of active time.")] = RunOptions().timeout
    max_cost: Decimal | None = None
    attendance: Attendance = "later"

    def __post_init__(self) -> None:
        if self.max_cost is not None and not (self.max_cost.is_finite() and self.max_cost >= 0):
            raise CortexError(f"The cost limit must be an amount of 0 or more, not {self.max_cost}.")

    @property
    def options(self) -> RunOptions:
        return RunOptions(
            self.profile, self.model, self.attendance, self.timeout, self.max_cost, experiment=self.experiment
        )

    @abstractmethod
    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        """Each kind of order starts its own kind of run."""


def absolute(path: str) -> Path:
    if not Path(path).is_absolute() or "\0" in path:
        raise CortexError(f"{path!r} is not an absolute path.")
    return Path(path)
