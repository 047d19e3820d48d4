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

_NO_REPLY = AssistantMessage(())
_NO_RESULT = "No result was recorded for this call."


class Transcript:
    """Whatever the history's order, every call is followed by exactly one result, as providers insist."""

    def __init__(self, dialect: Dialect, model: str) -> None:
        self._dialect, self._model = dialect, model
        self._settled = bytearray()
        self._reply = _NO_REPLY
        self._results: dict[str, Result | None] = {}
        self._messages: list[list[Content]] = []

    def extend(self, messages: Iterable[Message], show: Callable[[Attachment], Content]) -> None:
        for message in messages:
            if isinstance(message, AssistantMessage):
                self._add_reply(message)
            elif isinstance(message, UserMessage):
                contents = [*map(show, message.attachments), *filter(str.strip, [message.text])]
                self._messages.append(contents or ["(empty message)"])
            elif message.call in self._results:
                self._results[message.call] = _result(message, list(map(show, message.attachments)))

    def body(self, head: bytes) -> bytes:
        """A whole request. `head` ends where the conversation's next item belongs."""
        return b"".join((head, self._settled, self._unsettled(latest=True), b"]}"))

    def _add_reply(self, reply: AssistantMessage) -> None:
        # An agent program records parallel calls as a reply each, before their results.
        if self._messages or all(self._results.values()):
            if encoded := self._unsettled(latest=False):
                self._settled += encoded + b","
            self._reply, self._results, self._messages = _NO_REPLY, {}, []
        self._reply = AssistantMessage(self._reply.parts + reply.parts)
        self._results |= dict.fromkeys(call.id for call in reply.calls)

    def _unsettled(self, *, latest: bool) -> bytes:
        results = [
            result or Result(call, _NO_RESULT, is_error=True) for call, result in self._results.items()
        ]
        said = self._dialect.reply(self._reply, self._model)
        return joined(said + self._dialect.exchange(Exchange(results, self._messages), latest))


def _result(message: ToolMessage, extras: list[Content]) -> Result:
    text = "\n\n".join([message.text, *(extra for extra in extras if isinstance(extra, str))])
    media = tuple(extra for extra in extras if isinstance(extra, Media))
    return Result(message.call, text if text.strip() else "(no output)", message.is_error, media)
