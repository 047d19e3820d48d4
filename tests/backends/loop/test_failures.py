"""Providers that fail, limit, cut off or leak, and owners that are killed."""

import asyncio
import errno
import json
import select
import socket
from decimal import Decimal

import pytest

from cortexfs.config.profiles import Profile
from cortexfs.errors import RecordingError
from cortexfs.providers.address import address_of
from cortexfs.providers.attempt import Attempt
from cortexfs.providers.attempt import Call as ModelCall
from cortexfs.providers.transport import Http
from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.conversation import TextStreamed
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.sessions.events import LimitWaitStarted
from tests.support.cli import json_lines, wait_until
from tests.support.environments import free_port
from tests.support.model_server import Call, Reply
from tests.support.model_streams import stream

KEY = "sk-test-0123456789abcdef"


def write(name):
    return Call("Write", {"file_path": name, "content": "x"})


@pytest.mark.parametrize("broken", ["error", "end", "drop"])
def test_a_broken_stream_is_a_failed_attempt_and_is_retried(chat, api, model_server, workspace, broken):
    model_server.script(
        Reply("Half a thought", [write("a"), write("b"), write("c")], broken=broken), "Whole."
    )

    assert chat.send().text == "Whole."
    assert [attempt.status for attempt in chat.attempts] == ["failed", "ok"]
    assert model_server.requests[0].raw == model_server.requests[1].raw
    assert not list(workspace.iterdir())
    accounting = chat.accounting
    assert (accounting.calls, accounting.attempts, accounting.unknown_calls) == (1, 2, 1)
    assert (accounting.usd.total, accounting.usd.estimated) == (None, Decimal("0.00045"))
    assert chat.attempts[0].cost.guess > 0


def test_an_empty_reply_to_a_prompt_is_paid_for_and_retried(chat, api, model_server):
    model_server.script("", "Here.")

    assert chat.send().text == "Here."
    assert model_server.requests[0].raw == model_server.requests[1].raw
    assert chat.accounting.usd.total == 2 * Decimal("0.00045")


def test_a_model_may_have_nothing_to_add_after_a_tool(chat, model_server):
    model_server.script(write("a"), "")

    assert (chat.send().status, len(model_server.requests)) == ("completed", 2)


def test_a_stream_that_stays_open_after_its_last_event_is_complete(chat, api, model_server):
    model_server.script(Reply(raw=stream(api, Reply("All there.")), broken="hang"))

    assert chat.send().text == "All there."
    assert chat.accounting.usd.total == Decimal("0.00045")


def test_a_refused_request_is_retried_and_costs_nothing(chat, model_server):
    model_server.script(Reply(status=503, headers={"Set-Cookie": "a=b", "X-Request-Id": "r1"}), "Served.")

    assert chat.send().text == "Served."
    assert (chat.accounting.attempts, chat.accounting.usd.total) == (2, Decimal("0.00045"))
    assert (chat.attempts[0].http_status, chat.attempts[0].headers) == (503, {"x-request-id": "r1"})


@pytest.mark.parametrize(
    ("reply", "attempts", "said"),
    [
        (Reply("Down", status=500), 2, "no reply in 2 attempt(s): HTTP 500: Down"),
        (Reply("Bad key", status=401), 1, "Bad key. Check its key"),
        (Reply("No such field", status=400), 1, "No such field"),
        (Reply("Too big", status=400, error_type="context_length_exceeded"), 1, "Shorten the message"),
        (Reply(status=307, headers={"Location": "/elsewhere"}), 1, "HTTP 307"),
        (Reply(raw=b"<html>Welcome</html>"), 2, "baseUrl may be wrong"),
        (Reply(raw=b'{"choices": [{"finish_reason": "content_filter"}]}'), 1, "the model refused"),
        (Reply(" \n"), 2, "no reply in 2 attempt(s): the reply was empty"),
    ],
)
def test_a_failure_ends_the_run_with_its_cause(chat, model_server, reply, attempts, said):
    chat.use(maxRetries=1)
    model_server.respond(reply)

    outcome = chat.send()

    assert (outcome.status, outcome.exit_code, len(model_server.requests)) == ("failed", 2, attempts)
    assert said in outcome.error


def test_a_server_that_is_not_running_gives_way_to_the_fallback(chat, model_server):
    dead = f"http://127.0.0.1:{free_port()}/v1"
    chat.use(
        baseUrl=dead, maxRetries=0, fallback=["spare"], others={"spare": model_server.profile("anthropic")}
    )
    model_server.script("From the spare.")

    assert chat.send().text == "From the spare."
    assert chat.accounting.usd.total == Decimal("0.00045")


