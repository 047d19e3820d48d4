import base64
import hashlib
import json
import os
import shutil
import urllib.parse
import urllib.request

import pytest

from cortexfs.archive.verify import verify
from cortexfs.errors import ConflictError
from cortexfs.home.paths import Home
from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.tree import Tree
from cortexfs.reports.evidence import attempt_body
from tests.archive.rollout.archives import contents, exported, imported, measured, traces
from tests.support.model_server import Call, Reply, Usage
from tests.support.runtime import task
from tests.threads.team import Hold, append, edge, write


def requests_in(home, root):
    attempts = [event for event, _ in Tree.read(home.sessions / root).scan(AttemptStarted)]
    return [attempt_body(home, each.session, each.id, "request") for each in attempts]


def review(team):
    team.agent("worker", write("a.txt", "first"), "one", write("a.txt", "second"), "two", persistSession=True)
    team.agent("judge", append("finding"), "Not yet.", "[APPROVED]")
    team.review_loop()
    return team.run()


def test_every_request_survives_compaction_and_a_trip_into_an_empty_home(team, tmp_path):
    cortexfs, key = team.cortexfs, "sk-a-key-that-is-long-enough"
    cortexfs.use_profile(team.server.profile(contextWindow=20_000, apiKeyEnv="TEST_KEY"))
    (cortexfs.workspace / "notes.txt").write_text(f"naïve {key}\n")
    read = Call("Read", {"file_path": "notes.txt"})
    team.script("other", read, Reply(calls=[read], usage=Usage(input=19_900)), "A summary.", "Done.")
    result = cortexfs.events("send", "Read it " + "again and " * 3000, env={"TEST_KEY": key})[-1]
    journal = (team.home.sessions / result["sessionId"] / "journal.jsonl").read_bytes()
    assert b"context.compacted" in journal

    file = tmp_path / "run.zip"
    report = cortexfs.json("export", result["sessionId"], "--format", "rollout", "--output", file)
    assert (report["recording"], file.stat().st_mode & 0o777) == ("complete", 0o600)
    manifest, entries = contents(file)
    assert entries["journal.jsonl"] == journal
    assert not any(key.encode() in data for data in entries.values())
    assert {each["path"]: each["sha256"] for each in manifest["entries"]} == {
        name: hashlib.sha256(data).hexdigest() for name, data in entries.items()
    }
    shutil.rmtree(team.home.root)

    new = cortexfs.json("import", file, "--home", tmp_path / "empty")
    assert new["sourceId"] == result["sessionId"] != new["sessionId"]
    assert requests_in(Home(tmp_path / "empty"), new["sessionId"]) == [
        request.raw for request in team.server.requests
    ]


def test_a_tree_costs_seven_and_neither_a_fork_nor_an_import_adds_to_that(team, tmp_path):
    def costing(usd, *calls):
        return Reply("" if calls else "done", list(calls), usage=Usage(int(usd * 1000) - 1, 1))

    def priced(usd):
        return team.server.profile(price={"input": usd, "output": usd})

    cortexfs = team.cortexfs
    cortexfs.use_profile(priced(1000), free=priced(0))
    start, wait = Call("thread_start", {"template": "child", "message": "Go"}), Call("thread_wait", {})
    team.agent("parent", costing(0.5, start), costing(0.25, wait), costing(0.25))
    team.agent("child", costing(1, task(agent="grandchild")), costing(1))
    team.agent("grandchild", costing(4))
    team.agent("last", "done", "done", profile="free")
    team.template(["parent", "last"], edge("parent", "last"))
    run = team.run()
    fork = cortexfs.events("thread", "fork", run["threadId"], "--from-step", "2")[-1]
    file = exported(team.home, run["sessionId"], tmp_path / "run.zip")
    copies = [cortexfs.json("import", file) for _ in range(2)]

    stats = cortexfs.json("stats", "--run", run["runId"])
    own = {row["name"]: row["accounting"]["usd"]["total"] for row in stats["byAgent"]}
    assert own == {"parent": 1, "child": 2, "grandchild": 4, "last": 0}
    assert (stats["accounting"]["usd"]["total"], fork["accounting"]["usd"]["total"]) == (7, 0)
    usd = cortexfs.json("stats", "--run", copies[0]["runs"][0])["accounting"]["usd"]
    assert (usd["total"], usd["historical"]) == (0, 7)
    assert cortexfs.json("stats")["accounting"]["usd"]["total"] == 7
    assert len({run["threadId"], *(each["threads"][0] for each in copies)}) == 3

    again = cortexfs.json("import", exported(team.home, copies[0]["sessionId"], tmp_path / "again.zip"))
    first, last = (
        [event for event, _ in Tree.read(team.home.sessions / root).scan(AttemptStarted)]
        for root in (run["sessionId"], again["sessionId"])
    )
    assert [each.source for each in last] == [each.id for each in first]
    assert verify(team.home) == []


