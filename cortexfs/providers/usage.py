"""Each vendor's way of counting tokens, restated so that every token is in exactly one category."""

from decimal import Decimal
from math import isfinite
from operator import add
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from cortexfs.record.attempts import Tokens

RawUsage = dict[str, Any]

_STANDARD = (None, "", "auto", "default", "standard", "on_demand")
_DISCOUNTED = ("flex", "batch")
_USUAL_PREMIUM = Decimal(2)
_US_ONLY_PREMIUM = Decimal("1.1")
_TICKS_PER_USD = 10**10


class Usage(msgspec.Struct, frozen=True):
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
    premium: Decimal | None = None
    """The multiple of list prices that the call is sold at, if it is more than one."""


def _count(raw: object, *names: str) -> int:
    """The first of these fields that holds a count."""
    if raw and isinstance(raw, dict):
        for name in names:
            if name in raw and (value := raw[name]) and type(value) is int and value > 0:
                return value
    return 0


def _field(raw: object, name: str) -> object:
    return raw.get(name) if isinstance(raw, dict) else None


def _amount(value: object) -> Decimal | None:
    valid = isinstance(value, int | float) and isfinite(value) and value >= 0
    return Decimal(str(value)) if valid else None


def _reported(raw: RawUsage) -> Decimal | None:
    if ticks := raw.get("cost_in_usd_ticks"):
        return (amount := _amount(ticks)) and amount / _TICKS_PER_USD
    cost = _amount(raw.get("cost"))
    if cost is None or not raw.get("is_byok"):
        return cost
    # With the user's own upstream key, a router's `cost` is only its fee.
    upstream = _amount(_field(raw.get("cost_details"), "upstream_inference_cost"))
    return cost + upstream if upstream else None


def tier_pricing(*tiers: object) -> tuple[str | None, Decimal | None]:
    """Why list prices do not hold on a service tier, and the premium to guess with."""
    for tier in tiers:
        if tier not in _STANDARD:
            return f"the {tier} tier has prices of its own", None if tier in _DISCOUNTED else _USUAL_PREMIUM
    return None, None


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
    doubt, premium = tier_pricing(tier)
    if inputs and _count(_field(inputs, "cache_write_tokens_details"), "ttl_12h_tokens"):
        doubt, premium = "the 12-hour cache has prices of its own", _USUAL_PREMIUM
    elif heard and (read or written):
        doubt = "cached and audio tokens overlap by an unknown amount"
    elif fresh < 0 or apart > 0 or reasoning + spoken > output:
        doubt = "the provider's token counts do not add up"
    tokens = Tokens(max(fresh, 0), read, written, 0, max(output - spoken, 0), reasoning, heard, spoken)
    return Usage(raw, tokens, _reported(raw), searches, doubt, premium=premium)


def anthropic_usage(raw: RawUsage) -> Usage:
    """The counts at the top leave out the work of a compaction on the server, and of other models."""
    tokens = _anthropic_tokens(raw)
    doubt, premium = tier_pricing(raw.get("service_tier"), raw.get("speed"))
    iterations = raw.get("iterations")
    for step in iterations if isinstance(iterations, list) else ():
        kind = _field(step, "type")
        if kind in ("compaction", "advisor_message"):
            tokens = Tokens(*map(add, astuple(tokens), astuple(_anthropic_tokens(step))))
        if kind in ("advisor_message", "fallback_message"):
            doubt = f"the provider had {step.get('model')} do some of the work"
    if raw.get("inference_geo") == "us":
        premium = (premium or 1) * _US_ONLY_PREMIUM
    searches = _count(raw.get("server_tool_use"), "web_search_requests")
    counted = tokens if prompt_size(tokens) else None
    return Usage(raw, counted, _reported(raw), searches, doubt, premium=premium)


def _anthropic_tokens(raw: RawUsage) -> Tokens:
    """The input count leaves out cached tokens. Cache writes are split by how long they are kept."""
    written = _count(raw, "cache_creation_input_tokens")
    hour = _count(raw.get("cache_creation"), "ephemeral_1h_input_tokens")
    return Tokens(
        input=_count(raw, "input_tokens"),
        cache_read=_count(raw, "cache_read_input_tokens"),
        cache_write=max(written - hour, _count(raw.get("cache_creation"), "ephemeral_5m_input_tokens")),
        cache_write_1h=hour,
        output=_count(raw, "output_tokens"),
        reasoning=_count(raw.get("output_tokens_details"), "thinking_tokens"),
    )


def without_output(usage: Usage) -> Usage:
    return replace(usage, doubt="the output tokens were never reported", partial=True)


def prompt_size(tokens: Tokens) -> int:
    return tokens.input + tokens.cache_read + tokens.cache_write + tokens.cache_write_1h + tokens.audio_input
