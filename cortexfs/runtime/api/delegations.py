"""Delegations that a person or a program starts."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from cortexfs.delegation.admission import Concurrency
from cortexfs.delegation.events import OutputContract, WorktreeRequest
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.reports import sessions as views
from cortexfs.reports.lookup import not_found
from cortexfs.runtime.api.runs import Cancelled
from cortexfs.runtime.operations import ById, Nothing, direct, owned
from cortexfs.runtime.orders import Folder, Order, Started, absolute
from cortexfs.tools.base import Person

if TYPE_CHECKING:
    from cortexfs.runtime.runs import RunHandle
    from cortexfs.runtime.runtime import Runtime


class Delegate(Order, frozen=True):
    agent: str
    prompt: str
    workspace: Folder | None = None
    description: str = ""
    session: Annotated[str | None, Meta(description="The parent. By default, a new root session.")] = None
    reuse: Annotated[str | None, Meta(description="An idle child session to give the work to.")] = None
    output: OutputContract = OutputContract()
    category: str | None = None
    worktree: WorktreeRequest | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None

    async def start(self, runtime: "Runtime", person: Person | None = None) -> "RunHandle":
        return await runtime.delegate(
            self.agent,
            self.prompt,
            description=self.description,
            parent=self.session,
            reuse=self.reuse,
            workspace=absolute(self.workspace) if self.workspace else None,
            output=self.output,
            category=self.category,
            worktree=self.worktree,
            max_output_tokens=self.max_output_tokens,
            options=self.options,
        )


class ByParent(Model, frozen=True):
    session: str


@owned("POST", "/v1/delegations", server=True)
async def start_delegation(runtime: "Runtime", request: Delegate) -> Started:
    """Give a task to a child session."""
    return Started.of(await request.start(runtime))


@direct("GET", "/v1/delegations")
def list_delegations(home: Home, request: ByParent) -> list[views.DelegationRow]:
    """List the delegations that a session launched, newest first."""
    return views.list_delegations(home, request.session)


@direct("GET", "/v1/delegations/{id}")
def show_delegation(home: Home, request: ById) -> views.DelegationDetail:
    """Read a delegation with its prompt, progress and output. Its parent still gets its notice."""
    return views.show_delegation(home, request.id)


@owned("POST", "/v1/delegations/{id}/cancel")
async def cancel_delegation(runtime: "Runtime", request: ById) -> Cancelled:
    """Cancel a delegation and those below it."""
    if not request.id.startswith("ctx_"):
        raise not_found(request.id, "ctx")
    await runtime.cancel(request.id)
    return Cancelled(request.id)


@owned("GET", "/v1/concurrency")
async def concurrency(runtime: "Runtime", request: Nothing) -> Concurrency:
    """Report the limits on delegations, and how many run and queue."""
    return runtime.concurrency()
