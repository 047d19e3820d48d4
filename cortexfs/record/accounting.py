"""Sums over attempts. An unknown cost stays unknown: it is never counted as zero."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, ClassVar

import msgspec

from cortexfs.home.model import Shape
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Event, Stamp

ZERO = Decimal(0)


class TokenTotals(Shape, frozen=True):
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class UsdTotals(Shape, frozen=True):
    total: Decimal | None
    """Billed money, by the provider's report where there is one. None while any call's cost is unknown."""
    estimated: Decimal
    reported: Decimal | None
    subscription_equivalent: Decimal
    historical: Decimal
    billed: Decimal
    """The same as `total`, without the calls of unknown cost."""
    historical_unknown: int = 0
    """How many imported attempts `historical` lacks, since their cost is unknown."""


class Accounting(Shape, frozen=True):
    calls: int
    attempts: int
    unknown_calls: int
    tokens: TokenTotals
    usd: UsdTotals


class Totals(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    calls: int = 0
    attempts: int = 0
    unknown_calls: int = 0
    reported_attempts: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    billed: Decimal = ZERO
    estimated: Decimal = ZERO
    reported: Decimal = ZERO
    subscription_equivalent: Decimal = ZERO
    historical: Decimal = ZERO
    guessed: Decimal = ZERO
    historical_unknown: int = 0

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
        sums: list[Any] = [sum(column) for column in columns]
        return cls(*sums)

    @property
    def known(self) -> Decimal:
        """What the work is known to be worth, whoever pays."""
        return self.billed + self.subscription_equivalent

    @property
    def capped(self) -> Decimal:
        """What counts against a cost cap."""
        return self.known + self.guessed

    def add(self, started: AttemptStarted, finished: AttemptFinished) -> None:
        """Add an attempt's tokens and money. `Tally` has counted it at its start, as of unknown cost."""
        cost, tokens = finished.cost, finished.tokens
        amount = cost.estimated if cost.reported is None else cost.reported
        if started.source:
            if not (cost.historical is amount is cost.subscription_equivalent is None):
                self.historical += cost.historical or amount or cost.subscription_equivalent or ZERO
                self.historical_unknown -= 1
            return
        if tokens:
            self.input += tokens.input + tokens.audio_input
            self.cache_read += tokens.cache_read
            self.cache_write += tokens.cache_write + tokens.cache_write_1h
            self.output += tokens.output + tokens.audio_output
            self.reasoning += tokens.reasoning
        if amount is not None:
            self.billed += amount
            self.estimated += cost.estimated or ZERO
            if cost.reported is not None:
                self.reported += cost.reported
                self.reported_attempts += 1
        elif cost.subscription_equivalent is not None:
            self.subscription_equivalent += cost.subscription_equivalent
        else:
            self.guessed += cost.guess or started.guess or ZERO

    def accounting(self) -> Accounting:
        return Accounting(
            self.calls,
            self.attempts,
            self.unknown_calls,
            TokenTotals(self.input, self.cache_read, self.cache_write, self.output, self.reasoning),
            UsdTotals(
                None if self.unknown_calls else self.billed,
                self.estimated,
                self.reported if self.reported_attempts else None,
                self.subscription_equivalent,
                self.historical,
                self.billed,
                self.historical_unknown,
            ),
        )


class Tally:
    """Folds attempts into the totals that `accounts` picks for each. One still open has an unknown cost."""

    EVENTS: ClassVar[tuple[type[Event], ...]] = (AttemptStarted, AttemptFinished)

    def __init__(self) -> None:
        self.open: dict[str, tuple[AttemptStarted, list[Totals]]] = {}
        self._unknown: dict[str, int] = {}
        """For each call that has not succeeded, or has an attempt of unknown cost: how many such attempts."""

    def accounts(self, attempt: AttemptStarted, stamp: Stamp) -> list[Totals]:
        return []

    def apply(self, event: AttemptStarted | AttemptFinished, stamp: Stamp) -> None:
        if isinstance(event, AttemptStarted):
            self._start(event, self.accounts(event, stamp))
        elif opened := self.open.pop(event.id, None):
            self._finish(event, *opened)

    def _start(self, event: AttemptStarted, accounts: list[Totals]) -> None:
        self.open[event.id] = (event, accounts)
        if event.source:
            for totals in accounts:
                totals.historical_unknown += 1
            return
        unknown = self._unknown.get(event.call)
        self._unknown[event.call] = (unknown or 0) + 1
        for totals in accounts:
            totals.attempts += 1
            totals.calls += unknown is None
            totals.unknown_calls += not unknown

    def _finish(self, event: AttemptFinished, started: AttemptStarted, accounts: list[Totals]) -> None:
        for totals in accounts:
            totals.add(started, event)
        cost = event.cost
        if started.source or cost.estimated is cost.reported is cost.subscription_equivalent is None:
            return
        self._unknown[started.call] -= 1
        if not self._unknown[started.call]:
            for totals in accounts:
                totals.unknown_calls -= 1
            if event.status == "ok":
                del self._unknown[started.call]


class Ledger(Tally):
    """A tree's spend: in all, and by run."""

    def __init__(self) -> None:
        super().__init__()
        self.runs: dict[str, Totals] = {}

    @property
    def total(self) -> Totals:
        return Totals.sum(self.runs.values())

    def accounts(self, attempt: AttemptStarted, stamp: Stamp) -> list[Totals]:
        return [self.runs.get(attempt.run) or self.runs.setdefault(attempt.run, Totals())]
