import json
import random
import re
import shutil
import sys

from cortexfs.home.model import to_json
from cortexfs.reports.events import RunEvents
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.support.relay import ADD_TASK, RECORDED_CALL, calls_paid, write_artifact
from tests.support.runtime import make_repository


def test_a_thread_leaves_a_readable_record(pair, model_server, home):
    model_server.script(write_artifact("draft\n"), "wrote it", "# Not yet\x1b[2J", "again", "[APPROVED]")
    events = pair.events("thread", "run", "pair", "write a poem")
    result = events[-1]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["type"], result["type"], result["recording"]) == ("run_started", "result", "complete")
    assert {"thread_started", "tool_finished", "step_finished", "thread_finished"} <= {
        e["type"] for e in events
    }

    status = pair.json("thread", "status", result["threadId"])
    assert [step["agent"] for step in status["steps"]] == ["writer", "critic"] * 2
    assert [step["costUsd"] for step in status["steps"]] == [0.0009, 0.00045, 0.00045, 0.00045]
    assert (status["stopReason"], status["totalCostUsd"]) == ("converged", 0.00225)
    assert [row["id"] for row in pair.json("thread", "list")] == [result["threadId"]]

    folder = home.sessions / result["sessionId"]
    size = (folder / "journal.jsonl").stat().st_size
    view = json.loads((folder / f"{result['threadId']}.json").read_text())
    assert (view["journalOffset"], view["steps"]) == (size, status["steps"])
    assert str(home.root) not in view["artifactPath"]
    child = json.loads((folder / f"{status['steps'][0]['sessionId']}.json").read_text())
    assert (child["agent"], child["delegations"][0]["output"]) == ("writer", "wrote it")
    transcript = (folder / "transcript.md").read_text()
    assert "\n    # Not yet" in transcript
    assert "\x1b" not in transcript

    resumed = RunEvents(home, result["runId"], after=3).read()
    assert json.loads(to_json(resumed)) == events[3:]


def test_a_killed_run_reads_as_interrupted_and_its_cost_as_unknown(pair, model_server):
    model_server.script("done", Reply("", broken="hang"))
    process = pair.start("thread", "run", "pair", "x")
    model_server.wait_for(2)
    (row,) = pair.json("thread", "list")
    assert (row["status"], row["active"], row["knownCostUsd"]) == ("running", "critic", 0.00045)
    wait_until(lambda: list(pair.home.sessions.glob("*/transcript.md")))
    process.kill()
    process.wait()

    status = pair.json("thread", "status", row["id"])
    assert (status["status"], status["stopReason"]) == ("failed", "interrupted")
    assert [step["status"] for step in status["steps"]] == ["completed", "interrupted"]
    assert pair.json("session", "list")[0]["stopReason"] == "interrupted"
    stats = pair.json("stats", "--run", row["runId"])
    assert (stats["accounting"]["usd"]["total"], stats["knownUsd"], stats["recording"]) == (
        None,
        0.00045,
        "partial",
    )
    assert "$0.0004+?" in pair("stats").stdout.replace("$0.0005", "$0.0004")
    assert RunEvents(pair.home, row["runId"]).read()[-1]["stopReason"] == "interrupted"


def test_a_running_thread_is_listed_however_much_came_after_it(pair, model_server, monkeypatch):
    server = pair.serve()
    model_server.script(Reply("", broken="hang"))
    order = {"template": "pair", "message": "x", "workspace": str(pair.workspace)}
    running = server.post("/v1/threads", order)["threadId"]
    model_server.wait_for(1)
    later = pair.events("thread", "run", "pair", "y")[-1]["threadId"]
    monkeypatch.setattr("cortexfs.reports.threads.LIST_LIMIT", 1)
    assert [row["id"] for row in pair.json("thread", "list")] == [later, running]