def test_an_imported_thread_can_be_read_replayed_and_forked_but_never_resumed(team, tmp_path):
    cortexfs, run = team.cortexfs, review(team)
    file = exported(team.home, run["sessionId"], tmp_path / "run.zip")
    shutil.rmtree(team.home.data)
    shutil.rmtree(team.home.root / "tmp")
    (thread,) = cortexfs.json("import", file)["threads"]

    assert team.path(thread) == ["worker", "judge", "worker", "judge"]
    assert team.artifact({"threadId": thread}) == "finding\n"
    assert "+second" in cortexfs("thread", "diff", thread).stdout
    assert cortexfs.json("replay", thread)["samePath"]
    assert "never run again" in cortexfs("thread", "add", thread, "judge", code=2).stderr
    team.script("worker", Call("Read", {"file_path": "a.txt"}), "other")
    team.script("judge", "[APPROVED]")
    cortexfs("thread", "fork", thread, "--from-step", "3")
    assert "first" in team.heard["worker"][-1].tool_results[-1]


async def test_a_fork_takes_along_the_history_that_it_inherited(team, other, tmp_path):
    cortexfs, run = team.cortexfs, review(team)
    team.script("worker", "other")
    team.script("judge", "[APPROVED]")
    fork = cortexfs.events("thread", "fork", run["threadId"], "--from-step", "3")[-1]
    file = exported(team.home, fork["sessionId"], tmp_path / "fork.zip")
    new = await imported(other, file, cortexfs.workspace)

    status = cortexfs.json("thread", "status", new.threads[0], "--home", other.root)
    shown = cortexfs.json("session", "show", status["steps"][0]["sessionId"], "--home", other.root)
    replies = [part.get("text") for message in shown["messages"] for part in message.get("parts", ())]
    assert [text for text in replies if text] == ["one", "other"]
    assert [row["id"] for row in cortexfs.json("session", "list", "--home", other.root)] == [new.session_id]
    assert status["workspace"]["worktree"]["name"].startswith("imported-")
    again, _ = contents(exported(other, new.session_id, tmp_path / "again.zip"))
    assert (len(again["journals"]), again["recording"]) == (2, "complete")


async def test_one_run_leaves_out_what_came_later_and_the_session_can_go_on(team, tmp_path):
    cortexfs = team.cortexfs
    team.script("other", "first reply", "second reply", "third reply")
    first = cortexfs.events("send", "first question")[-1]
    cortexfs("send", "second question", "--continue")
    file = exported(team.home, first["sessionId"], tmp_path / "run.zip", run=first["runId"])
    manifest, entries = contents(file)
    assert manifest["runId"] == first["runId"]
    assert b"second" not in entries["journal.jsonl"] + entries["transcript.md"]
    assert (
        len(entries["bodies.bin"]) < (team.home.sessions / first["sessionId"] / "bodies.bin").stat().st_size
    )

    new = await imported(team.home, file, cortexfs.workspace)
    result = cortexfs.events("send", "third question", "--session", new.session_id)[-1]
    assert team.server.requests[-1].texts("assistant") == ["first reply"]
    assert result["accounting"]["usd"]["total"] == 0.00045
    refusal = cortexfs("export", new.session_id, "--run", first["runId"], "-o", tmp_path / "no.zip", code=2)
    assert "There is no run" in refusal.stderr


def test_a_running_thread_is_partial_and_a_server_that_imports_it_starts_nothing(team, tmp_path):
    cortexfs, hold = team.cortexfs, Hold()
    team.agent("worker", hold)
    team.template(["worker"])
    server = cortexfs.serve()
    started = server.post(
        "/v1/threads", {"template": "flow", "message": "Go", "workspace": str(cortexfs.workspace)}
    )
    hold.wait()
    address = f"{server.url}/v1/sessions/{started['sessionId']}/export"
    asked = urllib.request.Request(address, headers={"Authorization": f"Bearer {server.token}"})
    with urllib.request.urlopen(asked) as response:
        assert response.headers["content-type"] == "application/zip"
        (file := tmp_path / "live.zip").write_bytes(response.read())
    manifest, _ = contents(file)
    assert manifest["recording"] == "partial"
    assert f"{started['runId']} has not finished" in manifest["gaps"]

    route = "/v1/imports?" + urllib.parse.urlencode({"workspace": cortexfs.workspace})
    copies = [server.post(route, file.read_bytes()), cortexfs.json("import", file)]
    assert server.request("POST", route, file.read_bytes()[:-30])[0] == 400
    assert "requestBody" in server.get("/v1/openapi.json")["paths"]["/v1/imports"]["post"]
    hold.released.set()
    cortexfs("stop")
    cortexfs.serve()
    for copy in copies:
        assert (copy["recording"], team.status(copy["threads"][0])["stopReason"]) == (
            "partial",
            "interrupted",
        )
    assert "never run again" in cortexfs("thread", "resume", copies[0]["threads"][0], code=2).stderr
    assert len(team.server.requests) == 1


