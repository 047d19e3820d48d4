"""`send`: its output, events and exit codes."""

import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply

HANG = Reply("partial", broken="hang")


def test_the_reply_is_all_that_goes_to_stdout(cortexfs, model):
    model.script(Call("Read", {"file_path": "missing.txt"}), "Hello, **you**.")
    done = cortexfs("send", "hi")
    assert done.stdout == "Hello, **you**.\n"
    assert "Profile test" in done.stderr
    assert "Read failed" in done.stderr
    assert "2 calls · $0.0009" in done.stderr


def test_events_are_numbered_and_end_with_the_accounts(cortexfs, model):
    model.script(Call("Read", {"file_path": "missing.txt"}), "Done.")
    first, *between, result = events = cortexfs.events("send", "hi")
    assert first["type"] == "run_started"
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert {(event["version"], event["runId"]) for event in events} == {(1, result["runId"])}
    assert any(event["type"] == "tool_finished" and event["isError"] for event in between)
    assert (result["type"], result["status"], result["exitCode"]) == ("result", "completed", 0)
    assert (result["text"], result["recording"]) == ("Done.", "complete")
    assert result["accounting"]["usd"]["total"] == 0.0009


def test_a_conversation_is_continued_only_when_asked(cortexfs, model):
    model.respond("Noted.")
    session = cortexfs.events("send", "first")[-1]["sessionId"]
    assert cortexfs.events("send", "second", "--continue")[-1]["sessionId"] == session
    assert cortexfs.events("send", "other")[-1]["sessionId"] != session
    cortexfs("send", "third", "--session", session)
    assert ["first" in request.text for request in model.requests] == [True, True, False, True]


def test_the_message_can_come_from_stdin_with_a_file(cortexfs, model, workspace):
    model.respond("Read.")
    (workspace / "notes.txt").write_text("the attached words")
    cortexfs("send", "-", "--file", "notes.txt", stdin="\ufeffline one\r\nline two\r\n")
    assert "line one\nline two" in model.requests[0].text
    assert "\ufeff" not in model.requests[0].text
    assert "the attached words" in model.requests[0].text


def test_a_reply_cannot_steer_the_terminal(cortexfs, model):
    text = "\x1b]0;title\x07\x1b[2Jclean\rover\u202e"
    model.respond(text)
    assert cortexfs("send", "hi").stdout == "\\x1b]0;title\\x07\\x1b[2Jclean\\rover\\u202e\n"
    assert cortexfs.events("send", "hi")[-1]["text"] == text


def test_neither_the_locale_nor_closed_streams_fail_a_run(cortexfs, model):
    model.respond("café 中")
    options = {"env": {"PYTHONIOENCODING": "latin-1"}, "encoding": "latin-1"}
    done = cortexfs("send", "--", "- a list", preexec_fn=lambda: (os.close(0), os.close(2)), **options)
    assert done.stdout == "café \\u4e2d\n"
    assert "- a list" in model.requests[0].prompt


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Needs a device that is always full")
def test_a_reply_that_cannot_be_written_exits_2(cortexfs, model):
    model.respond("hello")
    done = cortexfs("send", "hi", code=2, preexec_fn=lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1))
    assert done.stderr.endswith("No space left on device\n")


@pytest.mark.parametrize(("name", "is_free"), [("gpt-4o", False), ("a-model-of-my-own", True)])
def test_a_profiles_price_does_not_hide_what_another_model_costs(cortexfs, model, name, is_free):
    cortexfs.use_profile(model.profile(price={"input": 0, "output": 0}))
    model.respond("hello")
    total = cortexfs.events("send", "hi", "--model", name)[-1]["accounting"]["usd"]["total"]
    assert total is not None
    assert (total == 0) == is_free


def test_a_timeout_exits_3(cortexfs, model):
    model.respond(HANG)
    assert cortexfs.events("send", "hi", "--timeout", "0.5", code=3)[-1]["stopReason"] == "timeout"


