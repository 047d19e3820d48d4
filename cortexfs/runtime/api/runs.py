"""Conversations, and the events of any run."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from cortexfs.errors import CortexError
from cortexfs.home.model import Model, Shape
from cortexfs.reports.narration import Told
from cortexfs.runtime.following import Batches, follow_live, follow_record
from cortexfs.runtime.operations import ById, owned
from cortexfs.runtime.orders import Folder, Order, Started, absolute
from cortexfs.tools.base import Person

if TYPE_CHECKING:
    from cortexfs.runtime.runs import RunHandle
    from cortexfs.runtime.runtime import Runtime


class Send(Order, frozen=True):
    message: str
    workspace: Folder
    agent: str | None = None
    session: str | None = None
    latest: bool = False
    """Continue the workspace's most recent conversation."""
    files: tuple[str, ...] = ()

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        if self.latest and self.session:
            raise CortexError("Give either --session or --continue.")
        return await runtime.send(
            self.message,
            workspace=absolute(self.workspace),
            agent=self.agent,
            session=self.session,
            latest=self.latest,
            options=self.options,
            files=[absolute(file) for file in self.files],
            person=person,
        )


class EventsAfter(Model, frozen=True):
    id: str
    after: int = 0


class Cancelled(Shape, frozen=True):
    id: str


@owned("POST", "/v1/runs", server=True)
async def send(runtime: "Runtime", request: Send) -> Started:
    """Send a message to one agent, in a new conversation or an earlier one."""
    return Started.of(await request.start(runtime))


@owned("GET", "/v1/runs/{id}/events")
async def run_events(runtime: "Runtime", request: EventsAfter) -> AsyncIterator[Told]:
    """Stream a run's events, up to its result. `after` or `Last-Event-ID` resumes after that `seq`."""
    if handle := runtime.runs.active.get(request.id):
        return _one_by_one(follow_live(runtime.home, handle, request.after))
    return _one_by_one(await follow_record(runtime.home, request.id, request.after))


@owned("POST", "/v1/runs/{id}/cancel")
async def cancel_run(runtime: "Runtime", request: ById) -> Cancelled:
    """Cancel a run with all that it started."""
    await runtime.cancel(request.id)
    return Cancelled(request.id)


async def _one_by_one(batches: Batches) -> AsyncIterator[Told]:
    async for batch in batches:
        for event in batch:
            yield event
