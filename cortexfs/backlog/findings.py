"""What the journals say about tasks' threads: what they were denied, and what they assumed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from cortexfs.home.model import Shape
from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.events import Event, Stamp
from cortexfs.record.messages import AssistantMessage
from cortexfs.sessions.events import QuestionAsked

BEGINNING = datetime.fromtimestamp(0, UTC)
_ASSUMPTION = re.compile(r"^[ \t>*_-]{0,8}Assumption[*_]{0,2}:[*_ ]{0,4}(\S.*)", re.MULTILINE | re.IGNORECASE)

Dated = list[tuple[datetime, str]]


class Findings(Shape, frozen=True):
    denials: list[str]
    rules: list[str]
    """The entries of `permissions` that would have allowed what was asked for."""
    assumptions: list[str]


class Noted:
    """A journal's findings with their times, as a reducer, so that they need no pass of their own."""

    EVENTS = (ToolStarted, QuestionAsked, MessageAdded)

    def __init__(self) -> None:
        self.denials: Dated = []
        self.rules: Dated = []
        self.assumptions: Dated = []

    def apply(self, event: Event, stamp: Stamp) -> None:
        match event:
            case ToolStarted(authorization=judged) if judged and judged.decision == "deny":
                self.denials.append((stamp.at, f"{event.name} {event.summary}".strip()))
            case QuestionAsked(question=question) if question.kind == "question":
                self.assumptions.append((stamp.at, f"Asked, and told to assume: {question.text}"))
            case QuestionAsked(question=question) if question.rule:
                self.rules.append((stamp.at, question.rule))
            case MessageAdded(message=AssistantMessage() as message):
                written = _ASSUMPTION.findall("\n".join(_written(message)))
                self.assumptions += ((stamp.at, text) for text in written)


def findings(journals: Sequence[Noted], since: datetime = BEGINNING) -> Findings:
    def recent(lists: Iterable[Dated]) -> list[str]:
        return list(dict.fromkeys(text for dated in lists for at, text in dated if at >= since))

    return Findings(
        recent(each.denials for each in journals),
        recent(each.rules for each in journals),
        recent(each.assumptions for each in journals),
    )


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
