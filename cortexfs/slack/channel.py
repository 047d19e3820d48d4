"""What a chat service has to provide. Text is plain on this side of it, in both directions."""

from collections.abc import Callable
from typing import Protocol

from cortexfs.home.model import Model
from cortexfs.sessions.events import ReplyAnchor


class Incoming(Model, frozen=True):
    key: str
    """The same for every delivery of one message or click."""
    user: str
    anchor: ReplyAnchor
    """The topic that it is in, or begins."""
    text: str
    overheard: bool = False
    """A reply in a topic, which does not mention us."""
    has_files: bool = False
    message: str = ""
    """Its id. The ids of a channel's messages sort by time."""
    answers: str | None = None
    """The question whose button was pressed. The text is that button's."""


class Choice(Model, frozen=True):
    """A button under a question."""

    label: str
    text: str


class Post(Model, frozen=True):
    channel: str
    topic: str | None
    text: str
    card: str | None = None
    """Posts that name the same card are versions of one message."""
    cancels: str | None = None
    """What its Cancel button stops."""
    is_last: bool = False
    """No later version of the card will come."""
    asks: str | None = None
    """The question that it puts."""
    choices: tuple[Choice, ...] = ()
    is_partial: bool = False
    """The channel rejected a piece of its question."""
    key: str = ""
    """What the channel can find its message by. The outbox sets it."""


class UnavailableError(Exception):
    """The post may get through later."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class RejectedError(Exception):
    """The post will never get through."""


class Channel(Protocol):
    async def listen(self, accept: Callable[[Incoming], bool]) -> None:
        """Stay connected until cancelled. A delivery is acknowledged only if `accept` has kept it."""

    def split(self, text: str) -> list[str]:
        """The text in pieces that each fit one post."""

    async def send(self, post: Post, replacing: str | None) -> str:
        """Post it, or put it in place of an earlier message. Gives the message's id."""

    async def find(self, post: Post, since: float) -> str | None:
        """The message that came of an attempt at that time which was never confirmed, if one did."""
