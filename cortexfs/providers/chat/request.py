"""Writes Chat Completions requests, in the plainest form that compatible servers accept."""

from collections.abc import Sequence

from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import PDF, Content
from cortexfs.providers.dialect import Exchange, Json, own, sendable
from cortexfs.record.messages import AssistantMessage, Reasoning, ToolCall

CONVERSATION = "messages"


def fields(profile: Profile, system: str, max_output_tokens: int | None) -> Json:
    at_openai = profile.base_url is None or "openai." in profile.base_url
    return {
        "model": profile.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens" if at_openai else "max_tokens": max_output_tokens,
        "reasoning_effort": "none" if profile.thinking == "off" else profile.thinking,
    }


def opening(system: str) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def tool(name: str, description: str, schema: Json) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def reply(message: AssistantMessage, model: str) -> list[Json]:
    item: Json = {"role": "assistant", "content": message.text}
    for part in message.parts:
        if isinstance(part, ToolCall):
            item.setdefault("tool_calls", []).append(_call(part, model))
        elif isinstance(part, Reasoning) and (opaque := own(part, "openai-chat", model)):
            if "details" in opaque:
                item["reasoning_details"] = opaque["details"]
            else:
                item[opaque["field"]] = part.text
    if "tool_calls" in item:
        return [item | {"content": item["content"] or None}]
    return [item] if item["content"] else []


def exchange(exchange: Exchange, latest: bool) -> list[Json]:
    items: list[Json] = [
        {"role": "tool", "tool_call_id": result.call, "content": result.text} for result in exchange.results
    ]
    # A tool message can only hold text here.
    if media := [picture for result in exchange.results for picture in result.media]:
        items.append(_user(["These came with the tool results above.", *media]))
    return items + [_user(contents) for contents in exchange.messages]


def _call(call: ToolCall, model: str) -> Json:
    item: Json = {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": sendable(call)},
    }
    if call.opaque and call.opaque.get("model") == model:
        item["extra_content"] = call.opaque.get("extra_content")
    return item


def _user(contents: Sequence[Content]) -> Json:
    texts = [content for content in contents if isinstance(content, str)]
    plain = len(texts) == len(contents)
    return {"role": "user", "content": "\n\n".join(texts) if plain else list(map(_part, contents))}


def _part(content: Content) -> Json:
    if isinstance(content, str):
        return {"type": "text", "text": content}
    if content.media_type == PDF:
        return {"type": "file", "file": {"filename": content.name, "file_data": content.url}}
    return {"type": "image_url", "image_url": {"url": content.url}}
