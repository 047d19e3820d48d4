"""A recorder for any program. Its calls belong to an operation of a Scope, since they are no session's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import TYPE_CHECKING

import msgspec

from cortexfs.backends.port import Address
from cortexfs.backends.support import is_observed
from cortexfs.errors import CortexError, CostLimitError, Exit
from cortexfs.home.model import Model
from cortexfs.providers.attempt import Call, Outcome
from cortexfs.providers.catalog import Catalog
from cortexfs.record.accounting import Ledger
from cortexfs.record.events import Event, Stamp
from cortexfs.record.ids import new_id
from cortexfs.record.live import LiveTree
from cortexfs.record.log import SessionLog
from cortexfs.runtime.orders import Folder, absolute

if TYPE_CHECKING:
    from cortexfs.config.profiles import Profile
    from cortexfs.runtime.runtime import Runtime


class Record(Model, frozen=True):
    command: tuple[str, ...]
    """Only recorded. The caller runs it."""
    workspace: Folder
    profile: str | None = None
    max_cost: Decimal | None = None

    def __post_init__(self) -> None:
        if self.max_cost is not None and not (self.max_cost.is_finite() and self.max_cost >= 0):
            raise CortexError(f"The cost limit must be an amount of 0 or more, not {self.max_cost}.")


class Opened(Model, frozen=True):
    id: str
    address: Address
    withheld: tuple[str, ...]
    """The variables that hold the profiles' keys, which the command is not to get."""


class OperationStarted(Event, frozen=True, tag="operation.started"):
    id: str
    scope: str
    command: tuple[str, ...]
    profile: str


class OperationFinished(Event, frozen=True, tag="operation.finished"):
    id: str
    refusal: str | None = None
    """Why a call was not made, if one was not."""
    exit_code: Exit = Exit.COMPLETED


class Ending:
    EVENTS = (OperationFinished,)

    def __init__(self) -> None:
        self.event: OperationFinished | None = None

    def apply(self, event: OperationFinished, stamp: Stamp) -> None:
        self.event = event


class _Cap:
    def __init__(self, tree: LiveTree, profile: "Profile", catalog: Catalog, limit: Decimal | None) -> None:
        self.refusal: CortexError | None = None
        self._tree, self._profile, self._catalog, self._limit = tree, profile, catalog, limit

    def admit(self, call: Call) -> None:
        if self._limit is None:
            return
        self._catalog.require_price(msgspec.structs.replace(self._profile, model=call.model))
        ledger = self._tree.state(Ledger)
        under_way = sum(attempt.guess or 0 for attempt, _ in ledger.open.values())
        if ledger.total.capped + under_way >= self._limit:
            raise CostLimitError(f"The cost limit of ${self._limit} is reached, so the call was not made.")

    def finished(self, call: Call, outcome: Outcome) -> None:
        """Whether to retry is the command's own business."""

    def failed(self, error: CortexError) -> None:
        self.refusal = self.refusal or error


@asynccontextmanager
async def recording(runtime: "Runtime", request: Record) -> AsyncIterator[Opened]:
    from cortexfs.backends.programs.recorder import Recorder
    from cortexfs.providers.transport import Http

    runtime.refresh()
    library = runtime.config.current
    profile = library.profile(request.profile)
    if profile.api == "scripted" or not is_observed(profile):
        raise CortexError(
            f"The profile {profile.name!r} has no provider to forward calls to. Use --profile with one that "
            "has an apiKeyEnv or a baseUrl."
        )
    scope = runtime.workspaces.register(absolute(request.workspace)).scope
    id, catalog, http = new_id("op", 12), Catalog(runtime.home), Http()
    tree = runtime.store.create(id)
    try:
        cap = _Cap(tree, profile, catalog, request.max_cost)
        recorder = Recorder(SessionLog(tree, id, id), profile, http, catalog, cap)
        tree.commit(OperationStarted(id, scope, request.command, profile.name))
        try:
            async with runtime.port.mount(recorder) as address:
                yield Opened(id, address, tuple(library.secret_names))
        finally:
            await recorder.close()
            refusal = cap.refusal
            tree.commit(
                OperationFinished(id, str(refusal), refusal.exit_code) if refusal else OperationFinished(id)
            )
    finally:
        runtime.store.release(tree)
        await http.close()
