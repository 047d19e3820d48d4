"""Spend by time, agent and model, and its sum over several copies of one tree."""

from collections.abc import Iterable
from datetime import UTC, datetime

from cortexfs.home.model import Model
from cortexfs.record.accounting import Tally, Totals
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Stamp
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import SessionCreated

SLOT = 900
"""Seconds. Every time zone's midnight falls on a quarter of an hour, so any reader can sum its own days."""

SpendEvent = SessionCreated | AttemptStarted | AttemptFinished


class Bucket(Model, frozen=True, gc=False):
    at: datetime
    agent: str
    model: str
    totals: Totals


class Buckets(Tally):
    EVENTS = (SessionCreated, AttemptStarted, AttemptFinished)

    def __init__(self) -> None:
        super().__init__()
        self._agents: dict[str, str] = {}
        self._totals: dict[tuple[float, str, str], list[Totals]] = {}

    def apply(self, event: SpendEvent, stamp: Stamp) -> None:
        if isinstance(event, SessionCreated):
            self._agents[event.id] = event.agent
        else:
            super().apply(event, stamp)

    def accounts(self, attempt: AttemptStarted, stamp: Stamp) -> list[Totals]:
        key = (
            stamp.at.timestamp() // SLOT,
            self._agents.get(attempt.session, attempt.purpose),
            attempt.model,
        )
        return self._totals.get(key) or self._totals.setdefault(key, [Totals()])

    def all(self) -> list[Bucket]:
        return [
            Bucket(datetime.fromtimestamp(slot * SLOT, UTC), agent, model, totals)
            for (slot, agent, model), (totals,) in self._totals.items()
        ]


def spend_of_copies(trees: Iterable[Tree]) -> list[Bucket]:
    """Each attempt counts once. One that a copy closed as interrupted counts as the copy that saw it end."""
    events: dict[tuple[type, str], tuple[SpendEvent, Stamp]] = {}
    for tree in trees:
        scanned: Iterable[tuple[SpendEvent, Stamp]] = tree.scan(*Buckets.EVENTS)
        for event, stamp in scanned:
            earlier, _ = events.setdefault((type(event), event.id), (event, stamp))
            if isinstance(earlier, AttemptFinished) and earlier.status == "interrupted":
                events[AttemptFinished, event.id] = (event, stamp)
    buckets = Buckets()
    for event, stamp in events.values():
        buckets.apply(event, stamp)
    return buckets.all()
