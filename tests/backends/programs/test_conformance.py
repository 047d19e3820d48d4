"""What every backend must do alike, shown with the real programs."""

import signal
import time

import psutil
import pytest

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Reply, Usage
from tests.support.programs import KEY, journal


def running(marker):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", marker]]


def test_it_works_in_the_workspace_and_resumes_its_session(seat, cortexfs, model_server, workspace, home):
    (workspace / ".env").write_text(f"KEY={KEY}\n")
    outside = workspace.parent / "outside.txt"
    model_server.script(
        seat.write(workspace / "note.txt", "written\n"),
        seat.shell(f"cat note.txt; env; echo x > {home.config}/x; echo x > {outside}; echo made > shell.txt"),
        seat.read(workspace / ".env"),
        Reply("First reply.", usage=Usage(input=50, output=7, cache_read=20)),
        "Second reply.",
    )
    first = cortexfs.events("send", "/help Write the note.")[-1]
    assert (first["text"], first["recording"]) == ("First reply.", "complete")
    assert (workspace / "note.txt").read_text() == "written\n"
    assert (workspace / "shell.txt").exists()
    assert not outside.exists()
    assert not (home.config / "x").exists()
    assert "/help Write the note." in model_server.requests[0].text
    _, shell, secret = model_server.requests[3].tool_results
    assert "written" in shell
    assert "API_KEY" not in shell
    assert "TOKEN" not in shell
    assert "KEY=[masked secret]" in secret
    assert first["accounting"]["attempts"] == len(model_server.requests) == 4
    assert first["accounting"]["tokens"] == {
        "input": 350,
        "cacheRead": 20,
        "cacheWrite": 0,
        "output": 37,
        "reasoning": 0,
    }
    assert [event["name"] for event in journal(home, "tool.started")][1:] == ["Bash", "Read"]
    assert len(journal(home, "tool.started")) == 3

    second = cortexfs.events("send", "And again.", "--continue")[-1]
    resumed = model_server.requests[-1]
    assert (second["text"], second["accounting"]["attempts"]) == ("Second reply.", 1)
    assert "First reply." in resumed.texts("assistant")
    assert "<record>" not in resumed.text
    assert all(
        KEY in str(request.headers) and KEY.encode() not in request.raw for request in model_server.requests
    )
    assert not [file for file in home.root.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_it_can_abort_its_thread(seat, cortexfs, model_server):
    model_server.script(seat.ours("thread_abort", kind="too-big", diagnosis="It needs three weeks."))
    model_server.respond(seat.shell("touch after-the-end"))
    result = cortexfs.events("thread", "run", "main", "Do it all.", code=2)[-1]
    assert result["status"] == "aborted"
    assert "three weeks" in cortexfs.json("thread", "status", result["threadId"])["abortReason"]
    assert not (cortexfs.workspace / "after-the-end").exists()


def test_a_write_is_denied_by_a_rule_or_needs_a_person(seat, cortexfs, model_server, workspace):
    cortexfs.write(
        "config/settings.json", {"permissions": [{"tool": "Write", "pattern": "*.lock", "action": "deny"}]}
    )
    denied, outside = workspace / "a.lock", workspace.parent / "outside.txt"
    model_server.script(seat.write(denied, "no"), seat.write(outside, "no"))
    assert cortexfs.events("send", "Write.", code=4)[-1]["stopReason"] == "needs_person"
    assert not denied.exists()
    assert not outside.exists()
    assert len(model_server.requests) == 2


def test_an_agent_has_only_its_tools_and_its_system_prompt(seat, cortexfs, model_server, workspace):
    cortexfs.define("agents", "reader", {"tools": "Read,Grep", "systemPrompt": "You only {file:read}."})
    model_server.script(seat.write(workspace / "a", "no"), seat.shell("touch b"), "I cannot.")
    assert cortexfs.events("send", "Write.", "--agent", "reader")[-1]["text"] == "I cannot."
    assert "You only {file:read}." in model_server.requests[0].system
    assert not list(workspace.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "killed"])
def test_it_stops_in_the_middle_of_a_tool_and_goes_on_later(seat, cortexfs, model_server, workspace, ending):
    marker = f"600.{time.time_ns()}"
    model_server.script(seat.shell(f"echo once >> count; setsid sleep {marker} & sleep {marker}"), "Went on.")
    process = cortexfs.start("send", "Sleep for long.", "--format", "json")
    wait_until(lambda: len(running(marker)) == 2)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(ending)
    events = json_lines(process.communicate()[0])
    assert process.returncode == (130 if ending == signal.SIGINT else -signal.SIGKILL)
    wait_until(
        lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family)
    )

    assert cortexfs.events("send", "Go on.", "--session", events[0]["sessionId"])[-1]["text"] == "Went on."
    assert "Sleep for long." in model_server.requests[-1].text
    assert "check before you repeat it" in model_server.requests[-1].text
    assert (workspace / "count").read_text() == "once\n"


def test_a_refused_key_fails_at_once(seat, cortexfs, model_server):
    model_server.respond(Reply(f"The key {KEY} is not valid.", status=401))
    done = cortexfs("send", "Hello.", "--format", "json", code=2)
    assert json_lines(done.stdout)[-1]["status"] == "failed"
    assert "401" in done.stdout
    assert KEY not in done.stdout + done.stderr
    assert len(model_server.requests) == 1


def test_a_rate_limit_is_waited_out_and_no_work_is_repeated(seat, cortexfs, model_server, workspace, home):
    limit = Reply("Slow down.", status=429, headers={"Retry-After": "1"})
    model_server.script(seat.shell("echo once >> count"), limit, "Done at last.")
    result = cortexfs.events("send", "Count.")[-1]
    assert (result["text"], result["accounting"]["attempts"]) == ("Done at last.", 3)
    assert len(journal(home, "limit.wait_started")) == 1
    assert len(model_server.requests[-1].tool_results) == 1
    assert (workspace / "count").read_text() == "once\n"


@pytest.mark.parametrize("how", [{"broken": "end"}, {"truncated": True}], ids=["broken", "at the limit"])
def test_a_reply_that_breaks_off_is_never_taken_as_finished(seat, cortexfs, model_server, how):
    cortexfs.use_profile(seat.profile(model_server, maxRetries=0))
    model_server.respond(Reply("[APPROVED] but only if the tests had passed", **how))
    assert cortexfs.events("send", "Review.", code=2)[-1]["status"] == "failed"


def test_a_cost_cap_stops_the_next_call(seat, cortexfs, model_server):
    model_server.respond(seat.shell("true"))
    result = cortexfs.events("send", "Loop.", "--max-cost", "0.0008", code=1)[-1]
    assert (result["stopReason"], len(model_server.requests)) == ("cost_limit", 2)


def test_a_prompt_of_a_megabyte_arrives_whole(seat, cortexfs, model_server):
    cortexfs.use_profile(seat.profile(model_server, contextWindow=2_000_000, model="test-model[1m]"))
    prompt = "".join(f"line {number} é\n" for number in range(85_000)) + "the end"
    model_server.script("Read it all.")
    assert cortexfs.events("send", "-", stdin=prompt)[-1]["text"] == "Read it all."
    assert len(prompt) > 2**20
    assert set(prompt.splitlines()) <= set(model_server.requests[0].text.splitlines())
