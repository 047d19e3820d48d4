"""What the loop sends, runs and records when all goes well."""

import asyncio
import base64
import json
import threading
from decimal import Decimal
from itertools import pairwise

import pytest

from cortexfs.errors import CortexError
from tests.support.model_server import Call, Reply
from tests.support.model_streams import frame

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def read(name):
    return Call("Read", {"file_path": name})


def test_a_turn_with_parallel_calls_is_recorded_byte_for_byte(chat, api, model_server, workspace):
    for name in "abc":
        (workspace / name).write_text(f"text of {name} é")
    model_server.script([read("c"), read("missing"), read("a")], "All read.")

    outcome = chat.send("Read them.")

    assert (outcome.status, outcome.text) == ("completed", "All read.")
    first, missing, last = model_server.requests[1].tool_results
    assert ("text of c é" in first, "missing" in missing, "text of a é" in last) == (True, True, True)
    assert chat.recorded_requests() == [request.raw for request in model_server.requests]
    assert b"All" in chat.tree.body(chat.attempts[1].response)
    assert (chat.accounting.calls, chat.accounting.usd.total) == (2, Decimal("0.0009"))


def test_results_keep_the_order_of_their_calls_though_they_finish_in_another(chat, model_server):
    second_is_done = threading.Event()

    @model_server.respond
    def child(request):
        if request.after_tool:
            return "Both are back."
        if "slow" in request.prompt:
            second_is_done.wait(30)
            return Reply("slow answer", delay=0.2)
        second_is_done.set()
        return "quick answer"

    task = {"description": "d", "subagent_type": "explorer"}
    model_server.script([Call("task", {**task, "prompt": prompt}) for prompt in ("slow", "quick")])

    assert chat.send().text == "Both are back."
    slow, quick = model_server.requests[-1].tool_results
    assert ("slow answer" in slow, "quick answer" in quick) == (True, True)


def test_each_request_extends_the_last_so_that_providers_can_cache_it(chat, api, model_server):
    model_server.script(read("a"), read("b"), "Done.", "Again.")
    chat.send()
    chat.send()

    mark = b',"cache_control":{"type":"ephemeral"}'
    bodies = [request.raw.replace(mark, b"") for request in model_server.requests]
    assert all(later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies))
    if api == "anthropic":
        last = model_server.requests[-1]
        assert last.raw.count(mark) == 2
        assert "cache_control" in last.json["messages"][-1]["content"][-1]


def test_reasoning_goes_back_also_after_a_restart_but_not_to_another_model(chat, api, model_server):
    model_server.script(Reply(reasoning="Let me look.", calls=[read("a")]), "Done.", "Again.", "Other.")
    proof = {
        "openai-chat": b'"reasoning_content":"Let me look."',
        "anthropic": b'{"type":"thinking","thinking":"Let me look.","signature":"signature-1"}',
        "openai-responses": b'"encrypted_content":"encrypted-1"',
    }[api]

    chat.send()
    chat.send()
    chat.use(api, model="another")
    chat.send()

    assert [proof in request.raw for request in model_server.requests] == [False, True, True, False]


def test_a_routers_reasoning_details_and_call_signatures_go_back(chat, model_server):
    call = {"id": "1", "function": {"name": "Glob", "arguments": "{}"}, "extra_content": {"signature": "s"}}
    deltas = [
        {"reasoning": "a", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "a"}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "b", "signature": "sig"}]},
        {"tool_calls": [call]},
    ]
    stream = [frame({"choices": [{"delta": delta}]}) for delta in deltas]
    model_server.script(Reply(raw=[*stream, b"data: [DONE]\n\n"]), "Done.")

    chat.send()

    sent = model_server.requests[1].json["messages"][2]
    assert sent["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"}
    ]
    assert sent["tool_calls"][0]["extra_content"] == {"signature": "s"}


def test_a_session_can_change_its_format_midway(chat, model_server):
    model_server.script(
        Reply(reasoning="Hm.", calls=[Call("Read", '{"broken', id="functions.Read:0")]), "One.", "Two."
    )
    chat.send()
    chat.use("anthropic")

    assert chat.send().text == "Two."
    _, asked, answered, *_ = model_server.requests[2].json["messages"]
    assert asked["content"] == [{"type": "tool_use", "id": "functions_Read_0", "name": "Read", "input": {}}]
    assert (answered["content"][0]["tool_use_id"], answered["content"][0]["is_error"]) == (
        "functions_Read_0",
        True,
    )


