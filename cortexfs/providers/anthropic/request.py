"""Writes Messages requests. The system prompt and the latest message are marked for the prompt cache."""

import re

import msgspec

from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import PDF, Content
from cortexfs.providers.dialect import Exchange, Json, Result, own, sendable
from cortexfs.providers.parser import Part
from cortexfs.record.messages import AssistantMessage, Text, ToolCall

CONVERSATION = "messages"

_CACHED: Json = {"cache_control": {"type": "ephemeral"}}
_MAX_TOKENS = 32_000
_LEAST_BUDGET, _ROOM_TO_ANSWER = 1024, 8000
_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")


def fields(profile: Profile, system: str, max_output_tokens: int | None) -> Json:
    body: Json = {"model": profile.model, "stream": True, "max_tokens": max_output_tokens or _MAX_TOKENS}
    if profile.thinking == "off":
        body["thinking"] = {"type": "disabled"}
    elif profile.thinking and profile.thinking.isdecimal():
        body |= _budgeted(int(profile.thinking), max_output_tokens)
    elif profile.thinking:
        body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": profile.thinking}}
    if system:
        body["system"] = [{"type": "text", "text": system, **_CACHED}]
    return body


def _budgeted(budget: int, limit: int | None) -> Json:
    """The API has a smallest budget, and takes it out of `max_tokens`, which must be larger."""
    limit = limit or max(_MAX_TOKENS, budget + _ROOM_TO_ANSWER)
    budget = budget and min(max(budget, _LEAST_BUDGET), limit - _LEAST_BUDGET)
    thinking = {"type": "enabled", "budget_tokens": budget}
    return {"max_tokens": limit, "thinking": thinking if budget >= _LEAST_BUDGET else {"type": "disabled"}}


def opening(system: str) -> list[Json]:
    return []


def tool(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": description, "input_schema": schema}


def reply(message: AssistantMessage, model: str) -> list[Json]:
    blocks = [block for part in message.parts if (block := _part(part, model))]
    # A message cannot end in thinking, as one does that was cut off.
    while blocks and blocks[-1]["type"] not in ("text", "tool_use"):
        blocks.pop()
    return [{"role": "assistant", "content": blocks}] if blocks else []


def exchange(exchange: Exchange, latest: bool) -> list[Json]:
    blocks = [_result(result) for result in exchange.results]
    blocks += [_block(content) for contents in exchange.messages for content in contents]
    if latest and blocks:
        blocks[-1] |= _CACHED
    return [{"role": "user", "content": blocks}] if blocks else []


def _part(part: Part, model: str) -> Json | None:
    if isinstance(part, Text):
        return _block(part.text) if part.text.strip() else None
    if isinstance(part, ToolCall):
        return {
            "type": "tool_use",
            "id": _id(part.id),
            "name": part.name,
            "input": msgspec.Raw(sendable(part)),
        }
    opaque = own(part, "anthropic", model)
    if "data" in opaque:
        return {"type": "redacted_thinking", "data": opaque["data"]}
    return {"type": "thinking", "thinking": part.text, "signature": opaque["signature"]} if opaque else None


def _result(result: Result) -> Json:
    content = [_block(result.text), *map(_block, result.media)] if result.media else result.text
    block = {"type": "tool_result", "tool_use_id": _id(result.call), "content": content}
    return block | {"is_error": True} if result.is_error else block


def _block(content: Content) -> Json:
    if isinstance(content, str):
        return {"type": "text", "text": content}
    source = {"type": "base64", "media_type": content.media_type, "data": content.base64}
    return {"type": "document" if content.media_type == PDF else "image", "source": source}


def _id(call: str) -> str:
    """The history may hold ids from a provider that allows more characters."""
    return _NOT_IN_AN_ID.sub("_", call)
