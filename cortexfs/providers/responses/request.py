"""Writes Responses requests. Each carries the whole conversation, reasoning included."""

from zlib import crc32

from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import PDF, Content
from cortexfs.providers.dialect import Exchange, Json, Result, effort, own, router_caching, sendable
from cortexfs.providers.parser import Part
from cortexfs.record.messages import AssistantMessage, Text, ToolCall

CONVERSATION = "input"

_LONGEST_ID = 64


def fields(profile: Profile, system: str, max_output_tokens: int | None) -> Json:
    body: Json = {
        "model": profile.model,
        "stream": True,
        "store": False,
        "max_output_tokens": max_output_tokens,
    }
    if profile.thinking:
        body["reasoning"] = {"effort": effort(profile)}
        body["include"] = ["reasoning.encrypted_content"]
    return body | router_caching(profile) | {"instructions": system or None}


def opening(system: str) -> list[Json]:
    return []


def tool(name: str, description: str, schema: Json) -> Json:
    # Strict mode, the default here, would make every optional argument required.
    return {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": schema,
        "strict": False,
    }


def reply(message: AssistantMessage, model: str) -> list[Json]:
    items = [item for part in message.parts if (item := _part(part, model))]
    # Reasoning is refused without the item that it led to.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def exchange(exchange: Exchange, latest: bool) -> list[Json]:
    messages = [{"role": "user", "content": list(map(_content, contents))} for contents in exchange.messages]
    return [*map(_result, exchange.results), *messages]


def _part(part: Part, model: str) -> Json | None:
    if isinstance(part, Text):
        message = {"type": "message", "role": "assistant", "content": part.text}
        return message | {"phase": part.phase} if part.phase else message
    if isinstance(part, ToolCall):
        return {
            "type": "function_call",
            "call_id": _id(part.id),
            "name": part.name,
            "arguments": sendable(part),
        }
    opaque = own(part, "openai-responses", model)
    item: Json = {"type": "reasoning", "summary": []}
    if opaque.get("encrypted"):
        item["encrypted_content"] = opaque["encrypted"]
    # With an id, OpenAI would want the id of the next item too. Servers of open models insist on one.
    if opaque.get("plain"):
        return item | {"id": opaque.get("id"), "content": [{"type": "reasoning_text", "text": part.text}]}
    if part.text:
        item["summary"] = [{"type": "summary_text", "text": part.text}]
    return item if "encrypted_content" in item else None


def _result(result: Result) -> Json:
    output = [_content(result.text), *map(_content, result.media)] if result.media else result.text
    return {"type": "function_call_output", "call_id": _id(result.call), "output": output}


def _content(content: Content) -> Json:
    if isinstance(content, str):
        return {"type": "input_text", "text": content}
    if content.media_type == PDF:
        return {"type": "input_file", "filename": content.name, "file_data": content.url}
    return {"type": "input_image", "image_url": content.url, "detail": "auto"}


def _id(call: str) -> str:
    """The history may hold longer ids, from another provider or from an agent program."""
    return call if len(call) <= _LONGEST_ID else f"{call[: _LONGEST_ID - 8]}{crc32(call.encode()):08x}"