def test_a_cost_limit_exits_1(cortexfs, model):
    model.respond(Call("Glob", {"pattern": "*"}))
    result = cortexfs.events("send", "hi", "--max-cost", "0.001", code=1)[-1]
    assert (result["stopReason"], len(model.requests)) == ("cost_limit", 3)


def test_a_refused_request_exits_2(cortexfs, model):
    model.respond(Reply("no such model", status=404))
    assert "no such model" in cortexfs.events("send", "hi", code=2)[-1]["error"]


def test_with_nobody_to_ask_a_permission_exits_4(cortexfs, model, tmp_path):
    model.script(Call("Write", {"file_path": str(tmp_path / "outside.txt"), "content": "x"}))
    assert cortexfs.events("send", "hi", code=4)[-1]["stopReason"] == "needs_person"
    assert not (tmp_path / "outside.txt").exists()


def test_a_refused_question_is_not_shown_as_waiting(cortexfs, model, tmp_path):
    model.script(Call("Write", {"file_path": str(tmp_path / "outside.txt"), "content": "x"}))
    said = cortexfs("send", "hi", code=4).stderr
    assert "nobody can be asked" in said
    assert "cortexfs answer" not in said


def test_a_record_that_cannot_grow_exits_5(cortexfs, model):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    model.respond(Reply("long " * 30_000))
    result = cortexfs.events("send", "hi", code=5, preexec_fn=limit_file_size)[-1]
    assert (result["type"], result["recording"], len(model.requests)) == ("result", "failed", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_and_exits_130(cortexfs, model, number):
    model.respond(HANG)
    process = cortexfs.start("send", "hi", "--format", "json")
    model.wait_for(1)
    process.send_signal(number)
    result = json_lines(process.communicate()[0])[-1]
    assert (process.returncode, result["status"]) == (130, "cancelled")
    assert cortexfs.json("thread", "status", result["threadId"])["status"] == "cancelled"
    assert cortexfs.json("status") == {"owner": None}


def test_a_second_ctrl_c_leaves_at_once_and_no_process_behind(cortexfs, model, workspace):
    model.script(Call("Bash", {"command": "trap '' TERM; touch started; while :; do sleep 0.1; done"}))
    cortexfs.write("config/settings.json", {"controlProfile": "full_access"})
    process = cortexfs.start("send", "hi", "--format", "json")
    wait_until((workspace / "started").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    wait_until(lambda: "Ctrl-C again" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    result = json_lines(process.communicate()[0])[-1]
    assert (process.returncode, result["type"], result["status"]) == (130, "result", "cancelled")
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
    assert cortexfs.json("thread", "status", result["threadId"])["status"] in ("cancelled", "failed")


def test_a_run_outlives_the_reader_of_its_events(cortexfs, model):
    model.script(Reply("Done.", delay=0.5))
    process = cortexfs.start("send", "hi", "--format", "json")
    thread = json.loads(process.stdout.readline())["threadId"]
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, "")
    assert cortexfs.json("thread", "status", thread)["status"] == "completed"


def test_a_second_command_is_refused_but_can_read_and_cancel(cortexfs, model):
    model.respond(HANG)
    first = cortexfs.start("send", "hi", "--format", "json")
    model.wait_for(1)
    refusal = cortexfs("send", "again", code=2).stderr
    assert str(first.pid) in refusal
    assert "cortexfs serve" in refusal
    (row,) = cortexfs.json("thread", "list")
    assert cortexfs.json("thread", "cancel") == {"id": row["id"]}
    assert first.wait() == 130


def test_a_plain_run_loads_no_heavy_library(cortexfs, model):
    model.respond("Hello.")
    command = [sys.executable, "-X", "importtime", "-m", "cortexfs", "send", "hi"]
    done = subprocess.run(command, cwd=cortexfs.workspace, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {
        "git",
        "rich",
        "jsonschema",
        "ruamel.yaml",
        "starlette",
        "uvicorn",
        "mcp",
        "genai_prices",
    }
