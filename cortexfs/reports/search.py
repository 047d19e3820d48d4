"""Finding text in what was said and done."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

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
    keys = (each.key for each in summaries(home, lacking) if each.is_session and _holds(home, each.key, part))
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    matches = (match for key in keys for match in reversed(list(_matches(home, key, pattern))))
    return sorted(islice(matches, None if everything else LIMIT), key=lambda match: match.at, reverse=True)


def _holds(home: Home, key: str, part: bytes) -> bool:
    """Rules most journals out without decoding them, by a part of the text that JSON writes as it is."""
    try:
        with open(f"{home.sessions}/{key}/{JOURNAL}", "rb") as file:
            while block := file.read(BLOCK) + file.readline():
                if part in block.lower():
                    return True
    except FileNotFoundError:
        return False  # It was deleted since the index was read.
    return False


def _matches(home: Home, key: str, pattern: re.Pattern[str]) -> Iterator[Match]:
    tree, _ = read_whole_lines(home, key, Sessions)
    for event, stamp in tree.scan(MessageAdded):
        if found := pattern.search(text := searchable(event.message)):
            excerpt = text[max(found.start() - CONTEXT, 0) : found.end() + CONTEXT]
            agent = tree.state(Sessions).sessions[event.session].agent
            role = str(event.message.__struct_config__.tag)
            yield Match(qualified(event.session, key), event.run, agent, role, stamp.at, excerpt)
