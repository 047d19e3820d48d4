"""A delegation while it is alive in this process. The journal holds everything that must outlive it."""

import asyncio
from dataclasses import dataclass, field

from cortexfs.delegation.events import DelegationEnded, Terms
from cortexfs.delegation.state import Delegation
from cortexfs.errors import RecordingError
from cortexfs.sessions.assignment import Assignment


@dataclass(slots=True, eq=False)
class Execution:
    record: Delegation
    terms: Terms
    assignment: Assignment
    task: asyncio.Task[None] = field(init=False)
    """It outlasts a cancellation, until the child's processes and descendants are gone."""
    waiters: int = 0
    """How many callers will hand the result to the parent themselves, so that it needs no notice."""
    working: bool = False
    """Only then may its task be cancelled: the clearing up after its turns must run to the end."""
    outcome: DelegationEnded | RecordingError | None = None
    finished: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def session(self) -> str:
        return self.record.created.session

    @property
    def parent(self) -> str:
        return self.record.created.parent

    async def result(self) -> DelegationEnded:
        """Wait for the end. Giving up on this does not cancel the delegation."""
        await self.finished.wait()
        if isinstance(self.outcome, DelegationEnded):
            return self.outcome
        raise self.outcome or RuntimeError(f"{self.id} finished with no outcome")

    async def await_as_parent(self, seconds: float) -> DelegationEnded | None:
        """Wait, to hand the result to the parent. None if the time ran out: then a notice will tell it."""
        self.waiters += 1
        try:
            async with asyncio.timeout(seconds):
                await self.finished.wait()
        except TimeoutError:
            if not self.outcome:
                return None
        finally:
            self.waiters -= 1
        return await self.result()

    def conclude(self, outcome: DelegationEnded | RecordingError) -> None:
        self.outcome = outcome
        self.assignment.seat.leave()
        self.finished.set()