def test_attachments_reach_the_model_and_their_originals_are_kept(chat, api, model_server, workspace):
    files = {
        "shot.png": PNG,
        "notes.txt": "\ufeffone\r\ntwo".encode(),
        "data.bin": b"\0\1",
        "huge.png": PNG * 20_000,
    }
    for name, data in files.items():
        (workspace / name).write_bytes(data)
    model_server.script(read("shot.png"), "Seen.")

    assert chat.send("Look.", files=[workspace / name for name in files]).text == "Seen."

    first, second = model_server.requests
    assert [request.raw.count(base64.b64encode(PNG)) for request in (first, second)] == [1, 2]
    assert "\none\ntwo\n" in first.prompt
    assert "'data.bin' is not shown: it is binary" in first.prompt
    assert "'huge.png' is not shown" in first.prompt
    kept = {each.name: b"".join(map(chat.tree.body, each.chunks)) for each in chat.history[0].attachments}
    assert kept == files


def test_a_large_prompt_arrives_whole(chat, model_server):
    model_server.script("Got it.")

    assert chat.send("x" * 2_000_000).text == "Got it."
    assert "x" * 2_000_000 in model_server.requests[0].prompt


def test_instructions_are_read_from_the_repository_root_down(chat, model_server, workspace, tmp_path):
    for folder in (".git", "app/deep", "other"):
        (workspace / folder).mkdir(parents=True)
    (tmp_path / "AGENTS.md").write_text("Above the repository.")
    (workspace / "AGENTS.md").write_bytes("\ufeffRoot rule.\r\nSecond line.\r\n".encode())
    (workspace / "app" / "AGENTS.md").symlink_to(tmp_path / "AGENTS.md")
    (workspace / "app" / "deep" / "AGENTS.md").write_text("Deep rule.")
    (workspace / "other" / "AGENTS.md").write_text("Unrelated.")
    chat.workspace = workspace / "app" / "deep"
    model_server.respond("Done.")

    chat.send()
    chat.settings(prompt={"instructions": False, "append": "Be brief."})
    chat.send()

    read_them, without = (request.system for request in model_server.requests)
    assert read_them.index("\n\nRoot rule.\nSecond line.\n") < read_them.index("Deep rule.")
    assert ("Above the" in read_them, "Unrelated" in read_them, "rule." in without) == (False, False, False)
    assert without.endswith("Be brief.")


def test_steering_joins_the_next_call(chat, model_server):
    steered = threading.Event()
    model_server.script(lambda _: steered.wait(30) and read("a"), "Changed course.")

    async def steer(runtime, handle):
        await asyncio.to_thread(model_server.wait_for, 1)
        await runtime.steer(chat.session, "Use tabs.")
        steered.set()

    assert chat.send(meanwhile=steer).text == "Changed course."
    assert [role for role, _ in model_server.requests[1].turns[-2:]] == ["tool", "user"]
    assert "Use tabs." in model_server.requests[1].prompt


def test_the_profile_shapes_the_request(chat, model_server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "my-key-0123456789\n")
    monkeypatch.setenv("OPENAI_API_KEY", "ambient-0123456789")
    model_server.respond("Done.")
    chat.use("anthropic", apiKeyEnv="MY_KEY", thinking="2048", maxOutputTokens=4096)
    chat.send()
    chat.use(thinking="low", extraOption={"temperature": 0, "stream_options": None, "stream": False})

    assert chat.send().text == "Done."
    keyed, plain = model_server.requests
    assert keyed.headers["x-api-key"] == "my-key-0123456789"
    assert (keyed.json["thinking"]["budget_tokens"], keyed.json["max_tokens"]) == (2048, 4096)
    assert (plain.json["reasoning_effort"], plain.json["temperature"]) == ("low", 0)
    assert ("stream_options" in plain.json, "authorization" in plain.headers) == (False, False)


def test_a_missing_key_is_named_before_anything_is_sent(chat, model_server):
    chat.use(apiKeyEnv="ABSENT_KEY")

    with pytest.raises(CortexError, match="ABSENT_KEY, which is not set"):
        chat.send()
    assert not model_server.requests


def test_a_script_plays_through_real_tools_and_keeps_its_place(chat, home, workspace):
    write = {"name": "Write", "arguments": {"file_path": "{{workspace}}/made.txt", "content": "{{other}}"}}
    (home.root / "script.json").write_text(
        "\ufeff" + json.dumps({"main": [{"calls": [write]}, "One.", "Two."]})
    )
    chat.use_profiles(test={"backend": "api", "api": "scripted", "script": "script.json"})

    assert [chat.send().text, chat.send().text] == ["One.", "Two."]
    assert (workspace / "made.txt").read_text() == "{{other}}"
    assert "has no reply number 4 for the agent main" in chat.send().error
    assert chat.accounting.usd.total == 0
