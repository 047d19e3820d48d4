"""Finding text in what was said and done."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

import msgspec

from cortexfs.errors import CortexError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.messages import AssistantMessage, Message, ToolCall
from cortexfs.record.tree import JOURNAL
from cortexfs.reports.lookup import qualified
from cortexfs.reports.summaries import read_whole_lines, summaries
from cortexfs.sessions.state import Sessions

LIMIT = 50
CONTEXT = 60


class Match(Shape, frozen=True):
    session_id: str
    run_id: str
    agent: str
    role: str
    at: datetime
    excerpt: str


def search(home: Home, text: str, everything: bool = False) -> list[Match]:
    """Messages that hold the text in any case, newest first."""
    if not text.strip():
        raise CortexError("Give some text to search for.")
    keys = (each.key for each in summaries(home) if each.is_session and _may_hold(home, each.key, text))
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    matches = (match for key in keys for match in reversed(list(_matches(home, key, pattern))))
    return sorted(islice(matches, None if everything else LIMIT), key=lambda match: match.at, reverse=True)


def _may_hold(home: Home, key: str, text: str) -> bool:
    """Rules most journals out without decoding them, by the longest part that JSON writes as it is."""
    part = max(re.findall(r"[A-Za-z0-9 _.-]*", text), key=len).lower().encode()
    with (home.sessions / key / JOURNAL).open("rb") as file:
        return any(part in line.lower() for line in file)


def _matches(home: Home, key: str, pattern: re.Pattern[str]) -> Iterator[Match]:
    tree, _ = read_whole_lines(home, key, Sessions)
    for event, stamp in tree.scan(MessageAdded):
        if found := pattern.search(text := _searchable(event.message)):
            excerpt = text[max(found.start() - CONTEXT, 0) : found.end() + CONTEXT]
            agent = tree.state(Sessions).sessions[event.session].agent
            role = str(event.message.__struct_config__.tag)
            yield Match(qualified(event.session, key), event.run, agent, role, stamp.at, excerpt)


def _searchable(message: Message) -> str:
    if not isinstance(message, AssistantMessage):
        return message.text
    return "\n".join(_call_text(part) if isinstance(part, ToolCall) else part.text for part in message.parts)


def _call_text(call: ToolCall) -> str:
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return f"{call.name} {call.arguments}"
    return " ".join([call.name, *map(str, arguments.values())])
