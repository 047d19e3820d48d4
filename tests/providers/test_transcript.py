import json

from hypothesis import given
from hypothesis import strategies as st

from cortexfs.providers.transcript import DIALECTS, Transcript
from cortexfs.record.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage


def asks(*ids):
    return AssistantMessage(tuple(ToolCall(id, "Read", "{}") for id in ids))


def on_the_wire(*batches):
    transcript = Transcript(DIALECTS["openai-chat"], "m")
    for batch in batches:
        transcript.extend(batch, str)
        body = transcript.body(b'{"messages":[')
    return json.loads(body)["messages"]


def test_calls_recorded_one_by_one_keep_their_results():
    history = [
        asks("1"),
        asks("2"),
        ToolMessage("1", "one"),
        asks("3"),
        ToolMessage("3", "three"),
        ToolMessage("2", "two"),
    ]

    asked, *results = on_the_wire(history)

    assert [call["id"] for call in asked["tool_calls"]] == ["1", "2", "3"]
    assert [result["content"] for result in results] == ["one", "two", "three"]


ids = st.sampled_from("abcd")
messages = st.builds(UserMessage, st.just("hi")) | st.builds(ToolMessage, ids, st.just("ok")) | st.none()


@given(st.lists(messages, max_size=10))
def test_calls_and_results_pair_up_in_any_history_however_it_is_fed(drawn):
    fresh = iter("abcdefghij")
    history = [message or asks(next(fresh)) for message in [*drawn, UserMessage("last")]]

    items = on_the_wire(history)

    assert items == on_the_wire(*([message] for message in history))
    owed = []
    for item in items:
        if item["role"] == "tool":
            assert item["tool_call_id"] == owed.pop(0)
        else:
            assert not owed
            owed = [call["id"] for call in item.get("tool_calls", ())]
