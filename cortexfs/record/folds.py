"""A set of reducers' states, and the way from each event to those that take it."""

from collections.abc import Callable, Iterable
from typing import Any

from cortexfs.record.events import Event, Reducer, Stamp

Scan = Callable[..., Iterable[tuple[Event, Stamp]]]
"""Gives the events of some types, from the journal's first line on."""


class Folds:
    def __init__(self) -> None:
        self.states: dict[type[Reducer], Any] = {}
        self.appliers: dict[type[Event], list[Callable[[Any, Stamp], None]]] = {}

    def add(self, reducers: Iterable[type[Reducer]], scan: Scan) -> None:
        """Fold, in one pass, those that are not here yet. If that fails, none is added."""
        fresh = Folds()
        fresh._take({reducer: reducer() for reducer in reducers if reducer not in self.states})
        if fresh.states:
            for event, stamp in scan(*fresh.appliers):
                fresh.apply((event,), stamp)
            self._take(fresh.states)

    def apply(self, events: Iterable[Event], stamp: Stamp) -> None:
        for event in events:
            for apply in self.appliers.get(type(event), ()):
                apply(event, stamp)

    def _take(self, states: dict[type[Reducer], Reducer]) -> None:
        self.states |= states
        for state in states.values():
            for kind in state.EVENTS:
                self.appliers.setdefault(kind, []).append(state.apply)