def test_a_session_is_imported_only_into_its_own_project(team, other, tmp_path):
    team.script("other", "Hello.")
    result = team.cortexfs.events("send", "Hi")[-1]
    file = exported(team.home, result["sessionId"], tmp_path / "run.zip")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    refusal = team.cortexfs("import", file, "--home", other.root, cwd=elsewhere, code=2)
    assert "another project" in refusal.stderr
    assert traces(other) == []
    clone = shutil.copytree(team.cortexfs.workspace, tmp_path / "a clone")
    team.cortexfs("import", file, "--home", other.root, "--workspace", clone, cwd=elsewhere)


@pytest.mark.parametrize("fault", ["secret", "lost"])
async def test_a_snapshot_that_cannot_go_is_a_named_gap(team, other, tmp_path, monkeypatch, fault):
    key = "a-token-that-is-long-enough"
    (team.cortexfs.workspace / "settings.txt").write_text(key if fault == "secret" else "[masked secret]")
    run = review(team)
    monkeypatch.setenv("SERVICE_TOKEN", key)  # Had it been known before, no snapshot would hold it.
    if fault == "lost":
        assert contents(exported(team.home, run["sessionId"], tmp_path / "run.zip"))[0]["gaps"] == []
        blob = hashlib.sha1(b"blob 6\0second").hexdigest()
        (team.home.snapshots / "objects" / blob[:2] / blob[2:]).unlink()
    file = exported(team.home, run["sessionId"], tmp_path / "run.zip")
    manifest, _ = contents(file)
    assert len(manifest["snapshots"]) == (0 if fault == "secret" else 2)
    assert ("holds a secret" if fault == "secret" else "no longer has") in manifest["gaps"][0]
    assert (await imported(other, file, team.cortexfs.workspace)).gaps == manifest["gaps"]


@pytest.mark.parametrize("place", ["message", "notes.txt", "AGENTS.md"])
def test_a_secret_that_became_known_later_is_in_no_export(team, tmp_path, monkeypatch, place):
    key, cortexfs = "sk-Zx81kLmQ0pWv7TtY55abcdEF", team.cortexfs
    for name in ("notes.txt", "AGENTS.md"):
        (cortexfs.workspace / name).write_text(key if name == place else "Nothing.")
    team.script("other", "Seen.")
    message = key if place == "message" else "Look"
    session = cortexfs.events("send", message, "--file", "notes.txt")[-1]["sessionId"]
    monkeypatch.setenv("SERVICE_TOKEN", key)
    with pytest.raises(ConflictError, match="--format transcript"):
        exported(team.home, session, tmp_path / "run.zip")
    text = exported(team.home, session, tmp_path / "run.json", "transcript").read_text()
    assert key not in text
    assert base64.b64encode(key.encode()).decode() not in text


def test_large_evidence_goes_in_chunks_and_memory_does_not_follow_it(team, other, tmp_path):
    cortexfs = team.cortexfs
    (picture := tmp_path / "large.bin").write_bytes(os.urandom(40 << 20))
    team.script("other", "Seen.")
    result = cortexfs.events("send", "Look", "--file", picture)[-1]
    file = tmp_path / "run.zip"
    for command in (("export", result["sessionId"], "-o", file), ("import", file, "--home", other.root)):
        code, peak, stderr = measured(*command, cwd=cortexfs.workspace)
        assert (code, peak < 90) == (0, True), (peak, stderr)
    manifest, _ = contents(file)
    sizes = [each["bytes"] for each in manifest["entries"] if each["path"].startswith("bodies.bin.part-")]
    assert set(sizes[:-1]) == {1 << 20}
    assert len(sizes) > 40
    assert verify(other) == []
    assert json.loads(cortexfs("export", result["sessionId"], "--format", "transcript", "-o", "-").stdout)[
        "gaps"
    ]


async def test_a_damaged_session_is_exported_as_far_as_it_verifies(team, other, tmp_path):
    run = review(team)
    folder = team.home.sessions / run["sessionId"]
    (folder / "journal.jsonl").write_bytes(
        (folder / "journal.jsonl").read_bytes().replace(b"Not yet", b"Not now")
    )
    os.truncate(folder / "bodies.bin", 100)
    new = await imported(
        other, exported(team.home, run["sessionId"], tmp_path / "run.zip"), team.cortexfs.workspace
    )
    assert all(any(words in gap for gap in new.gaps) for words in ("journal is damaged", "do not verify"))
    status = team.cortexfs.json("thread", "status", new.threads[0], "--home", other.root)
    assert (status["stopReason"], status["steps"][0]["output"]) == ("interrupted", "one")
