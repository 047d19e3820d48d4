"""Reads the Messages API. Several content blocks may be open at once."""

from typing import Any

import msgspec

from cortexfs.providers.faults import Fault, stream_fault
from cortexfs.providers.parser import Parser, Part, Stop, Wire
from cortexfs.providers.usage import RawUsage, Usage, anthropic_usage, without_output
from cortexfs.record.messages import Reasoning, Text

_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class _StopDetails(Wire):
    explanation: str | None = None


class _Content(Wire):
    """A content block, or a delta to a block or to the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str = ""
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Message(Wire):
    content: list[_Content] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: RawUsage | None = None
    error: Any = None


class _Event(Wire):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: _Content | None = None
    delta: _Content | None = None
    usage: RawUsage | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_MESSAGE = msgspec.json.Decoder(_Message)


class _Block(msgspec.Struct):
    start: _Content
    pieces: list[str] = []
    signature: str = ""


class AnthropicParser(Parser):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, _Block] = {}
        self._usage: RawUsage = {}
        self._counted = False
        """The output count at the start of a stream is a placeholder."""
        self._ending: _Content | _Message = _Content()

    def event(self, data: bytes) -> str:
        if data[:6] == b"[DONE]":
            return ""
        event = _EVENT.decode(data)
        if event.type == "content_block_delta" and event.delta:
            return self._extend(event.index, event.delta)
        if event.content_block:
            self._blocks[event.index] = _Block(event.content_block)
            return event.content_block.text or ""
        if event.error or event.type == "error":
            self.fault = stream_fault(event.error)
        elif event.message and event.type == "message_start":
            self._usage = event.message.usage or {}
        elif event.type == "message_delta":
            if event.delta and event.delta.stop_reason:
                self._ending = event.delta
            counts = {name: value for name, value in (event.usage or {}).items() if value is not None}
            if "output_tokens" in counts:
                self._counted, self._usage["output_tokens"] = True, counts["output_tokens"]
            # Some servers repeat the input counts here as zeros.
            self._usage |= {name: value for name, value in counts.items() if value or name not in self._usage}
        elif event.type == "message_stop":
            self.closed = True
            self._end(self._ending)
        return ""

    def whole(self, data: bytes) -> None:
        message = _MESSAGE.decode(data)
        self._usage, self._counted = message.usage or {}, True
        self._blocks = dict(enumerate(map(_Block, message.content or ())))
        if message.error:
            self.fault = stream_fault(message.error)
        elif message.content is not None:
            self._end(message)

    def parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := self._part(block))]

    def usage(self) -> Usage | None:
        if not self._usage:
            return None
        usage = anthropic_usage(self._usage)
        return usage if self._counted else without_output(usage)

    def _end(self, ending: _Content | _Message) -> None:
        self.stop = _STOPS.get(ending.stop_reason or "", "end")
        if ending.stop_reason == "schema_enforcement_failed":
            self.fault = Fault("transient", "the reply did not fit its schema")
        elif self.stop == "refusal" and ending.stop_details:
            self._blocks[-1] = _Block(_Content("text", ending.stop_details.explanation))

    def _extend(self, index: int, delta: _Content) -> str:
        block = self._blocks.get(index)
        if block is None:
            raise ValueError(f"content block {index} was never started")
        block.signature += delta.signature or ""
        if piece := delta.text or delta.thinking or delta.partial_json:
            block.pieces.append(piece)
        return delta.text or ""

    def _part(self, block: _Block) -> Part | None:
        start, added = block.start, "".join(block.pieces)
        match start.type:
            case "text" if text := (start.text or "") + added:
                return Text(text)
            case "thinking":
                opaque = {"model": self.model, "signature": block.signature or start.signature or ""}
                return Reasoning((start.thinking or "") + added, "anthropic", dict(opaque))
            case "redacted_thinking":
                return Reasoning("", "anthropic", {"model": self.model, "data": start.data})
            case "tool_use":
                given = msgspec.json.encode(start.input).decode() if start.input else ""
                return self.call(start.id, start.name, added or given)
        return None
