"""What the journals say about tasks' threads: what they were denied, and what they assumed."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.events import Stamp
from cortexfs.record.messages import AssistantMessage
from cortexfs.record.store import folder_of
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import QuestionAsked

BEGINNING = datetime.fromtimestamp(0, UTC)
_ASSUMPTION = re.compile(r"^[ \t>*_-]{0,8}Assumption[*_]{0,2}:[*_ ]{0,4}(\S.*)", re.MULTILINE | re.IGNORECASE)


class Findings(Shape, frozen=True):
    denials: list[str]
    rules: list[str]
    """The entries of `permissions` that would have allowed what was asked for."""
    assumptions: list[str]


def read_findings(home: Home, sessions: Iterable[str], since: datetime = BEGINNING) -> Findings:
    denials, rules, assumptions = [], [], []
    for event in _events(home, sessions, since):
        match event:
            case ToolStarted(authorization=judged) if judged and judged.decision == "deny":
                denials.append(f"{event.name} {event.summary}".strip())
            case QuestionAsked(question=question) if question.kind == "question":
                assumptions.append(f"Asked, and told to assume: {question.text}")
            case QuestionAsked(question=question) if question.rule:
                rules.append(question.rule)
            case MessageAdded(message=AssistantMessage() as message):
                assumptions += _ASSUMPTION.findall("\n".join(_written(message)))
    return Findings(*(list(dict.fromkeys(found)) for found in (denials, rules, assumptions)))


def _events(home: Home, sessions: Iterable[str], since: datetime) -> Iterator[object]:
    for session in sessions:
        if (folder := folder_of(home, session)).is_dir():  # The user may have deleted it.
            found: Iterable[tuple[object, Stamp]] = Tree.read(folder).scan(
                ToolStarted, QuestionAsked, MessageAdded
            )
            yield from (event for event, stamp in found if stamp.at >= since)


def _written(message: AssistantMessage) -> Iterator[str]:
    """Its reply, and what it put into files such as its artifact."""
    yield message.text
    for call in message.calls:
        if "ssumption" in call.arguments:
            try:
                arguments = msgspec.json.decode(call.arguments, type=dict[str, Any])
            except msgspec.DecodeError:
                continue  # The call was refused, so nothing was written.
            yield from (value for value in arguments.values() if isinstance(value, str))
