"""Each vendor's way of counting tokens, restated so that every token is in exactly one category."""

from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from typing import Any

from cortexfs.record.attempts import Tokens

RawUsage = dict[str, Any]

_STANDARD = (None, "", "auto", "default", "standard", "on_demand")


@dataclass(frozen=True, slots=True)
class Usage:
    raw: RawUsage
    tokens: Tokens | None
    """None when the provider's object holds no counts."""
    reported: Decimal | None = None
    """The charge in USD, if the provider states one."""
    searches: int = 0
    doubt: str | None = None
    """Why list prices cannot be applied to these counts."""
    partial: bool = False
    """The response ended before its output was counted."""


def _count(raw: object, *names: str) -> int:
    """The first of these fields that holds a count."""
    if raw and isinstance(raw, dict):
        for name in names:
            if name in raw and (value := raw[name]) and type(value) is int and value > 0:
                return value
    return 0


def _reported(raw: RawUsage) -> Decimal | None:
    cost = raw.get("cost")
    # With the user's own upstream key, a router's `cost` is only its fee.
    if isinstance(cost, int | float) and isfinite(cost) and cost >= 0 and not raw.get("is_byok"):
        return Decimal(str(cost))
    return None


def _tier_doubt(*tiers: object) -> str | None:
    return next((f"the {tier} tier has prices of its own" for tier in tiers if tier not in _STANDARD), None)


def openai_usage(
    raw: RawUsage, tier: str | None = None, *, searches: int = 0, generates: bool = True
) -> Usage:
    """The prompt count includes cached and audio tokens. The output count usually includes reasoning."""
    prompt, total = _count(raw, "prompt_tokens", "input_tokens"), _count(raw, "total_tokens")
    output = _count(raw, "completion_tokens", "output_tokens")
    if not generates:
        prompt = prompt or total - output
    if prompt <= 0 or (generates and raw.get("completion_tokens", raw.get("output_tokens")) is None):
        return Usage(raw, None, _reported(raw))
    inputs = raw.get("prompt_tokens_details") or raw.get("input_tokens_details")
    inputs = inputs or raw.get("input_token_details")
    outputs = raw.get("completion_tokens_details") or raw.get("output_tokens_details")
    read = _count(inputs, "cached_tokens") or _count(
        raw, "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"
    )
    written = _count(inputs, "cache_write_tokens") or _count(raw, "cache_creation_input_tokens")
    heard, spoken = _count(inputs, "audio_tokens"), _count(outputs, "audio_tokens")
    reasoning = _count(outputs, "reasoning_tokens") or _count(raw, "reasoning_tokens")
    # Some vendors leave reasoning out of the output count. Their total gives that away.
    apart = total - prompt - output if total else reasoning * (reasoning > output)
    if apart > 0 and reasoning in (0, apart):
        output, reasoning, apart = output + apart, apart, 0
    fresh = prompt - read - written - heard
    doubt = _tier_doubt(tier)
    if heard and (read or written):
        doubt = "cached and audio tokens overlap by an unknown amount"
    elif fresh < 0 or apart > 0 or reasoning + spoken > output:
        doubt = "the provider's token counts do not add up"
    tokens = Tokens(max(fresh, 0), read, written, 0, max(output - spoken, 0), reasoning, heard, spoken)
    return Usage(raw, tokens, _reported(raw), searches, doubt)


def anthropic_usage(raw: RawUsage) -> Usage:
    """The input count leaves out cached tokens. Cache writes are split by how long they are kept."""
    written = _count(raw, "cache_creation_input_tokens")
    hour = _count(raw.get("cache_creation"), "ephemeral_1h_input_tokens")
    tokens = Tokens(
        input=_count(raw, "input_tokens"),
        cache_read=_count(raw, "cache_read_input_tokens"),
        cache_write=max(written - hour, _count(raw.get("cache_creation"), "ephemeral_5m_input_tokens")),
        cache_write_1h=hour,
        output=_count(raw, "output_tokens"),
        reasoning=_count(raw.get("output_tokens_details"), "thinking_tokens"),
    )
    searches = _count(raw.get("server_tool_use"), "web_search_requests")
    doubt = _tier_doubt(raw.get("service_tier"), raw.get("speed"))
    return Usage(raw, tokens if prompt_size(tokens) else None, _reported(raw), searches, doubt)


def prompt_size(tokens: Tokens) -> int:
    return tokens.input + tokens.cache_read + tokens.cache_write + tokens.cache_write_1h + tokens.audio_input
