"""Decides, from the calls that pass the recorder, when a program's turn must stop and why."""

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.programs.background import Background
from cortexfs.backends.programs.faults import CUT_SHORT, error_for
from cortexfs.errors import CortexError, CostLimitError, LimitReachedError, ModelUnavailableError
from cortexfs.providers.attempt import Call, Outcome
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.faults import Fault

_UNFINISHED = {"length": CUT_SHORT, "refusal": Fault("rejected", "the provider refused to finish the reply")}


class Supervisor:
    MODEL_ERRORS = (CostLimitError, LimitReachedError, ModelUnavailableError)
    """Why a further call may fail without undoing a turn that a tool has already ended."""

    def __init__(self, turn: Turn, catalog: Catalog, background: Background) -> None:
        self.attempts = 0
        self._turn, self._catalog, self._background = turn, catalog, background
        self._fault: Fault | None = None
        self._failures = 0
        self._unfinished: Fault | None = None

    def admit(self, call: Call) -> None:
        if self._background.halted.done():
            raise CortexError("The turn is over.")
        self._turn.check_budget()
        if self._turn.capped:
            self._catalog.require_price(msgspec.structs.replace(self._turn.profile, model=call.model))
        self.attempts += 1
        self._fault = None

    def finished(self, call: Call, outcome: Outcome) -> None:
        """A program's own retries would hide a limit from the fallbacks and the visible wait."""
        if outcome.event.status == "cancelled":
            return
        self._unfinished = _UNFINISHED.get(outcome.reply.stop or "")
        self._fault = fault = outcome.fault
        self._failures = self._failures + 1 if fault else 0
        if fault is None:
            return
        hopeless = fault.kind == "limit" or outcome.event.http_status in (401, 402)
        if hopeless or self._failures > self._turn.profile.max_retries:
            self._background.halt(error_for(self._turn.profile, fault))

    def failed(self, error: CortexError) -> None:
        self._background.halt(error)

    def explain(self, reported: Fault | None) -> Fault | None:
        """Why the turn failed, if it did. A program may take a reply that broke off for a finished one."""
        if self._fault and (reported or self._fault.kind == "transient"):
            return self._fault
        return reported or self._unfinished
