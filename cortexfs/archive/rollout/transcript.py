"""The transcript format: one JSON document with the messages and what the calls cost, and no raw evidence."""

import base64
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from cortexfs.archive.rollout.conversations import Call, Conversation, Said, conversations
from cortexfs.archive.rollout.selection import Selection, missing
from cortexfs.errors import CortexError, DamageError
from cortexfs.home.model import Model, to_json
from cortexfs.record import messages
from cortexfs.record.attempts import Tokens
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import Tree
from cortexfs.reports.narration import attempt_cost

FORMAT = "cortexfs-transcript"
VERSION = 1
MAX_BYTES = 64 << 20
MAX_ATTACHED_BYTES = 32 << 20
"""Base64 adds a third, and the text needs room too."""

Time = Annotated[datetime, Meta(tz=True)]


class Attachment(Model, frozen=True):
    name: str = "attachment"
    media_type: str | None = None
    url: str | None = None
    gap: str | None = None


class ToolCall(Model, frozen=True):
    id: str
    name: str
    arguments: str = "{}"


class Message(Model, frozen=True):
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    at: Time | None = None
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    attempt: str | None = None


class Attempt(Model, frozen=True):
    id: Annotated[str, Meta(min_length=1)]
    model: str = "unknown"
    at: Time | None = None
    purpose: str = "chat"
    status: Literal["ok", "failed", "cancelled", "interrupted"] = "ok"
    tokens: Tokens | None = None
    cost_usd: Decimal | None = None
    calculation: str | None = None
    """How `cost_usd` was arrived at, in the words of whoever did."""
    source: str | None = None
    """Its id where it was made, if that was before an earlier import."""


class Session(Model, frozen=True):
    id: str
    messages: tuple[Message, ...]
    parent_id: str | None = None
    agent: str = "main"
    title: str = ""
    attempts: tuple[Attempt, ...] = ()


class Transcript(Model, frozen=True):
    format: str
    version: int
    sessions: Annotated[tuple[Session, ...], Meta(min_length=1)]
    """The root, then its descendants, each after its parent."""
    scope: str | None = None
    project: str = ""
    gaps: tuple[str, ...] = ()


class TranscriptExport:
    def __init__(self, selection: Selection, secrets: Secrets) -> None:
        self._secrets = secrets
        self.gaps = list(selection.gaps)
        self._room = MAX_ATTACHED_BYTES
        found = conversations(selection)
        workspace = found[selection.tree.root].session.workspace
        sessions = tuple(map(self._session, found.values()))
        scope, project = (workspace.scope, workspace.name) if workspace else (None, "")
        self.data = to_json(Transcript(FORMAT, VERSION, sessions, scope, project, tuple(self.gaps)), indent=2)
        if len(self.data) > MAX_BYTES:
            raise CortexError(
                f"The transcript would be over {MAX_BYTES >> 20} MiB, which no import takes. "
                "Use --format rollout."
            )

    def _session(self, conversation: Conversation) -> Session:
        session, said = conversation.session, tuple(map(self._message, conversation.said))
        attempts = tuple(map(_attempt, conversation.calls.values()))
        return Session(session.id, said, session.parent, session.agent, session.title, attempts)

    def _message(self, said: Said) -> Message:
        message = said.message
        if isinstance(message, messages.AssistantMessage):
            calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in message.calls)
            thought = reasoning_of(message)
            return Message("assistant", message.text, said.at, thought, calls, attempt=message.attempt)
        files = tuple(self._attachment(said.holder, each) for each in message.attachments)
        if isinstance(message, messages.UserMessage):
            return Message("user", message.text, said.at, attachments=files)
        return Message("tool", message.text, said.at, "", (), message.call, message.is_error, files)

    def _attachment(self, tree: Tree, attachment: messages.Attachment) -> Attachment:
        name, kind = attachment.name, attachment.media_type
        if attachment.gap:
            return Attachment(name, kind, gap=attachment.gap)
        data = bytearray()
        for chunk in attachment.chunks:
            try:
                data += tree.body(chunk)
            except DamageError:
                return self._without(attachment, "its recorded bytes do not verify")
            if len(data) > self._room:
                return self._without(attachment, "a transcript has no room for it")
        self._room -= len(data)
        # In Base64, a secret would get past the masking of the whole document.
        encoded = base64.b64encode(self._secrets.mask_bytes(bytes(data))).decode()
        return Attachment(name, kind, f"data:{kind};base64,{encoded}")

    def _without(self, attachment: messages.Attachment, cause: str) -> Attachment:
        self.gaps.append(missing(attachment.name, cause))
        return Attachment(attachment.name, attachment.media_type, gap=cause)


def reasoning_of(message: messages.AssistantMessage) -> str:
    return "\n\n".join(part.text for part in message.parts if isinstance(part, messages.Reasoning))


def _attempt(call: Call) -> Attempt:
    started, finished = call.started, call.finished
    id = started.id
    if finished is None:
        return Attempt(id, started.model, call.at, started.purpose, "interrupted", source=started.source)
    cost = finished.cost
    kinds = {
        "reported": cost.reported,
        "estimated": cost.estimated,
        "subscription equivalent": cost.subscription_equivalent,
    }
    calculation = next((name for name, usd in kinds.items() if usd is not None), None)
    return Attempt(
        *(id, started.model, call.at, started.purpose, finished.status, finished.tokens),
        attempt_cost(finished),
        calculation or (cost.basis or {}).get("calculation"),
        started.source,
    )
