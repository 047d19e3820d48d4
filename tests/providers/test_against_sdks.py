"""Our parsers and the vendors' SDKs must make the same of the same stream, however its bytes are split."""

import json

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortexfs.providers.attempt import parser_for
from cortexfs.providers.usage import prompt_size
from cortexfs.record.messages import AssistantMessage, Reasoning
from tests.support.model_streams import FORMATS, Call, Reply, Usage, stream

texts = st.text(st.characters(codec="utf-8") | st.sampled_from('\n\r\u2028"\\{}:é🙂'), max_size=30)
arguments = st.dictionaries(
    texts, texts | st.integers(-9, 9) | st.dictionaries(texts, texts, max_size=2), max_size=3
)
counts = st.integers(0, 10_000)
replies = st.builds(
    Reply,
    text=texts,
    calls=st.lists(st.builds(Call, st.sampled_from(["Read", "Bash"]), arguments), max_size=3),
    reasoning=texts,
    usage=st.builds(Usage, st.integers(1, 10_000), counts, counts, counts),
)
MESSAGES = [{"role": "user", "content": "hi"}]


def by_chat_sdk(http):
    client = openai.OpenAI(api_key="unused", http_client=http)
    with client.chat.completions.stream(model="m", messages=MESSAGES) as events:
        done = events.get_final_completion()
    message = done.choices[0].message
    calls = [
        (call.id, call.function.name, json.loads(call.function.arguments))
        for call in message.tool_calls or ()
    ]
    counted = (
        done.usage.prompt_tokens,
        done.usage.prompt_tokens_details.cached_tokens,
        done.usage.completion_tokens,
    )
    return message.content or "", getattr(message, "reasoning_content", ""), calls, counted


def by_responses_sdk(http):
    with openai.OpenAI(api_key="unused", http_client=http).responses.stream(model="m", input="hi") as events:
        done = events.get_final_response()
    thoughts = [part.text for item in done.output if item.type == "reasoning" for part in item.summary]
    calls = [
        (item.call_id, item.name, json.loads(item.arguments))
        for item in done.output
        if item.type == "function_call"
    ]
    counted = (
        done.usage.input_tokens,
        done.usage.input_tokens_details.cached_tokens,
        done.usage.output_tokens,
    )
    return done.output_text, "".join(thoughts), calls, counted


def by_anthropic_sdk(http):
    client = anthropic.Anthropic(api_key="unused", http_client=http)
    with client.messages.stream(model="m", max_tokens=10, messages=MESSAGES) as events:
        done = events.get_final_message()
    usage = done.usage
    prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return (
        "".join(block.text for block in done.content if block.type == "text"),
        "".join(block.thinking for block in done.content if block.type == "thinking"),
        [(block.id, block.name, block.input) for block in done.content if block.type == "tool_use"],
        (prompt, usage.cache_read_input_tokens, usage.output_tokens),
    )


SDKS = {"openai-chat": by_chat_sdk, "openai-responses": by_responses_sdk, "anthropic": by_anthropic_sdk}


def by_us(api, chunks):
    parser = parser_for(api)
    heard = "".join(map(parser.feed, chunks))
    reply = parser.finish()
    assert (reply.fault, reply.stop) == (None, "end")
    message, tokens = AssistantMessage(reply.parts), reply.usage.tokens
    reasoning = "".join(part.text for part in reply.parts if isinstance(part, Reasoning))
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in message.calls]
    return heard, (message.text, reasoning, calls, (prompt_size(tokens), tokens.cache_read, tokens.output))


def split(body, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)), max_size=40)))
    return [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]


@pytest.mark.parametrize("api", FORMATS)
@settings(max_examples=30)
@given(reply=replies, newline=st.sampled_from([b"\n", b"\r\n", b"\r"]), data=st.data())
def test_a_stream_reads_as_the_vendors_sdk_reads_it(api, reply, newline, data):
    body = b": a comment\n\n".join(stream(api, reply)).replace(b"\n", newline)
    chunks = split(body, data)
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(chunks))
    with httpx2.Client(transport=httpx2.MockTransport(lambda request: response)) as http:
        expected = SDKS[api](http)

    assert by_us(api, chunks) == (reply.text, expected)
    assert by_us(api, [bytes([byte]) for byte in body]) == (reply.text, expected)
    whole = json.dumps(FORMATS[api](reply, "test-model", 0)[1], indent=1).encode()
    assert by_us(api, split(whole, data))[1] == expected
