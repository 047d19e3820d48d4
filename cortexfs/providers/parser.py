"""What the wire parsers share: bytes go in, text comes out as it arrives, and a `Reply` at the end."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import msgspec

from cortexfs.providers.faults import Fault
from cortexfs.providers.sse import EventSplitter
from cortexfs.providers.usage import Usage
from cortexfs.record.ids import new_id
from cortexfs.record.messages import Reasoning, Text, ToolCall

Part = Text | Reasoning | ToolCall
Stop = Literal["end", "length", "refusal"]

UNREADABLE = (ValueError, RecursionError)
"""What decoding raises for broken JSON, a wrong shape, bad UTF-8 or runaway nesting."""

_WEB_PAGE = "the response is a web page, so baseUrl may be wrong"
_CUT_SHORT = "the response ended before the reply was complete"
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Wire(msgspec.Struct, gc=False):
    """A piece of a vendor's response. Fields that we do not name are skipped."""


class Reply(msgspec.Struct, frozen=True):
    parts: tuple[Part, ...]
    """All that arrived, also of a reply that failed or was cut off."""
    stop: Stop | None
    usage: Usage | None
    fault: Fault | None


def is_object(text: str) -> bool:
    """Whether this is a whole JSON object, as the arguments of a complete call are."""
    try:
        _OBJECT.decode(text)
    except UNREADABLE:
        return False
    return True


class Parser(ABC):
    """Reads one successful response, streamed or whole. It does no I/O, and bad input is a `Fault`."""

    def __init__(self, model: str) -> None:
        self.model = model
        """Reasoning is marked with it, since only the model that wrote it can take it back."""
        self.stop: Stop | None = None
        self.fault: Fault | None = None
        self.closed = False
        """The stream has sent its closing event."""
        self._splitter = EventSplitter()
        self._streamed: bool | None = None
        self._is_page = False
        self._whole: list[bytes] = []
        self._call_ids: set[str] = set()

    def feed(self, chunk: bytes) -> str:
        """Take the next bytes, and return the text that they add to the reply."""
        if self._streamed is None and (start := chunk.lstrip()):
            self._streamed = not start.startswith(b"{")
            self._is_page = start.startswith(b"<")
        if not self._streamed:
            self._whole.append(chunk)
            return ""
        return self._read(self._splitter.feed(chunk))

    def finish(self) -> Reply:
        if self._streamed is False:
            try:
                self.whole(b"".join(self._whole))
            except UNREADABLE as error:
                self._unreadable(error)
        self._read(self._splitter.close())
        if self.stop is None and self.fault is None:
            self.fault = Fault("transient", _WEB_PAGE if self._is_page else _CUT_SHORT)
        return Reply(tuple(self.parts()), self.stop, self.usage(), self.fault)

    def _read(self, events: list[bytes]) -> str:
        text = ""
        for data in filter(None, events):
            try:
                text += self.event(data)
            except UNREADABLE as error:
                self._unreadable(error)
        return text

    def _unreadable(self, error: Exception) -> None:
        self.fault = self.fault or Fault("transient", f"the response cannot be read: {error}")

    def call(
        self, id: str | None, name: str, arguments: str, opaque: dict[str, Any] | None = None
    ) -> ToolCall:
        """A call with an id of its own. No arguments mean an empty object, unless the reply was cut off."""
        if not id or id in self._call_ids:
            id = new_id("call")
        self._call_ids.add(id)
        return ToolCall(id, name, "{}" if self.stop == "end" and not arguments.strip() else arguments, opaque)

    @abstractmethod
    def event(self, data: bytes) -> str:
        """Take one stream event, and return its text."""

    @abstractmethod
    def whole(self, data: bytes) -> None:
        """Take a response that was not streamed."""

    @abstractmethod
    def parts(self) -> list[Part]: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...
