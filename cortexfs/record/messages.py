"""A conversation in no provider's format. Wire messages are built from these at the boundary."""

from cortexfs.home.model import Model
from cortexfs.record.bodies import BodyRef


class Attachment(Model, frozen=True):
    """A file as it arrived, before any extraction. With no chunks and a `gap`, its bytes are missing."""

    name: str
    media_type: str
    chunks: tuple[BodyRef, ...] = ()
    gap: str | None = None
    source: tuple[str, str] | None = None
    """In an inherited message: the root and the line that identify the tree which holds the chunks."""


class Text(Model, frozen=True, tag="text"):
    text: str
    phase: str | None = None
    """The Responses API's label for it, as commentary or the final answer, which it needs to have back."""


class Reasoning(Model, frozen=True, tag="reasoning"):
    text: str
    api: str | None = None
    opaque: dict[str, object] | None = None
    """What that API needs to have back, such as a signature."""


class ToolCall(Model, frozen=True, tag="tool_call"):
    id: str
    name: str
    arguments: str
    """JSON, exactly as the model wrote it."""
    opaque: dict[str, object] | None = None


class Origin(Model, frozen=True):
    """Who sent a message that the user did not type."""

    kind: str
    session: str | None = None
    delegation: str | None = None
    title: str | None = None


class UserMessage(Model, frozen=True, tag="user", tag_field="role"):
    text: str
    attachments: tuple[Attachment, ...] = ()
    origin: Origin | None = None


class AssistantMessage(Model, frozen=True, tag="assistant", tag_field="role"):
    parts: tuple[Text | Reasoning | ToolCall, ...]
    attempt: str | None = None

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolMessage(Model, frozen=True, tag="tool", tag_field="role"):
    call: str
    text: str
    """What the model sees."""
    is_error: bool = False
    original: tuple[BodyRef, ...] = ()
    """The whole result, where `text` is less than that."""
    attachments: tuple[Attachment, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage
