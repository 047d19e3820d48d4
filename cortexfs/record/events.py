"""What a journal holds, and how state is folded from it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

import msgspec

from cortexfs.home.model import Model


class Event(Model, frozen=True, tag_field="type"):
    """Subclasses name themselves with `tag="area.verb"`. Tags and fields are part of the Home format."""


class Stamp(msgspec.Struct, frozen=True, gc=False):
    """Where and when a line was written. Offsets belong to one copy of a journal: no event stores one."""

    offset: int
    at: datetime


Transaction = tuple[Sequence[Event], Stamp]
"""One line."""


class Reducer(Protocol):
    """State that is a pure function of the events it lists."""

    @property
    def EVENTS(self) -> tuple[type[Event], ...]: ...

    def apply(self, event: Any, stamp: Stamp) -> None: ...


class TailSetAside(Event, frozen=True, tag="journal.tail_set_aside"):
    """A torn last line was moved to `file`, beside the journal. Nothing had been acknowledged from it."""

    file: str
    size: int
