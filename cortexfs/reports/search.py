"""Finding text in what was said and done."""

import heapq
import re
from collections.abc import Iterator
from datetime import datetime

from cortexfs.errors import CortexError
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.tree import JOURNAL
from cortexfs.reports.lookup import qualified
from cortexfs.reports.summaries import read_whole_lines, summaries
from cortexfs.reports.words import Words, searchable
from cortexfs.sessions.state import Sessions

LIMIT = 50
CONTEXT = 60
BLOCK = 1 << 16
_ARGUMENTS = b'"arguments":'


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
    lacking = Words(home).lacking(text)
    part = max(re.findall(r"[A-Za-z0-9 _.-]*", text), key=len).lower().encode()
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    found: list[Match] = []
    for each in summaries(home, lacking):
        # A session that was active lately may have only old matches, so a full list is not yet the last word.
        if not everything and len(found) == LIMIT and found[-1].at.timestamp() >= each.recency:
            break
        if each.is_session and _holds(home, each.key, part):
            found += reversed(list(_matches(home, each.key, pattern)))
            if not everything:
                found = heapq.nlargest(LIMIT, found, key=lambda match: match.at)
    return sorted(found, key=lambda match: match.at, reverse=True)


def _holds(home: Home, key: str, part: bytes) -> bool:
    """Rules most journals out without decoding them, by a part of the text that JSON writes as it is."""
    try:
        with open(f"{home.sessions}/{key}/{JOURNAL}", "rb") as file:
            while block := file.read(BLOCK) + file.readline():
                if part in (lowered := block.lower()) or (b" " in part and _in_a_call(lowered, part.split())):
                    return True
    except FileNotFoundError:
        return False  # It was deleted since the index was read.
    return False


def _in_a_call(block: bytes, words: list[bytes]) -> bool:
    """A tool call is searched as its name and values with spaces between, where the journal has JSON."""
    calls = (line for line in block.splitlines() if _ARGUMENTS in line) if _ARGUMENTS in block else ()
    return any(all(word in line for word in words) for line in calls)


def _matches(home: Home, key: str, pattern: re.Pattern[str]) -> Iterator[Match]:
    tree, _ = read_whole_lines(home, key, Sessions)
    for event, stamp in tree.scan(MessageAdded):
        if found := pattern.search(text := searchable(event.message)):
            excerpt = text[max(found.start() - CONTEXT, 0) : found.end() + CONTEXT]
            agent = tree.state(Sessions).sessions[event.session].agent
            role = str(event.message.__struct_config__.tag)
            yield Match(qualified(event.session, key), event.run, agent, role, stamp.at, excerpt)
