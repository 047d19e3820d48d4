"""What a child has been doing, read from its history: live progress, and the `summary` output."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from cortexfs.delegation.state import Delegation
from cortexfs.home.model import Shape
from cortexfs.record.conversation import Conversations, MessageAdded
from cortexfs.record.messages import AssistantMessage, Message, ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.text import shorten

RECENT_TOOLS = 10
OUTPUT_LIMIT = 120_000
_RECENT_MESSAGES = 40
_PREVIEW = 160


class ToolProgress(Shape, frozen=True):
    name: str
    arguments: str
    state: Literal["running", "completed", "error"]


class Progress(Shape, frozen=True):
    activity: str
    """The child's latest text."""
    tools: list[ToolProgress]
    elapsed_seconds: float
    updated_at: datetime


def progress_of(tree: Tree, record: Delegation) -> Progress:
    offsets = _offsets(tree, record)[-_RECENT_MESSAGES:]
    messages = _messages(tree, record, offsets)
    texts = [message.text for message in messages if isinstance(message, AssistantMessage) and message.text]
    now = record.ended.at if record.ended else datetime.now(UTC)
    return Progress(
        activity=shorten(texts[-1], 2000) if texts else "",
        tools=_tools(messages)[-RECENT_TOOLS:],
        elapsed_seconds=round((now - (record.started_at or now)).total_seconds(), 3),
        updated_at=now if record.ended else tree.time_at(offsets[-1]) if offsets else record.stamp.at,
    )


def messages_of(tree: Tree, record: Delegation, last: int = 0) -> list[Message]:
    """This delegation's messages, or only the `last` few, without those of the child's other delegations."""
    return _messages(tree, record, _offsets(tree, record)[-last:])


def summary_of(tree: Tree, record: Delegation, reply: str) -> str:
    """The tools that the child used, then its final reply."""
    tools = _tools(messages_of(tree, record)) if len(_offsets(tree, record)) > 2 else []
    if not tools:
        return reply
    counts = ", ".join(
        f"{name} {count}" for name, count in Counter(tool.name for tool in tools).most_common()
    )
    heading = f"Tool calls: {counts}. The most recent:"
    return "\n".join([heading, *map(describe, tools[-RECENT_TOOLS:]), "", "Final reply:", reply])


def describe(tool: ToolProgress) -> str:
    return f"- {tool.name} {tool.arguments} ({tool.state})"


def _offsets(tree: Tree, record: Delegation) -> list[int]:
    offsets = tree.state(Conversations).offsets.get(record.created.session, [])
    end = bisect_left(offsets, record.ended.offset) if record.ended else len(offsets)
    return offsets[bisect_left(offsets, record.stamp.offset) : end]


def _messages(tree: Tree, record: Delegation, offsets: Sequence[int]) -> list[Message]:
    added = tree.events_in(dict.fromkeys(offsets), MessageAdded)
    return [event.message for event in added if event.session == record.created.session]


def _tools(messages: Sequence[Message]) -> list[ToolProgress]:
    failed = {message.call: message.is_error for message in messages if isinstance(message, ToolMessage)}
    return [
        ToolProgress(
            call.name,
            " ".join(call.arguments[:_PREVIEW].split()),
            "running" if call.id not in failed else "error" if failed[call.id] else "completed",
        )
        for message in messages
        if isinstance(message, AssistantMessage)
        for call in message.calls
    ]