@pytest.mark.parametrize(
    "limit",
    [
        Reply(status=429, headers={"Retry-After": "0.2"}),
        Reply(status=403, raw=b'{"error": {"type": "usage_limit_reached", "resets_in_seconds": 0.2}}'),
    ],
)
def test_a_limit_is_a_visible_wait_and_no_tool_runs_twice(chat, model_server, limit):
    model_server.script(write("a"), limit, "Went on.")

    assert chat.send().text == "Went on."
    assert len(chat.recorded(LimitWaitStarted)) == 1
    assert len(model_server.requests[2].tool_results) == 1


def test_a_cut_off_call_never_runs_while_the_complete_one_does(chat, api, model_server, workspace):
    cut = Call("Write", '{"file_path": "cut", "content": "half')
    model_server.script(Reply(calls=[write("whole"), cut], truncated=True), "Done.")

    assert chat.send().text == "Done."
    assert [path.name for path in workspace.iterdir()] == ["whole"]
    assert len(model_server.requests[1].tool_results) == 1
    assert "that call was not run" in model_server.requests[1].prompt


def test_cut_off_text_is_continued_but_not_for_ever(chat, model_server):
    model_server.script(Reply("One, ", truncated=True), Reply("two, ", truncated=True), "three.")
    model_server.respond(Reply("more", truncated=True))

    assert chat.send().text == "One, two, three."
    assert "Raise maxOutputTokens" in chat.send().error
    assert len(model_server.requests) == 6


@pytest.mark.parametrize(
    "reply", [Reply(calls=[write("a")]), Reply(calls=[write("a")], usage=None), Reply("ab", broken="end")]
)
def test_the_cost_cap_is_checked_before_each_attempt_and_counts_guesses(chat, model_server, reply):
    model_server.respond(reply)

    outcome = chat.send(max_cost=Decimal("0.0004"))

    assert (outcome.stop_reason, outcome.exit_code, len(model_server.requests)) == ("cost_limit", 1, 1)


def test_cancelling_keeps_the_part_of_the_stream_that_arrived(chat, model_server):
    model_server.script(Reply("Thinking aloud for a while", broken="hang"))

    async def cancel(runtime, handle):
        heard = asyncio.Event()
        handle.tree.subscribe(lambda events, _: isinstance(events[0], TextStreamed) and heard.set())
        await heard.wait()
        await runtime.cancel(handle.run_id)

    assert chat.send(meanwhile=cancel).status == "cancelled"
    (attempt,) = chat.attempts
    assert (attempt.status, attempt.cost.estimated) == ("cancelled", None)
    assert b"Thinkin" in chat.tree.body(attempt.response)


async def test_no_connection_is_made_for_a_request_whose_record_cannot_be_synced(home, monkeypatch):
    def refuse(fd):
        raise OSError(errno.EIO, "Input/output error")

    store, http = Store(home, Secrets()), Http()
    log, body = SessionLog(store.create(new_id("op")), "ses", "run"), b'{"model": "m"}'
    attempt = Attempt(log, ModelCall("c", "p", "m", "openai-chat", None), body)
    monkeypatch.setattr("cortexfs.record.appender.sync_file", refuse)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(RecordingError, match="Input/output error"):
            await http.post(
                address_of(Profile("p", "api", "openai-chat", base_url=url)), body, attempt, print
            )
        assert select.select([listener], [], [], 0)[0] == []
    await http.close()
    store.close()

    assert not attempt.departed


async def test_a_silent_server_is_given_up_on(home, model_server):
    model_server.script(Reply("Never ends", broken="hang"))
    store, http = Store(home, Secrets()), Http(silence=0.3)
    log, body = SessionLog(store.create(new_id("op")), "ses", "run"), b'{"model": "m", "stream": true}'
    address = address_of(Profile("p", "api", "openai-chat", base_url=model_server.base_url()))

    outcome = await http.post(
        address, body, Attempt(log, ModelCall("c", "p", "m", "openai-chat", None), body), print
    )
    await http.close()
    store.close()

    assert (outcome.fault.kind, outcome.fault.message) == ("transient", "nothing arrived for 0.3 seconds")


