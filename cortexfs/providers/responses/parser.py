"""Reads the Responses API. Each finished item replaces the deltas that led up to it."""

from typing import Any

import msgspec

from cortexfs.providers.faults import stream_fault
from cortexfs.providers.parser import Parser, Part, Wire
from cortexfs.providers.usage import RawUsage, Usage, openai_usage
from cortexfs.record.messages import Reasoning, Text

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _Piece(Wire):
    type: str = ""
    text: str = ""
    refusal: str = ""


class _Item(Wire):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str = ""
    phase: str | None = None
    arguments: Any = None
    content: list[_Piece] | None = None
    summary: list[_Piece] | None = None
    encrypted_content: str | None = None


class _Incomplete(Wire):
    reason: str | None = None


class _Response(Wire):
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: _Incomplete | None = None
    service_tier: str | None = None
    usage: RawUsage | None = None
    error: Any = None


class _Event(Wire):
    type: str = ""
    output_index: int | None = None
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_RESPONSE = msgspec.json.Decoder(_Response)


class ResponsesParser(Parser):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._items: dict[int, _Item] = {}
        self._deltas: dict[int, list[str]] = {}
        self._usage: Usage | None = None

    def event(self, data: bytes) -> str:
        if data[:6] == b"[DONE]":
            return ""
        event = _EVENT.decode(data)
        index = len(self._items) if event.output_index is None else event.output_index
        if isinstance(event.delta, str):
            self._deltas.setdefault(index, []).append(event.delta)
            return event.delta if event.type == "response.output_text.delta" else ""
        if event.item and event.type == "response.output_item.done":
            self._items[index] = event.item
            self._deltas.pop(index, None)
        elif event.response and event.type in _ENDINGS:
            self._end(event.response, event.type.removeprefix("response."))
        elif event.error or event.type == "error":
            self.fault = stream_fault(msgspec.json.decode(data))
        return ""

    def whole(self, data: bytes) -> None:
        response = _RESPONSE.decode(data)
        self._end(response, response.status)

    def parts(self) -> list[Part]:
        parts = [part for _, item in sorted(self._items.items()) if (part := self._part(item))]
        if self.fault:
            parts += [Text("".join(pieces)) for pieces in self._deltas.values()]
        return parts

    def usage(self) -> Usage | None:
        return self._usage

    def _end(self, response: _Response, status: str | None) -> None:
        self.closed = True
        if response.output:
            self._items = dict(enumerate(response.output))
        if response.usage:
            searches = sum(item.type == "web_search_call" for item in self._items.values())
            self._usage = openai_usage(response.usage, response.service_tier, searches=searches)
        if response.error or status not in ("completed", "incomplete"):
            self.fault = stream_fault(response.error or f"its status is {status}")
        elif any(piece.refusal for item in self._items.values() for piece in item.content or ()):
            self.stop = "refusal"
        elif "incomplete" in (status, response.status):
            reason = response.incomplete_details and response.incomplete_details.reason
            self.stop = "refusal" if reason == "content_filter" else "length"
        else:
            self.stop = "end"

    def _part(self, item: _Item) -> Part | None:
        text = "".join(piece.text or piece.refusal for piece in item.content or ())
        match item.type:
            case "message" if text:
                return Text(text, item.phase)
            case "function_call":
                arguments = item.arguments or ""
                if not isinstance(arguments, str):
                    arguments = msgspec.json.encode(arguments).decode()
                return self.call(item.call_id, item.name, arguments)
            case "reasoning":
                summary = "\n\n".join(piece.text for piece in item.summary or ())
                opaque = {"id": item.id, "encrypted": item.encrypted_content, "plain": bool(text)}
                return Reasoning(text or summary, "openai-responses", {"model": self.model, **opaque})
        return None
