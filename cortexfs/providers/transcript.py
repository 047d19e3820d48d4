"""A conversation in one wire format. It only grows, and what is settled is never encoded again."""

from collections.abc import Callable, Iterable

from cortexfs.providers.anthropic import request as anthropic
from cortexfs.providers.attachments import Content, Media
from cortexfs.providers.chat import request as chat
from cortexfs.providers.dialect import Dialect, Exchange, Result, joined
from cortexfs.providers.responses import request as responses
from cortexfs.record.messages import AssistantMessage, Attachment, Message, ToolMessage, UserMessage

DIALECTS: dict[str, Dialect] = {
    "openai-chat": chat,
    "scripted": chat,
    "anthropic": anthropic,
    "openai-responses": responses,
}

_NO_RESULT = "No result was recorded for this call."


class Transcript:
    """Whatever the history's order, every call is followed by exactly one result, as providers insist."""

    def __init__(self, dialect: Dialect, model: str) -> None:
        self._dialect, self._model = dialect, model
        self._settled = bytearray()
        self._results: dict[str, Result] = {}
        self._messages: list[list[Content]] = []

    def extend(self, messages: Iterable[Message], show: Callable[[Attachment], Content]) -> None:
        for message in messages:
            if isinstance(message, AssistantMessage):
                self._settle(message)
            elif isinstance(message, UserMessage):
                contents = [*map(show, message.attachments), *filter(str.strip, [message.text])]
                self._messages.append(contents or ["(empty message)"])
            elif message.call in self._results:
                self._results[message.call] = _result(message, list(map(show, message.attachments)))

    def body(self, head: bytes) -> bytes:
        """A whole request. `head` ends where the conversation's next item belongs."""
        latest = joined(self._dialect.exchange(self._exchange(), latest=True))
        return b"".join((head, self._settled, latest, b"]}"))

    def _exchange(self) -> Exchange:
        return Exchange(list(self._results.values()), self._messages)

    def _settle(self, reply: AssistantMessage) -> None:
        items = self._dialect.exchange(self._exchange(), latest=False) + self._dialect.reply(
            reply, self._model
        )
        if items:
            self._settled += joined(items) + b","
        self._results = {call.id: Result(call.id, _NO_RESULT, is_error=True) for call in reply.calls}
        self._messages = []


def _result(message: ToolMessage, extras: list[Content]) -> Result:
    text = "\n\n".join([message.text, *(extra for extra in extras if isinstance(extra, str))])
    media = tuple(extra for extra in extras if isinstance(extra, Media))
    return Result(message.call, text if text.strip() else "(no output)", message.is_error, media)
