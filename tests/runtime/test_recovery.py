"""A Home after a crash, a full disk or a torn line, through the installed command."""

import json
import resource
import shutil

import pytest

from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.bodies import FILE
from cortexfs.record.tree import Tree
from tests.support.model_server import Call, Reply

KEY = "sk-test-0123456789abcdefghij"


@pytest.fixture(autouse=True)
def profile(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())


def killed_mid_call(cortexfs, model_server):
    model_server.script(Reply("half", broken="hang"))
    process = cortexfs.start("send", "go")
    model_server.wait_for(len(model_server.requests) + 1)
    process.kill()
    process.wait()
    return cortexfs.json("thread", "list", "--all")[0]


def listed(home):
    return json.loads(home.pending.read_text())["owners"]


@pytest.mark.parametrize("ledger", ["as it is", "missing", "malformed"])
def test_the_next_owner_closes_what_a_killed_one_left(cortexfs, home, model_server, ledger):
    model_server.script("first")
    cortexfs("send", "hello")
    assert listed(home) == []
    thread = killed_mid_call(cortexfs, model_server)
    assert listed(home) == [thread["sessionId"]]
    if ledger == "missing":
        home.pending.unlink()
    elif ledger == "malformed":
        home.pending.write_text("[")

    model_server.script("unrelated")
    cortexfs("send", "hello")
    assert listed(home) == []
    assert b'"status":"interrupted"' in (home.sessions / thread["sessionId"] / "journal.jsonl").read_bytes()
    accounting = cortexfs.json("stats")["accounting"]
    assert (accounting["calls"], accounting["unknownCalls"], accounting["usd"]["total"]) == (3, 1, None)


def test_a_torn_last_line_is_set_aside_and_named(cortexfs, home, model_server):
    thread = killed_mid_call(cortexfs, model_server)
    folder = home.sessions / thread["sessionId"]
    with (folder / "journal.jsonl").open("ab") as journal:
        journal.write(b'{"hash":"torn')
    model_server.script("resumed")
    resumed = cortexfs("thread", "resume", thread["id"])
    assert ("resumed" in resumed.stdout, "torn line" in resumed.stderr) == (True, True)
    assert [file.read_bytes() for file in folder.glob("journal.torn-*")] == [b'{"hash":"torn']


def test_another_owners_unfinished_work_is_untouched_until_it_is_resumed(
    cortexfs, home, model_server, tmp_path
):
    thread = killed_mid_call(cortexfs, model_server)
    copy = shutil.copytree(home.root, tmp_path / "a copy")
    journal = copy / "data" / "sessions" / thread["sessionId"] / "journal.jsonl"
    before = journal.read_bytes()
    model_server.script("unrelated", "resumed")
    cortexfs("send", "hello", "--home", copy)
    assert journal.read_bytes() == before
    assert cortexfs.json("thread", "status", thread["id"], "--home", copy)["stopReason"] == "interrupted"
    assert "resumed" in cortexfs("thread", "resume", thread["id"], "--home", copy).stdout


def test_a_write_that_fails_is_a_loud_stop_and_the_run_can_be_resumed(cortexfs, model_server, workspace):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    (workspace / "big").write_text("line of text\n" * 1000)
    model_server.respond(lambda r: "done" if len(r.tool_results) == 8 else Call("Read", {"file_path": "big"}))
    result = cortexfs.events("send", "go", code=5, preexec_fn=limit_file_size)[-1]
    assert (result["type"], result["exitCode"], result["recording"] != "complete") == ("result", 5, True)
    assert len(model_server.requests) < 9
    assert cortexfs.events("thread", "resume", result["threadId"])[-1]["text"] == "done"


def test_a_key_is_in_no_file_wherever_it_appears(cortexfs, home, model_server, workspace):
    cortexfs.use_profile(model_server.profile(apiKeyEnv="MODEL_CREDENTIAL"))
    (workspace / "notes").write_text(f"key={KEY}")
    model_server.script(
        Call("Read", {"file_path": "notes"}), Reply(f"It is {KEY}.", headers={"X-Request-Id": KEY})
    )
    events = cortexfs.events("send", f"use {KEY}", env={"MODEL_CREDENTIAL": KEY})

    tree = Tree.read(home.sessions / events[-1]["sessionId"])
    refs = [getattr(e, "request", None) or e.response for e, _ in tree.scan(AttemptStarted, AttemptFinished)]
    files = [file.read_bytes() for file in home.root.rglob("*") if file.is_file() and file.name != FILE]
    seen = [*files, *map(tree.body, refs), *(request.raw for request in model_server.requests)]
    assert KEY in model_server.requests[0].headers["authorization"]
    assert not any(KEY[8:20].encode() in data for data in [*seen, json.dumps(events).encode()])
