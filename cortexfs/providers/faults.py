"""Why an attempt failed, and so what to do next: retry, wait, shorten the conversation or give up."""

import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

Kind = Literal["transient", "limit", "overflow", "stale", "media", "unavailable", "rejected"]

_LONGEST_MESSAGE = 1000
_LONGEST_WAIT = 32 * 86400
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|s|m|h)"
_OVERFLOW = (
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input) (?:is )?too long|request_too_large"
    r"|maximum (?:prompt length|number of tokens|allowed input length)|reduce the length"
    r"|model token limit|prompt token count|range of input length|prompt exceeds max"
)
_LIMIT = r"rate[_ ]limit|usage[_ ]limit|quota|resource_exhausted"
_NO_CREDIT = (
    r"insufficient[_ ](?:quota|balance|credits)|credit[_ ]balance|billing_(?:error|hard_limit|not_active)"
    r"|spend(?:ing)?[_ ]limit|organization_usage_limit|specified (?:\w+ )?api usage limits"
)
_NO_ALLOWANCE = r"quota exceeded for .*limit: 0\b"
_BAD_KEY = (
    r"authentication_error|permission_error|(?:valid|incorrect)[_ ]api[_ ]key|api key (?:not valid|expired)"
)
_STALE = (
    r"invalid `?signature`? in `?thinking|invalid_encrypted_content|(?:corrupted|invalid) thought signature"
)
_MEDIA = (
    r"(?:invalid|unsupported)[_ ](?:base64[_ ])?image|image_(?:too|parse|file)"
    r"|could not process (?:image|pdf)|\.source\.base64|variant `(?:image_url|file)`"
    r"|image_url is only supported|not a multimodal model"
    r"|support (?:image|multimodal)|image inputs? (?:is|are) not supported"
)
_BAD_REQUEST = r"invalid_(?:request|prompt)|_policy"


class Fault(msgspec.Struct, frozen=True):
    kind: Kind
    """`unavailable` is the profile's fault, so another may serve; `rejected` is the request's. `stale` is a
    request that would pass without the earlier reasoning in it, and `media` one without its images."""
    message: str
    retry_after: float | None = None


def http_fault(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """Read an error response. Header names are in lower case."""
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        error = body.decode(errors="replace")
    return _classify(status, headers, error, f"HTTP {status}")


def stream_fault(error: object) -> Fault:
    """Read an error that arrived after a successful status line."""
    code = _details(error).get("code")
    return _classify(code if isinstance(code, int) and code >= 400 else None, {}, error, "the reply failed")


def _details(error: object) -> dict[str, Any]:
    while True:
        if isinstance(error, list) and error:
            error = error[0]
        elif not isinstance(error, dict):
            return {"message": error}
        elif isinstance(error.get("error"), dict):
            error = error["error"]
        else:
            return error


def _classify(status: int | None, headers: Mapping[str, str], error: object, prefix: str) -> Fault:
    details = _details(error)
    said = str(details.get("message") or details.get("error") or details.get("detail") or "")
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        said += f": {metadata['raw']}"  # OpenRouter's own message says only that its provider failed.
    said = " ".join(said[:_LONGEST_MESSAGE].split())
    words = f"{details.get('type')} {details.get('code')} {said}".lower()
    wait = next(_waits(headers, details, words, limited=status == 429), None)
    wait = None if wait is None else min(max(wait, 0), _LONGEST_WAIT)
    return Fault(_kind(status, words, wait), f"{prefix}: {said}" if said else prefix, wait)


def _kind(status: int | None, words: str, wait: float | None) -> Kind:
    if (wait is None and re.search(_NO_CREDIT, words)) or re.search(_NO_ALLOWANCE, words):
        return "unavailable"  # No wait brings credit back.
    if "request too large" in words:
        return "overflow"  # It is over the per-minute limit by itself, so it would wait for ever.
    if status == 429 or (re.search(_LIMIT, words) and (wait is not None or status is None)):
        return "limit"
    if status == 413 or re.search(_OVERFLOW, words):
        return "overflow"
    if re.search(_STALE, words):
        return "stale"
    if re.search(_MEDIA, words):
        return "media"
    if status in (None, 400) and re.search(_BAD_KEY, words):
        return "unavailable"
    if status is None:
        return "rejected" if re.search(_BAD_REQUEST, words) else "transient"
    if status in (408, 409) or status >= 500:
        return "transient"
    return "unavailable" if status in (401, 402, 403, 404, 405) or status < 400 else "rejected"


def _waits(headers: Mapping[str, str], details: dict[str, Any], words: str, limited: bool) -> Iterator[float]:
    """Seconds until the limit resets, in each way that the provider says it, the most exact first."""
    yield from (number / 1000 for number in _number(headers.get("retry-after-ms")))
    yield from _number(headers.get("retry-after"))
    yield from _until(headers.get("retry-after"))
    yield from _number(details.get("resets_in_seconds"))
    for reset in (details.get("resets_at"), limited and headers.get("anthropic-ratelimit-unified-reset")):
        yield from (moment - time.time() for moment in _number(reset))
        yield from _until(reset)
    if match := re.search(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)", words):
        yield sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION, match[1]))
    if match := re.search(r"(\d{4}-\d\d-\d\d) at (\d\d:\d\d) utc", words):
        yield from _until(f"{match[1]}T{match[2]}")


def _number(value: object) -> list[float]:
    return [float(str(value))] if re.fullmatch(r"\d{1,15}(?:\.\d+)?", str(value)) else []


def _until(value: object) -> list[float]:
    """Seconds until an HTTP date or an ISO time; nothing for any other value."""
    if not isinstance(value, str):
        return []
    from email.utils import parsedate_to_datetime

    try:
        moment = datetime.fromisoformat(value) if value[:4].isdigit() else parsedate_to_datetime(value)
    except ValueError:
        return []
    return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()]
