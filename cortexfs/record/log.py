"""One session's handle on the record, as backends and tools get it."""

import msgspec

from cortexfs.record.conversation import (
    Authorization,
    Conversations,
    MessageAdded,
    TextStreamed,
    ToolStarted,
    history,
)
from cortexfs.record.events import Event
from cortexfs.record.inherited import source_of
from cortexfs.record.live import LiveTree
from cortexfs.record.messages import Attachment, Message, ToolCall


class SessionLog(msgspec.Struct, frozen=True):
    tree: LiveTree
    session: str
    run: str
    delegation: str | None = None
    cache: bool = True

    def history(self) -> list[Message]:
        return history(self.tree, self.session, cache=self.cache)

    def add(self, message: Message, *alongside: Event) -> None:
        """Record a message, in one transaction with the events that it depends on."""
        self.tree.commit(*alongside, MessageAdded(self.session, self.run, message))

    def start_tool(self, call: ToolCall, summary: str, authorization: Authorization | None) -> None:
        self.tree.commit(ToolStarted(self.session, self.run, call.id, call.name, summary, authorization))

    def was_started(self, call: ToolCall) -> bool:
        """Whether a call that has no result began to run. Such a call never runs again."""
        return (self.session, call.id) in self.tree.state(Conversations).open_tools

    def stream(self, text: str) -> None:
        self.tree.announce(TextStreamed(self.session, self.run, text))

    def attach(self, name: str, media_type: str, data: bytes) -> Attachment:
        return Attachment(name, media_type, self.tree.bodies.put_chunks(data))

    def content(self, attachment: Attachment) -> bytes:
        tree = source_of(self.tree, *attachment.source) if attachment.source else self.tree
        return b"".join(map(tree.body, attachment.chunks))
