"""What the record keeps about agent programs, beside their messages and attempts."""

from decimal import Decimal

from cortexfs.home.model import Model
from cortexfs.record.attempts import Tokens
from cortexfs.record.events import Event, Stamp


class Spend(Model, frozen=True):
    """What a program says that it used. None is what it does not say."""

    tokens: Tokens | None = None
    usd: Decimal | None = None


class ProgramStarted(Event, frozen=True, tag="program.started"):
    """What the program prints follows as the process output of the call `id`."""

    id: str
    session: str
    run: str
    program: str
    observed: bool
    resumes: str | None = None


class ProgramLinked(Event, frozen=True, tag="program.linked"):
    """The program's own session `handle` knows the first `seen` messages of ours."""

    session: str
    place: str
    """Which program keeps that session, for which account, on which machine."""
    handle: str
    seen: int


class ProgramReported(Event, frozen=True, tag="program.reported"):
    """The running total of the program's own session, all of which is in the ledger."""

    handle: str
    total: Spend


class ProgramSessions:
    EVENTS = (ProgramLinked, ProgramReported)

    def __init__(self) -> None:
        self.links: dict[tuple[str, str], ProgramLinked] = {}
        self.totals: dict[str, Spend] = {}

    def apply(self, event: ProgramLinked | ProgramReported, stamp: Stamp) -> None:
        if isinstance(event, ProgramLinked):
            self.links[event.session, event.place] = event
        else:
            self.totals[event.handle] = event.total
