import json
import time
from email.utils import formatdate

import pytest

from cortexfs.providers.attempt import parser_for
from cortexfs.providers.faults import http_fault, stream_fault


def fault(status, headers=None, **error):
    return http_fault(status, headers or {}, json.dumps({"error": error}).encode())


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"message": "Slow down"}, "limit"),
        (429, {"code": "insufficient_quota"}, "unavailable"),
        (429, {"message": "Request too large for this model on tokens per min"}, "overflow"),
        (429, {"code": "insufficient_quota", "resets_in_seconds": 5}, "limit"),
        (400, {"message": "Your credit balance is too low"}, "unavailable"),
        (
            400,
            {"message": "You have reached your usage limits. Access returns on 2099-01-01 at 00:00 UTC."},
            "limit",
        ),
        (400, {"code": "context_length_exceeded"}, "overflow"),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, "overflow"),
        (400, {"type": "exceed_context_size_error"}, "overflow"),
        (400, {"message": "Unknown parameter"}, "rejected"),
        (400, {"message": "Invalid `signature` in `thinking` block"}, "stale"),
        (400, {"code": "invalid_encrypted_content"}, "stale"),
        (400, {"message": "Prompt too long"}, "overflow"),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}, "overflow"),
        (400, {"message": "Please pass a valid API key"}, "unavailable"),
        (400, {"message": "You have reached your specified API usage limits."}, "unavailable"),
        (429, {"code": "project_spend_limit_exceeded"}, "unavailable"),
        (429, {"code": "credit_balance_exhausted"}, "unavailable"),
        (
            429,
            {"message": "Quota exceeded for metric: requests, limit: 0. Please retry in 9s."},
            "unavailable",
        ),
        (429, {"message": "Quota exceeded for metric: requests, limit: 20. Please retry in 9s."}, "limit"),
        (400, {"message": "messages[3]: unknown variant `image_url`, expected `text`"}, "media"),
        (400, {"message": "messages.2.content.0.image.source.base64.data: dimensions exceed 8000"}, "media"),
        (404, {"message": "No endpoints found that support image input"}, "media"),
        (500, {"message": "image input is not supported - hint: provide the mmproj"}, "media"),
        (401, {}, "unavailable"),
        (307, {}, "unavailable"),
        (529, {"type": "overloaded_error"}, "transient"),
    ],
)
def test_each_error_leads_to_the_right_remedy(status, error, kind):
    assert fault(status, **error).kind == kind


def test_a_reset_time_is_read_in_each_way_that_providers_give_it():
    soon = time.time() + 3600
    assert fault(429, {"retry-after": "7"}).retry_after == 7
    assert fault(429, {"retry-after": "7", "retry-after-ms": "6500"}).retry_after == 6.5
    assert fault(429, message="Please try again in 6m1.5s.").retry_after == 361.5
    assert fault(429, message="Please try again in 20ms.").retry_after == 0.02
    for timed in (
        fault(429, {"retry-after": formatdate(soon, usegmt=True)}),
        fault(429, {"anthropic-ratelimit-unified-reset": str(int(soon))}),
        fault(429, type="usage_limit_reached", resets_at=soon),
    ):
        assert timed.retry_after == pytest.approx(3600, abs=300)
    assert fault(429, resets_at=1).retry_after == 0
    assert [fault(429, {"retry-after": bad}).retry_after for bad in ("nan", "-1", "soon", "")] == [None] * 4


def test_errors_in_other_shapes_keep_their_message():
    assert http_fault(502, {}, b"<h1>Bad\n gateway</h1>").message == "HTTP 502: <h1>Bad gateway</h1>"
    assert http_fault(404, {}, b'{"error": "no such model"}').message == "HTTP 404: no such model"
    assert http_fault(400, {}, b'[{"error": {"message": "bad"}}]').message == "HTTP 400: bad"
    assert stream_fault({"code": 429, "message": "busy"}).kind == "limit"
    assert stream_fault({"type": "rate_limit_error"}).kind == "limit"


@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation"])
def test_a_response_that_would_fail_again_is_not_paid_for_again(code):
    assert stream_fault({"code": code, "message": "No."}).kind == "rejected"


def test_a_malformed_reply_that_a_router_calls_finished_is_a_fault():
    parser = parser_for("openai-chat")
    choice = {"message": {}, "finish_reason": "stop", "native_finish_reason": "MALFORMED_RESPONSE"}
    parser.feed(json.dumps({"choices": [choice]}).encode())

    assert parser.finish().fault.kind == "transient"
