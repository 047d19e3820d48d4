"""Each session's messages and tool calls. The fold keeps offsets; the text stays in the journal."""

from collections import OrderedDict
from typing import Literal

from msgspec.structs import replace

from cortexfs.home.model import Model
from cortexfs.record.events import Event, Stamp
from cortexfs.record.inherited import source_of
from cortexfs.record.messages import AssistantMessage, Message, ToolMessage
from cortexfs.record.tree import Tree

_CACHED_HISTORIES = 64


class Authorization(Model, frozen=True):
    """How a tool call was judged before it ran."""

    decision: Literal["allow", "deny"]
    by: str
    """What decided: a rule, a default, the sandbox, a person."""
    control_profile: str = "guarded"
    capabilities: tuple[str, ...] = ()


class MessageAdded(Event, frozen=True, tag="message.added"):
    session: str
    run: str
    message: Message
    mail: str | None = None
    """The inbox item that became this message."""


class HistoryInherited(Event, frozen=True, tag="history.inherited"):
    """A forked session begins with the first `count` messages of `source`, which stay where they are."""

    session: str
    tree: str
    """The root of the tree that holds them."""
    head: str
    """That tree's last line at the time, which tells its branches apart."""
    source: str
    count: int


class ToolStarted(Event, frozen=True, tag="tool.started"):
    """Written before the tool runs. Its result is the `ToolMessage` with the same call id."""

    session: str
    run: str
    call: str
    name: str
    summary: str = ""
    """One short line for people, such as the path or the command."""
    authorization: Authorization | None = None


class ToolSuspended(Event, frozen=True, tag="tool.suspended"):
    """The call had only put a question to a person. It runs again, to collect the answer."""

    session: str
    call: str


class TextStreamed(Event, frozen=True, tag="text.streamed"):
    """A piece of a reply as it arrives. It is only announced, never recorded."""

    session: str
    run: str
    text: str


class Conversations:
    EVENTS = (MessageAdded, HistoryInherited, ToolStarted, ToolSuspended)

    def __init__(self) -> None:
        self.offsets: dict[str, list[int]] = {}
        """For each session, the line of each of its own messages."""
        self.inherited: dict[str, HistoryInherited] = {}
        self.open_tools: dict[tuple[str, str], ToolStarted] = {}
        """Tools that started and have no result, by session and call."""
        self.cached: OrderedDict[str, list[Message]] = OrderedDict()

    def apply(
        self, event: MessageAdded | HistoryInherited | ToolStarted | ToolSuspended, stamp: Stamp
    ) -> None:
        if isinstance(event, MessageAdded):
            self.offsets.setdefault(event.session, []).append(stamp.offset)
            if (messages := self.cached.get(event.session)) is not None:
                messages.append(event.message)
            if isinstance(event.message, ToolMessage):
                self.open_tools.pop((event.session, event.message.call), None)
        elif isinstance(event, ToolStarted):
            self.open_tools[event.session, event.call] = event
        elif isinstance(event, ToolSuspended):
            del self.open_tools[event.session, event.call]
        else:
            self.inherited[event.session] = event
            self.cached.pop(event.session, None)

    def count(self, session: str) -> int:
        base = self.inherited.get(session)
        return (base.count if base else 0) + len(self.offsets.get(session, ()))


def history(tree: Tree, session: str, *, cache: bool = False) -> list[Message]:
    """The session's messages in order. A cached list grows with the session; callers never change it."""
    state = tree.state(Conversations)
    if (messages := state.cached.get(session)) is not None:
        state.cached.move_to_end(session)
        return messages
    messages = _read(tree, state, session)
    if cache:
        state.cached[session] = messages
        if len(state.cached) > _CACHED_HISTORIES:
            state.cached.popitem(last=False)
    return messages


def _kept_in(message: Message, source: tuple[str, str]) -> Message:
    if isinstance(message, AssistantMessage) or not message.attachments:
        return message
    attachments = tuple(replace(each, source=each.source or source) for each in message.attachments)
    return replace(message, attachments=attachments)


def _read(tree: Tree, state: Conversations, session: str) -> list[Message]:
    messages: list[Message] = []
    if base := state.inherited.get(session):
        source = history(source_of(tree, base.tree, base.head), base.source)
        messages = [_kept_in(message, (base.tree, base.head)) for message in source[: base.count]]
    if offsets := state.offsets.get(session):
        events = tree.events_in(dict.fromkeys(offsets), MessageAdded)
        messages += [event.message for event in events if event.session == session]
    return messages
