"""What each wire format must be able to write. A request is a head, then the conversation, then `]}`."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import Content, Media
from cortexfs.providers.parser import is_object
from cortexfs.record.messages import AssistantMessage, Reasoning, ToolCall

Json = dict[str, Any]


class Result(msgspec.Struct, frozen=True):
    call: str
    text: str
    is_error: bool
    media: tuple[Media, ...] = ()


class Exchange(msgspec.Struct, frozen=True):
    """All that the model is told between two of its replies."""

    results: Sequence[Result]
    """One for each call of the reply before, in the order of those calls."""
    messages: Sequence[Sequence[Content]]


class Dialect(Protocol):
    """The modules `chat.request`, `anthropic.request` and `responses.request`."""

    CONVERSATION: str
    """The body's last field."""

    def fields(self, profile: Profile, system: str, max_output_tokens: int | None) -> Json:
        """The body without its tools and its conversation."""

    def opening(self, system: str) -> list[Json]:
        """What the conversation starts with."""

    def tool(self, name: str, description: str, schema: Json) -> Json: ...

    def reply(self, message: AssistantMessage, model: str) -> list[Json]: ...

    def exchange(self, exchange: Exchange, latest: bool) -> list[Json]: ...


def sendable(call: ToolCall) -> str:
    """Providers refuse a history that holds broken arguments. The call's result says what was wrong."""
    return call.arguments if is_object(call.arguments) else "{}"


def own(part: Reasoning, api: str, model: str) -> Json:
    """The vendor's data behind some reasoning, or nothing if another model wrote it."""
    return part.opaque if part.api == api and part.opaque and part.opaque.get("model") == model else {}


def effort(profile: Profile) -> str | None:
    """The profile's `thinking`, in OpenAI's words."""
    return "none" if profile.thinking == "off" else profile.thinking


def router_caching(profile: Profile) -> Json:
    """Unless it is asked to cache, OpenRouter charges for a Claude conversation in full at each call."""
    wanted = "openrouter.ai" in (profile.base_url or "") and "anthropic/" in (profile.model or "")
    return {"cache_control": {"type": "ephemeral"}} if wanted else {}


def joined(items: list[Json]) -> bytes:
    return msgspec.json.encode(items)[1:-1]
