"""Writes Chat Completions requests, in the plainest form that compatible servers accept."""

from collections.abc import Sequence

from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import PDF, Content
from cortexfs.providers.dialect import Exchange, Json, effort, own, router_caching, sendable
from cortexfs.record.messages import AssistantMessage, Reasoning, ToolCall

CONVERSATION = "messages"

_OPENAI_MODELS = ("gpt-5", "gpt-6", "o1", "o3", "o4")
"""These refuse `max_tokens`, also behind a gateway. Most other servers know only that name."""
_DEEPSEEK_MODELS = ("deepseek-v", "deepseek-flash", "deepseek-reasoner")
_UNSIGNED: Json = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes in place of its signature, on a call that another model made."""


def fields(profile: Profile, system: str, max_output_tokens: int | None) -> Json:
    body: Json = {
        "model": profile.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        output_limit_field(profile): max_output_tokens,
        "reasoning_effort": effort(profile),
    }
    if profile.thinking == "off" and "api.deepseek.com" in (profile.base_url or ""):
        body |= {"reasoning_effort": None, "thinking": {"type": "disabled"}}
    return body | router_caching(profile)


def output_limit_field(profile: Profile) -> str:
    at_openai = profile.base_url is None or "openai." in profile.base_url
    is_openais = at_openai or (profile.model or "").startswith(_OPENAI_MODELS)
    return "max_completion_tokens" if is_openais else "max_tokens"


def opening(system: str) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def tool(name: str, description: str, schema: Json) -> Json:
    if schema.get("required") == []:  # Groq refuses that on a tool without arguments.
        schema = {key: value for key, value in schema.items() if key != "required"}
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
    if model.startswith(_DEEPSEEK_MODELS) and "reasoning" not in item:
        item.setdefault("reasoning_content", "")  # DeepSeek refuses a reply without the field.
    if "tool_calls" in item:
        if "gemini" in model and "reasoning_details" not in item:
            item["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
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
