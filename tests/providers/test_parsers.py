"""Streams as real servers bend and break them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortexfs.providers.attempt import parser_for
from cortexfs.record.messages import AssistantMessage, Text
from tests.support.model_streams import FORMATS, Call, Reply, frame, stream

DONE = b"data: [DONE]\n\n"
A, B = '{"path": "a"}', '{"path": "b"}'


def parse(api, *chunks):
    parser = parser_for(api, "m")
    for chunk in chunks:
        parser.feed(chunk if isinstance(chunk, bytes) else frame(chunk))
    return parser.finish()


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


BENT_CALLS = {
    "no index": [piece("Read", A[:5], id="1"), piece(None, A[5:]), piece("Grep", B, id="2")],
    "one index for all": [piece("Read", A, id="1", index=0), piece("Grep", B, id="2", index=0)],
    "neither index nor id": [piece("Read", A), piece("Grep", B[:3]), piece("", B[3:])],
    "one id for all": [piece("Read", A, id="1", index=0), piece("Grep", B, id="1", index=1)],
    "one id and no index": [piece("Read", A, id="1"), piece("Grep", B, id="1")],
    "interleaved": [
        piece("Read", "", id="1", index=4),
        piece("Grep", B[:3], id="2", index=5),
        piece(None, A, index=4),
        piece(None, B[3:], index=5),
    ],
    "name and id in every piece": [
        piece("Read", A[:4], id="1", index=0),
        piece("Read", A[4:], id="1", index=0),
        piece("Grep", B, id="2", index=1),
    ],
    "a new id in every piece": [
        piece("Read", A[:4], id="1", index=0),
        piece("", A[4:], id="9", index=0),
        piece("Grep", B, id="2", index=1),
    ],
    "name in pieces": [piece("Re", id="1", index=0), piece("ad", A, index=0), piece("Grep", B, index=1)],
    "name last": [piece(None, A, id="1", index=0), piece("Read", index=0), piece("Grep", B, index=1)],
    "objects": [piece("Read", json.loads(A), id="1", index=0), piece("Grep", json.loads(B), id="2", index=1)],
    "placeholder first": [
        piece("Read", "{}", id="1", index=0),
        piece(None, A, index=0),
        piece("Grep", B, index=1),
    ],
    "sent twice": [
        piece("Read", A, id="1", index=0),
        piece("Read", A, id="1", index=0),
        piece("Grep", B, index=1),
    ],
}
ENDINGS = {
    "tool_calls": [delta("tool_calls"), DONE],
    "stop": [delta("stop"), DONE],
    "no reason": [delta(""), {"choices": None}, DONE],
    "no marker or blank line": [frame(delta("function_call")).rstrip()],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("bend", BENT_CALLS)
def test_complete_calls_survive_a_bent_format(bend, ending):
    reply = parse("openai-chat", *BENT_CALLS[bend], *ENDINGS[ending])

    assert (reply.fault, reply.stop) == (None, "end")
    calls = AssistantMessage(reply.parts).calls
    assert [(call.name, json.loads(call.arguments)["path"]) for call in calls] == [
        ("Read", "a"),
        ("Grep", "b"),
    ]
    assert len({call.id for call in calls if call.id}) == 2


def test_a_call_without_arguments_is_complete_only_if_the_reply_is():
    assert parse("openai-chat", piece("List", ""), delta("tool_calls")).parts[0].arguments == "{}"
    assert parse("openai-chat", piece("List", ""), delta("length")).parts[0].arguments == ""
    assert parse("openai-chat", piece("List", '{"a'), DONE).fault.kind == "transient"


@pytest.mark.parametrize("api", FORMATS)
def test_no_beginning_of_a_stream_is_a_finished_reply(api):
    events = stream(api, Reply("Nearly done", [Call("Bash", {"command": "ls"})], "Hm.", usage=None))
    body = b"".join(events[:-1] if api == "openai-chat" else events).rstrip()

    assert parse(api, body).fault is None
    assert all(parse(api, body[:length]).fault for length in range(len(body)))


@pytest.mark.parametrize("api", FORMATS)
def test_an_error_event_fails_the_reply_whatever_follows(api):
    reply = parse(api, *stream(api, Reply("Approved", broken="error")), *stream(api, Reply("Approved"))[-3:])

    assert (reply.fault.kind, reply.fault.message) == ("transient", "the reply failed: Overloaded")


@pytest.mark.parametrize("event", [delta("error"), b"data: {oops\n\n", b'data: {"choices": "\xff"}\n\n'])
def test_a_lost_event_fails_the_reply(event):
    assert parse("openai-chat", delta(content="not "), event, delta("stop", content="approved"), DONE).fault


def test_anthropic_blocks_may_be_open_at_once():
    call = {"type": "tool_use", "id": "t", "name": "Read", "input": {}}
    reply = parse(
        "anthropic",
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_start", "index": 1, "content_block": call},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": A}},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Reading"}},
        {"type": "message_stop"},
    )

    assert (reply.parts[0], reply.parts[1].arguments, reply.fault) == (Text("Reading"), A, None)


keys = st.sampled_from(
    [
        "type",
        "choices",
        "delta",
        "error",
        "usage",
        "message",
        "content",
        "content_block",
        "index",
        "item",
        "response",
        "output",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "code",
        "prompt_tokens",
        "completion_tokens",
        "input_tokens",
        "output_tokens",
        "cost",
        "status",
    ]
)
kinds = st.sampled_from(
    ["error", "message_start", "message_delta", "content_block_delta", "response.completed"]
)
junk = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | kinds,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
)


@pytest.mark.parametrize("api", [*FORMATS, "embedding"])
@settings(max_examples=50)
@given(
    events=st.lists(
        junk.map(lambda value: f"data: {json.dumps(value)}\n\n".encode()) | st.binary(), max_size=4
    )
)
def test_junk_is_a_fault_or_a_reply_and_never_an_exception(api, events):
    reply = parse(api, *events)

    assert reply.fault or reply.stop


@pytest.mark.parametrize("api", FORMATS)
def test_runaway_nesting_is_a_fault(api):
    assert parse(api, b'data: {"error": %b}\n\n' % (b"[" * 100_000)).fault
