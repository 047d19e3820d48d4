"""The call ledger's events. A call is one logical inference; each request sent for it is an attempt."""

from decimal import Decimal
from typing import Literal

from cortexfs.home.model import Model
from cortexfs.record.bodies import BodyRef
from cortexfs.record.events import Event

Billing = Literal["api", "subscription"]


class Tokens(Model, frozen=True):
    """Each token is in one category, except `reasoning`, which is a part of `output`."""

    input: int = 0
    """Uncached."""
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    reasoning: int = 0
    audio_input: int = 0
    audio_output: int = 0


class Cost(Model, frozen=True):
    """What an attempt cost, in USD. With no amount but a `guess`, the cost is unknown."""

    estimated: Decimal | None = None
    """Tokens times prices."""
    reported: Decimal | None = None
    """What the provider or program said."""
    subscription_equivalent: Decimal | None = None
    historical: Decimal | None = None
    """Spent elsewhere, before an import. It is never new spend."""
    guess: Decimal | None = None
    """Counted against cost caps only."""
    unknown: str | None = None
    """Why there is no amount."""
    basis: dict[str, str] | None = None
    """The prices used, and where they came from."""


class AttemptStarted(Event, frozen=True, tag="attempt.started"):
    """Durable before the request is sent."""

    id: str
    call: str
    session: str
    run: str
    profile: str
    model: str
    api: str
    """The wire format, or the program whose calls could not be observed."""
    delegation: str | None = None
    purpose: str = "chat"
    """Or the auxiliary role, such as `compaction` or `embedding`."""
    billing: Billing = "api"
    url: str | None = None
    request: BodyRef | None = None
    observed: bool = True
    """False when this stands for a program's own report of calls that we did not see."""
    guess: Decimal | None = None
    """What to count against cost caps if the attempt never reports its usage."""
    source: str | None = None
    """For an imported attempt, its id where it was made. It adds no spend here."""


class AttemptFinished(Event, frozen=True, tag="attempt.finished"):
    id: str
    status: Literal["ok", "failed", "cancelled", "interrupted"]
    cost: Cost
    tokens: Tokens | None = None
    """None is a gap in the accounts, not zero."""
    usage: dict[str, object] | None = None
    """As the provider sent it."""
    http_status: int | None = None
    headers: dict[str, str] | None = None
    response: BodyRef | None = None
    error: str | None = None
    gap: str | None = None
    """Why the stored response is less than what arrived."""
