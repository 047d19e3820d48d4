"""A session in full: its messages, tool calls and attempts, down to the bytes on the wire."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec

from cortexfs.errors import NotFoundError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Cost, Tokens
from cortexfs.record.bodies import is_masked
from cortexfs.record.conversation import Authorization, MessageAdded, ToolStarted, history
from cortexfs.record.events import Event, Stamp
from cortexfs.record.messages import Message, ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import find, plain
from cortexfs.reports.narration import attempt_cost
from cortexfs.reports.sessions import SessionView, SessionViews, find_session
from cortexfs.reports.standing import Presence

Side = Literal["request", "response"]


class AttemptRow(Shape, frozen=True):
    id: str
    number: int
    """Its place among the session's attempts, from 1."""
    call_id: str
    run_id: str
    purpose: str
    profile: str
    model: str
    api: str
    url: str | None
    billing: str
    observed: bool
    source: str | None
    masked: bool
    started_at: datetime
    status: str = "open"
    http_status: int | None = None
    headers: dict[str, str] | None = None
    error: str | None = None
    gap: str | None = None
    tokens: Tokens | None = None
    usage: dict[str, object] | None = None
    cost: Cost | None = None
    cost_usd: Decimal | None = None
    ended_at: datetime | None = None


class ToolRow(Shape, frozen=True):
    call_id: str
    name: str
    summary: str
    authorization: Authorization | None
    started_at: datetime
    ended_at: datetime | None = None
    is_error: bool | None = None


class SessionDetail(SessionView, frozen=True):
    messages: list[Message]
    tools: list[ToolRow]
    attempts: list[AttemptRow]


class AttemptDetail(Shape, frozen=True):
    attempt: AttemptRow
    request: str | None
    response: str | None


def show_session(home: Home, id: str) -> SessionDetail:
    presence, tree = Presence.of(home), find_session(home, id)
    session = plain(id)
    view = SessionViews(tree, presence).session(session)
    attempts = [row for row, _, _ in _attempts(tree, session)]
    messages, tools = history(tree, session), _tools(tree, session)
    return SessionDetail(**msgspec.structs.asdict(view), messages=messages, tools=tools, attempts=attempts)


def list_attempts(home: Home, id: str) -> list[AttemptRow]:
    """Of a session, or of an operation: the calls of a command that ran under `cortexfs record`."""
    return [row for row, _, _ in _attempts(find(home, id), plain(id))]


def show_attempt(home: Home, session_id: str, attempt: str) -> AttemptDetail:
    """`attempt` is an id, or a number among the session's attempts."""
    tree = find(home, session_id)
    row, *refs = _attempt(tree, plain(session_id), attempt)
    request, response = (tree.body(ref).decode(errors="replace") if ref else None for ref in refs)
    return AttemptDetail(row, request, response)


def attempt_body(home: Home, session_id: str, attempt: str, side: Side) -> bytes:
    """The exact bytes, but for masked secrets."""
    tree = find(home, session_id)
    row, request, response = _attempt(tree, plain(session_id), attempt)
    if ref := request if side == "request" else response:
        return tree.body(ref)
    cause = "" if row.observed else " The agent program made the call unobserved."
    raise NotFoundError(f"No {side} of {row.id} was recorded.{cause}")


def tool_original(home: Home, session_id: str, call: str) -> bytes:
    """A tool's whole result, of which the model may have seen less."""
    tree = find_session(home, session_id)
    for message in reversed(history(tree, plain(session_id))):
        if isinstance(message, ToolMessage) and message.call == call:
            return b"".join(map(tree.body, message.original)) or message.text.encode()
    raise NotFoundError(f"{session_id} has no result of a tool call {call}.")


_Attempt = tuple[AttemptRow, str | None, str | None]
"""With the references of its request and response."""


def _attempt(tree: Tree, session: str, wanted: str) -> _Attempt:
    for found in _attempts(tree, session):
        if wanted in (found[0].id, str(found[0].number)):
            return found
    raise NotFoundError(f"{session} has no attempt {wanted}. `cortexfs session show {session}` lists them.")


def _scan(tree: Tree, *kinds: type[Event]) -> Iterator[tuple[Event, Stamp]]:
    return tree.scan(*kinds)


def _attempts(tree: Tree, session: str) -> list[_Attempt]:
    found: dict[str, _Attempt] = {}
    for event, stamp in _scan(tree, AttemptStarted, AttemptFinished):
        if isinstance(event, AttemptStarted) and event.session == session:
            found[event.id] = (_started(event, len(found) + 1, stamp), event.request, None)
        elif isinstance(event, AttemptFinished) and event.id in found:
            row, request, _ = found[event.id]
            found[event.id] = (_finished(row, event, stamp), request, event.response)
    return list(found.values())


def _started(event: AttemptStarted, number: int, stamp: Stamp) -> AttemptRow:
    return AttemptRow(
        *(event.id, number, event.call, event.run, event.purpose, event.profile, event.model, event.api),
        *(event.url, event.billing, event.observed, event.source, is_masked(event.request or ""), stamp.at),
    )


def _finished(row: AttemptRow, event: AttemptFinished, stamp: Stamp) -> AttemptRow:
    return msgspec.structs.replace(
        row,
        status=event.status,
        http_status=event.http_status,
        headers=event.headers,
        error=event.error,
        gap=event.gap,
        tokens=event.tokens,
        usage=event.usage,
        cost=event.cost,
        cost_usd=attempt_cost(event),
        masked=row.masked or is_masked(event.response or ""),
        ended_at=stamp.at,
    )


def _tools(tree: Tree, session: str) -> list[ToolRow]:
    rows: list[ToolRow] = []
    running: dict[str, int] = {}
    for event, stamp in _scan(tree, ToolStarted, MessageAdded):
        match event:
            case ToolStarted() if event.session == session:
                running[event.call] = len(rows)
                rows.append(ToolRow(event.call, event.name, event.summary, event.authorization, stamp.at))
            case MessageAdded(message=ToolMessage() as result) if event.session == session:
                if (at := running.pop(result.call, None)) is not None:
                    rows[at] = msgspec.structs.replace(rows[at], ended_at=stamp.at, is_error=result.is_error)
    return rows
