"""Sessions: reading, searching, steering and deleting them."""

from typing import TYPE_CHECKING

from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.reports import evidence, search, sessions
from cortexfs.runtime.operations import ById, direct, owned

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


class Listing(Model, frozen=True):
    all: bool = False


class Search(Model, frozen=True):
    text: str
    all: bool = False


class ByAttempt(Model, frozen=True):
    id: str
    attempt: str


class Steer(Model, frozen=True):
    id: str
    text: str


class Acknowledged(Shape, frozen=True):
    id: str


@direct("GET", "/v1/sessions")
def list_sessions(home: Home, request: Listing) -> list[sessions.SessionRow]:
    """List root sessions, newest first."""
    return sessions.list_sessions(home, request.all)


@direct("GET", "/v1/search")
def search_sessions(home: Home, request: Search) -> list[search.Match]:
    """Find messages and tool calls that hold a text, in any case."""
    return search.search(home, request.text, request.all)


@direct("GET", "/v1/sessions/{id}")
def show_session(home: Home, request: ById) -> evidence.SessionDetail:
    """Read a session with its messages, tool calls and attempts."""
    return evidence.show_session(home, request.id)


@direct("GET", "/v1/sessions/{id}/attempts")
def list_attempts(home: Home, request: ById) -> list[evidence.AttemptRow]:
    """List the requests to a model that a session, or a recorded command, made."""
    return evidence.list_attempts(home, request.id)


@direct("GET", "/v1/sessions/{id}/attempts/{attempt}")
def show_attempt(home: Home, request: ByAttempt) -> evidence.AttemptDetail:
    """Read one attempt, by id or number, with its request and response as they went over the wire."""
    return evidence.show_attempt(home, request.id, request.attempt)


@owned("POST", "/v1/sessions/{id}/steer")
async def steer_session(runtime: "Runtime", request: Steer) -> Acknowledged:
    """Add a message to the session's next model call."""
    await runtime.steer(request.id, request.text)
    return Acknowledged(request.id)


@owned("POST", "/v1/sessions/{id}/cancel")
async def cancel_session(runtime: "Runtime", request: ById) -> Acknowledged:
    """Cancel the session's work, and that of its descendants."""
    await runtime.cancel(request.id)
    return Acknowledged(request.id)
