"""Reads Chat Completions. "Compatible" servers bend this format, so little is taken for granted."""

from typing import Any

import msgspec
from msgspec.structs import replace

from cortexfs.providers.faults import Fault, stream_fault
from cortexfs.providers.parser import Parser, Part, Reply, Stop, Wire, is_object
from cortexfs.providers.usage import RawUsage, Usage, openai_usage, without_output
from cortexfs.record.messages import Reasoning, Text

_STOPS: dict[str, Stop] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource", "function_call_filter")


class _Function(Wire):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(Wire):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: dict[str, Any] | None = None


class _TextPiece(Wire):
    text: str = ""


class _Delta(Wire):
    content: str | list[_TextPiece] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(Wire):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    usage: RawUsage | None = None
    error: Any = None


class _Chunk(Wire):
    choices: list[_Choice] | None = None
    service_tier: str | None = None
    usage: RawUsage | None = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Chunk)


class _Call(msgspec.Struct):
    index: int | None
    id: str | None
    name: str = ""
    arguments: list[str] = []
    opaque: dict[str, Any] | None = None

    @property
    def complete(self) -> bool:
        return bool(self.arguments) and self.arguments[-1].rstrip().endswith("}") and is_object(self.json)

    @property
    def json(self) -> str:
        return "".join(self.arguments)

    def differs_from(self, name: str, arguments: str | None) -> bool:
        """For a complete call. Empty arguments may be a placeholder, and any may be sent twice."""
        if name != self.name:
            return True
        own = msgspec.json.decode(self.json)
        return bool(own and arguments and is_object(arguments) and msgspec.json.decode(arguments) != own)


class ChatParser(Parser):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._opaque: dict[str, Any] = {}
        self._calls: list[_Call] = []
        self._promised_calls = False
        self._usage: RawUsage | None = None
        self._running = False
        """The usage came in the middle of the reply, so it is only the count so far."""
        self._tier: str | None = None

    def event(self, data: bytes) -> str:
        if data[:6] == b"[DONE]":
            self.closed = True
            # Without a finish reason, only content that is whole in itself shows that nothing was lost.
            if not self.stop and (self._text or self._calls) and all(call.complete for call in self._calls):
                self.stop = "end"
            return ""
        chunk = _DECODER.decode(data)
        self._tier = chunk.service_tier or self._tier
        if chunk.usage:
            self._usage = chunk.usage
            self._running = not chunk.error and any(not each.finish_reason for each in chunk.choices or ())
        if chunk.error:
            self.fault = stream_fault(chunk.error)
        for choice in chunk.choices or ():
            if not choice.index:
                return self._choice(choice)
        return ""

    def whole(self, data: bytes) -> None:
        self.event(data)
        self.event(b"[DONE]")

    def finish(self) -> Reply:
        reply = super().finish()
        if self._promised_calls and not (self._calls or self._text or reply.fault):
            return replace(reply, fault=Fault("transient", "the reply ended for a tool call, but held none"))
        return reply

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._opaque:
            parts.append(
                Reasoning("".join(self._reasoning), "openai-chat", {"model": self.model, **self._opaque})
            )
        if self._text:
            parts.append(Text("".join(self._text)))
        return parts + [self.call(call.id, call.name, call.json, call.opaque) for call in self._calls]

    def usage(self) -> Usage | None:
        if not self._usage:
            return None
        usage = openai_usage(self._usage, self._tier)
        # Some gateways count only the prompt, and give 0 for the rest.
        uncounted = usage.tokens and not usage.tokens.output and (self._text or self._calls)
        return without_output(usage) if uncounted or (self._running and not self.stop) else usage

    def _choice(self, choice: _Choice) -> str:
        self._usage = choice.usage or self._usage
        if choice.error:
            self.fault = stream_fault(choice.error)
        elif (native := choice.native_finish_reason) and native.startswith("MALFORMED") and not self._calls:
            self.fault = Fault("transient", f"the reply ended with {native}")  # OpenRouter calls that a stop.
        # Gemini adds its own reason after a colon.
        elif (reason := choice.finish_reason and choice.finish_reason.partition(":")[0]) in _FAILURES:
            self.fault = self.fault or Fault("transient", f"the reply ended with {choice.finish_reason}")
        elif reason and reason != "null" and self.stop in (None, "end"):
            self.stop, self._promised_calls = _STOPS.get(reason, "end"), reason == "tool_calls"
        # A server that streams deltas may repeat them all as a message at the end.
        delta = choice.delta or (None if self._text or self._calls else choice.message)
        if delta is None:
            return ""
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._think(delta)
        for piece in delta.tool_calls or ():
            self._add_to_call(piece)
        if delta.refusal:
            self.stop = "refusal"
        text = delta.content or delta.refusal or ""
        if not isinstance(text, str):
            text = "".join(piece.text for piece in text)
        if text:
            self._text.append(text)
        return text

    def _think(self, delta: _Delta) -> None:
        if text := delta.reasoning_content or delta.reasoning:
            self._reasoning.append(text)
            self._opaque["field"] = "reasoning_content" if delta.reasoning_content else "reasoning"
        for piece in delta.reasoning_details or ():
            details = self._opaque.setdefault("details", [])
            last = details[-1] if details else {}
            key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(piece.get("type")))
            if key and all(last.get(name) == piece.get(name) for name in ("type", "index")):
                joined = f"{last.get(key) or ''}{piece.get(key) or ''}"
                last |= {name: value for name, value in piece.items() if value} | {key: joined}
            else:
                details.append(piece)

    def _add_to_call(self, piece: _CallPiece) -> None:
        function = piece.function or _Function()
        arguments = function.arguments
        if isinstance(arguments, dict):
            arguments = msgspec.json.encode(arguments).decode()
        call = self._call_for(piece, function.name, arguments)
        call.id = call.id or piece.id
        if function.name and function.name != call.name:
            call.name += function.name
        if piece.extra_content:
            call.opaque = {"model": self.model, "extra_content": piece.extra_content}
        if arguments:
            if arguments.startswith("{") and call.complete:
                call.arguments.clear()  # They are sent again in full, or follow a placeholder.
            call.arguments.append(arguments)

    def _call_for(self, piece: _CallPiece, name: str | None, arguments: str | None) -> _Call:
        """The call that a piece belongs to, though indexes and ids may be missing, shared or repeated."""
        candidates = [call for call in reversed(self._calls) if piece.index in (None, call.index)]
        call = next((call for call in candidates if piece.id and call.id == piece.id), None)
        if call and not (name and call.complete and call.differs_from(name, arguments)):
            return call
        if candidates:
            last = candidates[0]
            if not (name and last.name and (last.complete or (piece.id and last.id))):
                return last
        self._calls.append(_Call(piece.index, piece.id))
        return self._calls[-1]
