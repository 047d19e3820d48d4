"""What the model sees of a history. Pruning and compaction move this view; the record keeps everything."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from cortexfs.providers.usage import prompt_size
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.events import Event, Stamp
from cortexfs.record.messages import AssistantMessage, Message, Reasoning, ToolCall, ToolMessage, UserMessage

BYTES_PER_TOKEN = 4

_ATTACHMENT_TOKENS = 1600
_WORTH_PRUNING = 400
_REFUSED = "[Its attachment is not shown: the provider refused one in this conversation.]"
_PRUNED = "[This old result was removed to save space. Call the tool again if you need it.]"


class ResultsPruned(Event, frozen=True, tag="context.pruned"):
    """The long tool results among the session's first `before` messages are no longer shown."""

    session: str
    run: str
    before: int


class HistoryCompacted(Event, frozen=True, tag="context.compacted"):
    """The summary is shown in place of the session's first `before` messages."""

    session: str
    run: str
    before: int
    summary: str


class MediaDropped(Event, frozen=True, tag="context.media_dropped"):
    """The tool results among the session's first `before` messages are shown without their attachments."""

    session: str
    run: str
    before: int


class ReasoningDropped(Event, frozen=True, tag="context.reasoning_dropped"):
    """The session's first `before` messages are shown without their reasoning."""

    session: str
    run: str
    before: int


class View(msgspec.Struct, frozen=True):
    start: int = 0
    summary: str = ""
    pruned: int = 0
    unreasoned: int = 0
    text_only: int = 0

    def opening(self) -> list[Message]:
        return [UserMessage(self.summary)] if self.start else []

    def messages(self, history: Sequence[Message], start: int | None = None) -> Iterator[Message]:
        for index in range(self.start if start is None else start, len(history)):
            message = _without_bulk(history[index]) if index < self.pruned else history[index]
            message = _without_media(message) if index < self.text_only else message
            yield _without_reasoning(message) if index < self.unreasoned else message

    def size(self, history: Sequence[Message]) -> int:
        return sum(map(weight, [*self.opening(), *self.messages(history)]))


WHOLE = View()
Change = ResultsPruned | HistoryCompacted | ReasoningDropped | MediaDropped


class Views:
    EVENTS = (
        ResultsPruned,
        HistoryCompacted,
        ReasoningDropped,
        MediaDropped,
        AttemptStarted,
        AttemptFinished,
    )

    def __init__(self) -> None:
        self.views: dict[str, View] = {}
        self.measured: dict[str, int] = {}
        """By the provider's count: the tokens of each session's present view, up to its latest reply."""
        self._open: dict[str, str] = {}

    def of(self, session: str) -> View:
        return self.views.get(session, WHOLE)

    def apply(
        self,
        event: Change | AttemptStarted | AttemptFinished,
        stamp: Stamp,
    ) -> None:
        if isinstance(event, AttemptStarted):
            if event.purpose == "chat" and event.observed:
                self._open[event.id] = event.session
        elif isinstance(event, AttemptFinished):
            if (session := self._open.pop(event.id, None)) and event.status == "ok":
                self.measured[session] = (
                    prompt_size(event.tokens) + event.tokens.output if event.tokens else 0
                )
        else:
            self.measured.pop(event.session, None)
            view = self.of(event.session)
            if isinstance(event, ResultsPruned):
                self.views[event.session] = replace(view, pruned=event.before)
            elif isinstance(event, ReasoningDropped):
                self.views[event.session] = replace(view, unreasoned=event.before)
            elif isinstance(event, MediaDropped):
                self.views[event.session] = replace(view, text_only=event.before)
            else:
                self.views[event.session] = replace(view, start=event.before, summary=event.summary)


def size_of(text: str) -> int:
    """In bytes, which tokens follow more closely than characters: Chinese takes about one for each."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def weight(message: Message) -> int:
    """Roughly how many tokens a message takes."""
    if isinstance(message, AssistantMessage):
        texts = [part.arguments if isinstance(part, ToolCall) else part.text for part in message.parts]
        return sum(map(size_of, texts)) // BYTES_PER_TOKEN + 10 * len(texts)
    return size_of(message.text) // BYTES_PER_TOKEN + _ATTACHMENT_TOKENS * len(message.attachments) + 10


def _without_bulk(message: Message) -> Message:
    if isinstance(message, ToolMessage) and (len(message.text) > _WORTH_PRUNING or message.attachments):
        return ToolMessage(message.call, _PRUNED, message.is_error)
    return message


def _without_reasoning(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    parts = (
        ToolCall(part.id, part.name, part.arguments) if isinstance(part, ToolCall) else part
        for part in message.parts
        if not isinstance(part, Reasoning)
    )
    return AssistantMessage(tuple(parts), message.attempt)


def _without_media(message: Message) -> Message:
    if isinstance(message, ToolMessage) and message.attachments:
        return ToolMessage(message.call, f"{message.text}\n\n{_REFUSED}", message.is_error)
    return message