def test_a_key_split_across_chunks_is_in_no_record_or_live_text(chat, api, model_server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    chat.use(api, apiKeyEnv="MY_KEY")
    model_server.script(Reply(f"Bad key {KEY}", status=500), f"It is {KEY}.")
    heard = []

    async def listen(runtime, handle):
        handle.tree.subscribe(
            lambda events, _: heard.extend(e.text for e in events if isinstance(e, TextStreamed))
        )

    assert chat.send(meanwhile=listen).text == "".join(heard) == "It is [masked secret]."
    stored = [chat.tree.body(attempt.response) for attempt in chat.attempts] + [
        chat.tree.journal.read_bytes()
    ]
    assert not any(KEY[start : start + 8].encode() in data for data in stored for start in range(16))
    assert "secret" in chat.attempts[1].gap


@pytest.mark.parametrize("way", ["resume", "continue"])
def test_a_tool_cut_off_by_a_kill_is_interrupted_and_never_run_again(
    chat, cortexfs, model_server, workspace, way
):
    chat.use("anthropic")
    chat.settings(controlProfile="full_access")
    model_server.script(
        [Call("Bash", {"command": "echo ran >> log; sleep 60"}), write("later")], "Carried on."
    )
    owner = cortexfs.start("send", "Go.", "--format", "json")
    (started,) = json_lines(owner.stdout.readline())
    wait_until(lambda: (workspace / "log").exists() and (workspace / "log").read_text())
    owner.kill()
    owner.wait()

    command = (
        ["thread", "resume", started["threadId"]]
        if way == "resume"
        else ["send", "Never mind.", "--continue"]
    )
    assert cortexfs.events(*command)[-1]["text"] == "Carried on."

    assert (workspace / "log").read_text() == "ran\n"
    assert (workspace / "later").exists() == (way == "resume")
    _, asked, answered = model_server.requests[1].json["messages"]
    assert [block["id"] for block in asked["content"]] == [
        block["tool_use_id"] for block in answered["content"][:2]
    ]
    assert "interrupted" in answered["content"][0]["content"]
    chat.session = started["sessionId"]
    assert len(chat.recorded(AttemptStarted)) == 2


def test_an_image_that_the_model_cannot_take_does_not_end_the_session(chat, model_server, workspace):
    (picture := workspace / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    refusal = Reply("unknown variant `image_url`, expected `text`", status=400)
    model_server.script(Call("Read", {"file_path": "a.png"}))
    model_server.respond(lambda request: refusal if b"image_url" in request.raw else request.tool_results[0])

    assert "the provider refused" in chat.send().text
    assert "the provider refused" in chat.send().text
    assert "refused an attachment" in chat.send(files=[picture]).error
    assert len(model_server.requests) == 5


def chunks(*events):
    return Reply(raw=[f"data: {json.dumps(event)}\n\n".encode() for event in events])


def test_a_running_count_is_not_the_cost_of_a_stream_that_broke(chat, model_server):
    usage = {"prompt_tokens": 100, "completion_tokens": 1}
    start = {"choices": [{"delta": {"content": "A"}}], "usage": usage}
    rest = {"choices": [{"delta": {"content": "word" * 10_000}}]}
    model_server.script(chunks(start, rest), "Done.")
    chat.send()

    cost = chat.attempts[0].cost
    assert (cost.unknown, cost.guess > Decimal("0.15")) == ("the output tokens were never reported", True)


def test_an_output_count_of_zero_beside_text_is_not_believed(chat, model_server):
    usage = {"prompt_tokens": 100, "completion_tokens": 0}
    model_server.script(
        chunks({"choices": [{"delta": {"content": "A"}, "finish_reason": "stop"}], "usage": usage})
    )

    assert chat.send().text == "A"
    assert chat.attempts[0].cost.unknown == "the output tokens were never reported"


def test_a_reply_whose_only_call_was_lost_is_asked_for_again(chat, model_server):
    model_server.script(chunks({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}), "Done.")

    assert chat.send().text == "Done."
    assert [attempt.status for attempt in chat.attempts] == ["failed", "ok"]


def test_calls_that_share_an_id_and_a_name_each_run_once(chat, model_server, workspace):
    calls = [
        {"id": "call", "function": {"name": "Write", "arguments": {"file_path": name, "content": ""}}}
        for name in ("a", "a", "b")
    ]
    reply = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    model_server.script(chunks(reply), "Done.")
    chat.send()

    assert model_server.requests[1].tool_results == ["Wrote a.", "Wrote b."]
