"""Puts what a program says it spent into the ledger, for calls that did not pass the recorder."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from msgspec.structs import astuple, replace

from cortexfs.backends.programs.events import ProgramReported, ProgramSessions, Spend
from cortexfs.config.profiles import Profile
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.prices import NOT_SERVED, cost_of, guess_cost, guess_tokens
from cortexfs.providers.usage import Usage, tier_pricing
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Billing, Cost, Tokens
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog

Status = Literal["ok", "failed", "cancelled"]


def dollars(amount: object) -> Decimal | None:
    """A program's float, without the noise that its sums leave in the last digits."""
    valid = isinstance(amount, int | float) and amount >= 0
    return Decimal(f"{amount:.10f}".rstrip("0")) if valid else None


def since(earlier: Spend, total: Spend) -> Spend:
    """What a running total has grown by. One that fell has started afresh."""
    tokens, usd = total.tokens, total.usd
    if tokens and earlier.tokens:
        grown = [now - then for now, then in zip(astuple(tokens), astuple(earlier.tokens), strict=True)]
        if min(grown) < 0:
            return total
        tokens = Tokens(*grown)
    if usd is not None and earlier.usd is not None:
        if usd < earlier.usd:
            return total
        usd -= earlier.usd
    return Spend(tokens, usd)


@dataclass(frozen=True)
class _Report:
    spend: Spend
    events: tuple[Event, ...] = ()
    status: Status = "ok"


class Meter:
    """One attempt stays open while the program runs, so that a crash leaves a marked gap and not a zero."""

    def __init__(self, log: SessionLog, profile: Profile, catalog: Catalog) -> None:
        self.model = profile.model or ""
        self.billing: Billing = "api"
        """Counted as billed money until the program says that a subscription pays."""
        self.tier: str | None = None
        """The service tier, if the program says that it uses one."""
        self.states_cost = False
        """Whether the program is known to report money, and not only tokens."""
        self._log = log
        self._profile = profile
        self._catalog = catalog
        self._open: AttemptStarted | None = None
        self._reports: list[_Report] = []
        self._totals: dict[str, Spend] = {}

    def require_price(self) -> None:
        if not self.states_cost:
            self._catalog.require_price(replace(self._profile, model=self.model))

    def open(self, prompt_length: int) -> None:
        rates = self._catalog.rates(self._profile, self.model)
        self._open = self._attempt(guess_cost(rates, guess_tokens(prompt_length)))
        self._log.tree.commit(self._open)

    def add(self, spend: Spend, *alongside: Event, status: Status = "ok") -> None:
        """Take the report of one call, or of several."""
        self._reports.append(_Report(spend, alongside, status))
        if self._open:
            self._commit_reports(keep=1)

    def broke_off(self) -> None:
        """A call failed once the model had begun to answer, and the program does not say what it used."""
        self.add(Spend(), status="failed")

    def reach(self, handle: str, total: Spend) -> None:
        """Take a total that runs across all the turns of the program's session `handle`."""
        recorded = self._log.tree.state(ProgramSessions).totals.get(handle, Spend())
        if total != (earlier := self._totals.get(handle, recorded)):
            self._totals[handle] = total
            self.add(since(earlier, total), ProgramReported(handle, total))

    def close(self, status: Status, *, complete: bool, fruitless: bool) -> None:
        """`complete`: the program lived to report on all its calls. `fruitless`: the model said nothing."""
        opened = self._open
        if opened is None:
            return
        self._commit_reports(keep=int(complete))
        if self._reports:
            report = self._reports.pop()
            self._log.tree.commit(self._finish(opened, status, report.spend), *report.events)
        elif complete and fruitless and status == "failed":
            self._log.tree.commit(AttemptFinished(opened.id, status, NOT_SERVED))
        else:
            self._log.tree.commit(self._finish(opened, status, Spend()))
        self._open = None

    def _commit_reports(self, keep: int) -> None:
        while len(self._reports) > keep:
            report, attempt = self._reports.pop(0), self._attempt(None)
            self._log.tree.commit(attempt, self._finish(attempt, report.status, report.spend), *report.events)

    def _attempt(self, guess: Decimal | None) -> AttemptStarted:
        log, profile = self._log, self._profile
        return AttemptStarted(
            *(new_id("att"), new_id("call"), log.session, log.run, profile.name, self.model, profile.backend),
            delegation=log.delegation,
            billing=self.billing,
            observed=False,
            guess=guess,
        )

    def _finish(self, attempt: AttemptStarted, status: Status, spend: Spend) -> AttemptFinished:
        return AttemptFinished(attempt.id, status, self._cost(spend), spend.tokens)

    def _cost(self, spend: Spend) -> Cost:
        if spend.usd is not None and (self._profile.price is None or spend.tokens is None):
            basis: dict[str, str] = {"source": self._profile.backend}
            if self.billing == "subscription":
                return Cost(subscription_equivalent=spend.usd, basis=basis)
            return Cost(reported=spend.usd, basis=basis)
        rates, (doubt, premium) = self._catalog.rates(self._profile, self.model), tier_pricing(self.tier)
        return cost_of(
            Usage({}, spend.tokens, doubt=doubt, premium=premium), rates, guess_tokens(0), self.billing
        )