def test_the_index_is_only_a_view_and_damage_stays_in_its_tree(pair, home):
    first = pair.events("thread", "run", "pair", "one")[-1]
    second = pair.events("send", "two")[-1]
    sessions, stats = pair.json("session", "list"), pair.json("stats")
    assert [row["id"] for row in sessions] == [second["sessionId"], first["sessionId"]]

    shutil.rmtree(home.index)
    assert (pair.json("session", "list"), pair.json("stats")) == (sessions, stats)
    assert pair.json("thread", "status", first["threadId"])["status"] == "completed"

    journal = home.sessions / second["sessionId"] / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"APPROVED", b"REJECTED"))
    assert {row["status"] for row in pair.json("session", "list")} == {"damaged", "completed"}
    assert "does not match its hash" in pair("stats").stderr
    assert "line" in pair("session", "show", second["sessionId"], code=2).stderr


def test_every_request_can_be_printed_back_byte_for_byte(pair, model_server, workspace):
    (workspace / "notes.txt").write_text('naïve "quoted" Needle\n')
    model_server.script(Call("Read", {"file_path": "notes.txt"}), "read it")
    session = pair.events("send", "look")[-1]["sessionId"]
    for number, request in enumerate(model_server.requests, 1):
        assert (
            pair("session", "show", session, "--attempt", number, "--request").stdout.encode() == request.raw
        )
    shown = pair.json("session", "show", session)
    assert [message["role"] for message in shown["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert "Needle" in pair("session", "show", session, "--tool", shown["tools"][0]["callId"]).stdout
    assert "read it" in pair("session", "show", session).stdout
    assert pair.json("session", "show", shown["runs"][0]["threadId"]) == shown
    assert "Prices" in pair("session", "show", session, "--attempt", shown["attempts"][1]["id"]).stdout
    assert "no attempt 3" in pair("session", "show", session, "--attempt", 3, code=2).stderr

    (match,) = pair.json("session", "search", 'NAÏVE "quoted" needle')
    assert (match["sessionId"], match["role"]) == (session, "tool")
    assert pair.json("session", "search", "journalOffset") == []


def test_a_search_finds_the_same_whatever_became_of_its_word_lists(pair, model_server, home):
    model_server.script("Größe: re-entrant", "more 日本語のテキスト", "x " * 70_000 + "re-entrant", "other")
    small = pair.events("send", "first")[-1]["sessionId"]
    shutil.copytree(home.index / "words", stale := home.root.parent / "stale")
    pair("send", "second", "--session", small)
    large, gone = (pair.events("send", text)[-1]["sessionId"] for text in ("large", "gone e-ENTR"))
    shutil.rmtree(home.sessions / gone)
    wanted = {"e-ENTR": [large, small], "GRÖßE": [small], "語のテ": [small], "first more": []}
    for _ in ("current", "stale", "missing"):
        found = {
            text: [each["sessionId"] for each in pair.json("session", "search", text)] for text in wanted
        }
        assert found == wanted
        shutil.rmtree(home.index / "words", ignore_errors=True)
        if stale.exists():
            stale.rename(home.index / "words")


def test_a_search_gives_the_latest_matches_whichever_session_was_active_last(pair, model_server):
    model_server.script(*(Call("Glob", {"pattern": f"needle-{number}"}) for number in range(50)))
    old = pair.events("send", "look")[-1]["sessionId"]
    new = pair.events("send", "glob needle")[-1]["sessionId"]
    pair("send", "more", "--session", old)
    assert [each["sessionId"] for each in pair.json("session", "search", "glob needle")] == [new] + [old] * 49
    assert pair.json("session", "search", "needle")[0]["sessionId"] == new
    assert "--all" in pair("session", "search", "needle").stderr


def test_an_imported_run_is_compared_by_what_it_cost(pair, tmp_path):
    run = pair.events("send", "hello")[-1]
    pair("export", run["sessionId"], "-o", tmp_path / "run.zip")
    (imported,) = pair.json("import", tmp_path / "run.zip")["runs"]
    assert "cost the same as the first" in pair("stats", "--compare", run["runId"], imported).stdout
    assert "$0.0004 historical" in pair("stats", "--run", imported).stdout
    assert "session show" in pair("replay", run["sessionId"], code=2).stderr
    pair("export", run["sessionId"], "--format", "atif", "-o", tmp_path / "run.json")
    assert "as a rollout" in pair("import", tmp_path / "run.json", code=2).stderr


def test_lists_show_what_imported_work_cost_apart_from_new_spend(pair, tmp_path):
    run = pair.events("send", "hello")[-1]
    pair("export", run["sessionId"], "-o", tmp_path / "run.zip")
    session = pair.json("import", tmp_path / "run.zip")["sessionId"]
    (thread,) = (row for row in pair.json("thread", "list", "--all") if row["sessionId"] == session)
    assert (thread["totalCostUsd"], thread["historicalUsd"]) == (0, run["accounting"]["usd"]["total"])
    for command in (("session", "list"), ("thread", "list", "--all"), ("thread", "status", thread["id"])):
        assert "$0.0004 historical" in pair(*command).stdout
        assert "$0.00 " not in pair(*command).stdout
    new = pair.events("send", "again", "--session", session)[-1]["accounting"]["usd"]["total"]
    (row,) = (row for row in pair.json("session", "list") if row["id"] == session)
    assert (row["costUsd"], row["historicalUsd"]) == (new, thread["historicalUsd"])
    assert f"${new:.4f} + $0.0004 historical" in pair("session", "list").stdout


def test_spend_is_split_by_step_agent_and_session_and_never_counted_twice(pair, model_server):
    pair.define("agents", "writer", {"tools": ["Agent"]})
    task = Call("task", {"description": "help", "prompt": "help", "subagent_type": "critic"})
    model_server.script(task, "helped", "written", "[APPROVED]")
    result = pair.events("thread", "run", "pair", "x")[-1]
    stats = pair.json("stats", "--run", result["runId"])
    assert stats["accounting"] == result["accounting"] == pair.json("stats")["accounting"]
    assert [calls_paid(step) for step in stats["byStep"]] == [3, 1]
    assert [calls_paid(session) for session in stats["bySession"]] == [2, 1, 1]
    assert {share["name"]: calls_paid(share) for share in stats["byAgent"]} == {"writer": 2, "critic": 2}
    assert "TIMELINE" in pair("stats", "--run", result["threadId"]).stdout
    assert [share["name"] for share in pair.json("stats", "--since", "1h")["byProject"]] == ["workspace"]


def test_a_comparison_names_what_differed(pair, workspace):
    experiment = {"version": 1, "label": "no-pruning", "overrides": {"compaction": {"prune": False}}}
    (workspace / "experiment.json").write_text(json.dumps(experiment))
    first = pair.events("send", "hello")[-1]
    second = pair.events("send", "hello", "--continue", "--experiment", "experiment.json")[-1]
    compared = pair.json("stats", "--compare", first["runId"], second["runId"])
    differences = {each["path"]: (each["a"], each["b"]) for each in compared["configuration"]}
    assert differences == {"experiment": (None, "no-pruning"), "settings.compaction.prune": (True, False)}
    assert (compared["sameMessage"], compared["sameContext"]) == (True, False)
    assert "different histories" in pair("stats", "--compare", first["runId"], second["runId"]).stdout
    assert pair.json("thread", "status", second["threadId"])["totalCostUsd"] == 0.00045


def test_pending_mail_shows_in_the_inbox_until_it_is_read(pair, model_server, home):
    session = pair.events("send", "hello")[-1]["sessionId"]
    pair("session", "steer", session, "mind the tests")
    (item,) = (home.inbox / session).iterdir()
    assert json.loads(item.read_text())["text"] == "mind the tests"
    pair("send", "go on", "--session", session)
    assert "mind the tests" in model_server.requests[-1].text
    assert not item.exists()


def test_an_unknown_id_gets_one_clear_error(pair):
    for command in (
        ["session", "show", "../x"],
        ["thread", "status", "thr_00000000"],
        ["stats", "--run", "run_00000000"],
    ):
        assert "There is no" in pair(*command, code=2).stderr


def test_a_recorded_command_counts_and_can_be_read(pair, model_server):
    id = re.search(r"op_\w+", pair("record", "--", sys.executable, "-c", RECORDED_CALL).stderr)[0]
    assert len(pair.json("session", "show", id)) == pair.json("stats")["accounting"]["calls"] == 1
    assert (
        pair("session", "show", id, "--attempt", 1, "--request").stdout.encode()
        == model_server.requests[0].raw
    )


def test_the_server_reads_and_deletes_sessions(pair, model_server):
    done = pair.events("send", "hello")[-1]["sessionId"]
    server = pair.serve()
    model_server.script(Reply("", broken="hang"))
    busy = server.post("/v1/runs", {"message": "wait", "workspace": str(pair.workspace)})["sessionId"]
    model_server.wait_for(2)
    assert [row["status"] for row in server.get("/v1/sessions")] == ["running", "completed"]
    assert server.get(f"/v1/sessions/{done}/attempts/1")["request"].encode() == model_server.requests[0].raw
    assert "Cancel it first" in pair("session", "delete", busy, code=2).stderr
    pair("session", "delete", done)
    pair("session", "cancel", busy)
    assert [row["status"] for row in server.get("/v1/sessions")] == ["cancelled"]
    assert server.get("/v1/stats?since=2020-01-01T00:00:00Z")["accounting"]["calls"] == 2
    assert server.request("GET", "/v1/stats?since=0001-01-01T00:00:00")[0] == 400


def test_a_conversation_stores_its_context_once_however_often_it_is_continued(pair, model_server, home):
    context = random.Random(0).randbytes(100_000).hex()
    session = pair.events("send", "-", stdin=context)[-1]["sessionId"]
    bodies = home.sessions / session / "bodies.bin"
    first = bodies.stat().st_size
    for _ in range(3):
        pair("send", "go on", "--session", session)
    assert bodies.stat().st_size - first < 10_000
    assert (
        pair("session", "show", session, "--attempt", 4, "--request").stdout.encode()
        == model_server.requests[3].raw
    )


def test_a_command_that_died_with_its_owner_is_a_gap(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Bash", {"command": "echo lost; touch begun; sleep 60"}), "Done.")
    process = cortexfs.start("send", "x", "--format", "json")
    run = json.loads(process.stdout.readline())["runId"]
    wait_until((workspace / "begun").exists)
    process.kill()
    process.wait()
    cortexfs("send", "recover")
    stats = cortexfs.json("stats", "--run", run)
    assert (stats["recording"], stats["gaps"]) == (
        "partial",
        ["The output of the command call_1_0 was cut off"],
    )


def test_continue_follows_a_workspace_that_has_moved(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    model_server.respond("Done.")
    make_repository(workspace)
    session = cortexfs.events("send", "hello")[-1]["sessionId"]
    cortexfs.workspace = workspace.rename(workspace.with_name("new place"))
    advice = re.search("`cortexfs (data rebind .*)`", cortexfs("send", "--continue", "x", code=2).stderr)[1]
    cortexfs(*advice.split())
    assert cortexfs.events("send", "--continue", "x")[-1]["sessionId"] == session


def test_an_approval_shows_while_it_is_open_and_no_longer(pair):
    gate = {"from": "writer", "to": "critic", "condition": {"type": "approval"}}
    template = {
        "name": "gated",
        "agents": ["writer", "critic"],
        "entryAgent": "writer",
        "transitions": [gate],
    }
    pair.define("templates", "gated", template | {"maxTotalSteps": 2})
    pair(*ADD_TASK[:-1], "gated")
    pair("task", "run", code=None)
    (project,) = pair.json("report")["projects"]
    thread = pair.json("thread", "status", project["tasks"][0]["thread"])
    assert project["tasks"][0]["note"] == thread["wait"]["question"]
    assert f"cortexfs thread reply {thread['id']} approve" in project["next"]
    pair("thread", "cancel", thread["id"])
    assert pair.json("session", "list")[0]["status"] == "cancelled"


def test_imported_work_of_unknown_cost_is_not_listed_as_free(pair, model_server, tmp_path):
    model_server.respond(Reply("Done.", usage=None))
    pair("export", pair.events("send", "hello")[-1]["sessionId"], "-o", tmp_path / "run.zip")
    session = pair.json("import", tmp_path / "run.zip")["sessionId"]
    (thread,) = (row for row in pair.json("thread", "list", "--all") if row["sessionId"] == session)
    for command in (("session", "list"), ("thread", "list", "--all"), ("thread", "status", thread["id"])):
        assert "$0.00+? historical" in pair(*command).stdout
    shown = pair("stats", "--run", thread["runId"]).stdout
    assert "$0.00+?, spent before an import" in shown
    assert "$0.00+? historical" in shown
    assert (thread["totalCostUsd"], thread["historicalUnknown"]) == (0, 1)
