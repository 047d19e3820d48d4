"""What a model needs back of its own replies, and what it refuses to take."""

import json

from tests.support.model_server import Call, Reply
from tests.support.model_streams import frame, responses

STALE = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. It is bound to a different conversation."
)


class Binder:
    """Like Anthropic, it takes a thinking block back only behind the prompt that led to it."""

    def __init__(self):
        self.prompts = {}

    def __call__(self, request):
        blocks = [block for message in request.json["messages"] for block in message["content"]]
        thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
        if any(self.prompts[thought] != request.system for thought in thoughts):
            return Reply(STALE, status=400, error_type="invalid_request_error")
        self.prompts[thought := f"Thought {len(self.prompts)}"] = request.system
        return Reply(f"With {thoughts}.", reasoning=thought)


def test_reasoning_that_is_no_longer_taken_is_left_out_from_then_on(chat, model_server, workspace):
    chat.use("anthropic")
    model_server.respond(Binder())
    chat.send()
    (workspace / "AGENTS.md").write_text("Be brief.")

    assert [chat.send().text, chat.send().text] == ["With [].", "With ['Thought 1']."]
    assert [request.reply.status for request in model_server.requests] == [200, 400, 200, 200]
    assert chat.accounting.unknown_calls == 0


def test_a_refusal_that_leaving_it_out_does_not_mend_is_an_error(chat, model_server):
    model_server.respond(Reply(STALE, status=400))

    assert "Invalid `signature`" in chat.send().error
    assert len(model_server.requests) == 2


def test_a_message_goes_back_with_its_phase(chat, model_server):
    _, whole = responses(Reply("Looking.", [Call("Glob", {"pattern": "*"})]), "test-model", 0)
    whole["output"][0]["phase"] = "commentary"
    chat.use("openai-responses")
    model_server.script(Reply(raw=json.dumps(whole).encode()), "Done.")
    chat.send()

    assert model_server.requests[1].json["input"][1]["phase"] == "commentary"


def test_a_call_that_gemini_could_not_form_is_tried_again(chat, model_server):
    choice = {"delta": {}, "finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}
    model_server.script(Reply(raw=[frame({"choices": [choice]})]), "Done.")

    assert chat.send().text == "Done."
