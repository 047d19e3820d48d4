"""Where a request goes, and what each vendor would refuse in it. Nothing is sent."""

import json

import pytest

from cortexfs.config.profiles import Profile
from cortexfs.errors import ModelUnavailableError
from cortexfs.providers.address import address_of
from cortexfs.providers.attempt import parser_for
from cortexfs.providers.transcript import DIALECTS
from cortexfs.record.messages import AssistantMessage, Reasoning, Text, ToolCall

CHAT, ANTHROPIC, RESPONSES = (DIALECTS[api] for api in ("openai-chat", "anthropic", "openai-responses"))


@pytest.mark.parametrize(
    ("api", "given", "path"),
    [
        ("anthropic", "/v1/", "/v1/messages"),
        ("anthropic", "/claude/v1/messages", "/claude/v1/messages"),
        ("openai-chat", "/v1/chat/completions", "/v1/chat/completions"),
    ],
)
def test_a_base_url_may_hold_more_of_the_path(api, given, path):
    assert (
        address_of(Profile("p", api=api, base_url=f"http://localhost{given}")).url
        == f"http://localhost{path}"
    )


@pytest.mark.parametrize("fields", [{"provider": "openrouter"}, {"api_key_env": "ANTHROPIC_API_KEY"}])
def test_one_sellers_key_never_goes_to_anothers_default_address(fields):
    with pytest.raises(ModelUnavailableError, match="has no baseUrl"):
        address_of(Profile("p", api="openai-chat", **fields))


@pytest.mark.parametrize(
    ("thinking", "limit", "sent"),
    [
        ("4096", None, (4096, 32_000)),
        ("32000", None, (32_000, 40_000)),
        ("500", None, (1024, 32_000)),
        ("8000", 4000, (2976, 4000)),
        ("8000", 1000, (None, 1000)),
        ("0", None, (None, 32_000)),
    ],
)
def test_a_thinking_budget_fits_the_output_limit(thinking, limit, sent):
    body = ANTHROPIC.fields(Profile("p", thinking=thinking), "", limit)

    assert (body["thinking"].get("budget_tokens"), body["max_tokens"]) == sent


def test_a_message_never_ends_in_thinking():
    thought = Reasoning("Hm", "anthropic", {"model": "m", "signature": ""})

    (message,) = ANTHROPIC.reply(AssistantMessage((Text("So"), thought)), "m")

    assert [block["type"] for block in message["content"]] == ["text"]


def test_anthropics_reasons_for_a_bad_ending_are_heard():
    def ending(**fields):
        parser = parser_for("anthropic")
        parser.feed(json.dumps({"content": [], **fields}).encode())
        return parser.finish()

    assert ending(stop_reason="schema_enforcement_failed").fault.kind == "transient"
    assert ending(stop_reason="refusal", stop_details={"explanation": "Why."}).parts == (Text("Why."),)


def test_each_chat_server_gets_the_fields_that_it_knows():
    def fields(model, url, thinking=None):
        body = CHAT.fields(Profile("p", model=model, base_url=url, thinking=thinking), "", 100)
        return {name for name, value in body.items() if value} - {"model", "stream", "stream_options"}

    assert fields("qwen3", "http://localhost/v1", "off") == {"max_tokens", "reasoning_effort"}
    assert fields("gpt-5.5", "http://localhost/v1") == {"max_completion_tokens"}
    assert fields("deepseek-v4-pro", "https://api.deepseek.com", "off") == {"max_tokens", "thinking"}
    assert fields("anthropic/claude-opus-5", "https://openrouter.ai/api/v1") == {
        "max_tokens",
        "cache_control",
    }
    assert "required" not in CHAT.tool("t", "", {"properties": {}, "required": []})["function"]["parameters"]


def test_a_fallback_can_take_over_another_models_calls():
    def asked(dialect, model, id="1"):
        return dialect.reply(AssistantMessage((ToolCall(id, "Read", "{}"),)), model)[0]

    assert asked(CHAT, "deepseek-v4-pro")["reasoning_content"] == ""
    assert asked(CHAT, "gemini-3-pro")["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    assert set(asked(CHAT, "qwen3")) == {"role", "content", "tool_calls"}
    first, second = (asked(RESPONSES, "m", "x" * 99 + end)["call_id"] for end in "12")
    assert (len(first), first == second) == (64, False)


def test_encrypted_reasoning_goes_back_without_an_id():
    thought = Reasoning("", "openai-responses", {"model": "m", "id": "rs_1", "encrypted": "e"})

    item, _ = RESPONSES.reply(AssistantMessage((thought, Text("So"))), "m")

    assert item == {"type": "reasoning", "summary": [], "encrypted_content": "e"}
