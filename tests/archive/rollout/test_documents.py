import base64
import gzip
import json
import subprocess
from urllib.parse import quote_from_bytes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.archive.rollout.manifest import RefusedError
from cortexfs.archive.rollout.transcript_import import read_data_url
from cortexfs.record.conversation import history
from cortexfs.record.tree import Tree
from tests.archive.rollout.archives import exported, imported, traces
from tests.support.environments import CACHE, environment, pip_install
from tests.support.model_server import Call, Reply, Usage
from tests.support.runtime import task
from tests.threads.team import write

HARBOR = "harbor==0.26.0"


@pytest.fixture(scope="session")
def harbor():
    """Harbor's validator needs only pydantic, so the framework's other dependencies are left out."""
    folder = CACHE / "harbor"
    python = environment(folder, "pydantic>=2") / "python"
    if not any(folder.glob(f"lib/*/site-packages/{HARBOR.replace('==', '-')}.dist-info")):
        pip_install(folder, "--no-deps", "--ignore-requires-python", HARBOR)

    def validate(file):
        command = [python, "-m", "harbor.utils.trajectory_validator", file]
        return subprocess.run(command, capture_output=True, text=True)

    return validate


def transcript(*messages, **session):
    sessions = [{"id": "old-1", "messages": messages, **session}]
    return {"format": "cortexfs-transcript", "version": 1, "sessions": sessions}


def test_atif_passes_harbors_validator(harbor, team, tmp_path):
    thinking = Reply(calls=[task(agent="helper")], reasoning="Ask for help.", usage=Usage(100, 10, 50))
    team.agent("worker", thinking, Call("Read", "{broken"), write("a.txt", "x"), "Done.")
    team.agent("helper", "Helped.")
    team.agent("judge", "[APPROVED]")
    team.review_loop()
    run, file = team.run(), tmp_path / "run.json"
    team.cortexfs("export", run["sessionId"], "--format", "atif", "--output", file)
    assert (verdict := harbor(file)).returncode == 0, verdict

    root = json.loads(file.read_text())
    worker, judge = root["subagent_trajectories"]
    assert [root["steps"][0]["message"], len(root["steps"])] == ["Mend the parser", 3]
    assert root["final_metrics"]["total_cost_usd"] == run["accounting"]["usd"]["total"]
    asked = worker["steps"][1]
    assert (asked["reasoning_content"], asked["metrics"]["prompt_tokens"]) == ("Ask for help.", 150)
    (ref,) = asked["observation"]["results"][0]["subagent_trajectory_ref"]
    assert ref["trajectory_id"] == worker["subagent_trajectories"][0]["trajectory_id"]
    assert worker["steps"][2]["tool_calls"][0]["extra"] == {"raw_arguments": "{broken"}
    assert judge["steps"][-1]["message"] == "[APPROVED]"
    file.write_text(json.dumps(root | {"steps": root["steps"][1:]}))
    assert harbor(file).returncode != 0


def test_atif_marks_earlier_runs_as_context_and_gives_no_total_that_it_does_not_know(harbor, team, tmp_path):
    team.script("other", "One.", Reply("Two.", usage=None))
    team.cortexfs("send", "First")
    run = team.cortexfs.events("send", "Second", "--continue")[-1]
    file = exported(team.home, run["sessionId"], tmp_path / "run.json", "atif", run["runId"])
    assert harbor(file).returncode == 0
    root = json.loads(file.read_text())
    assert [step.get("is_copied_context") for step in root["steps"]] == [True, True, None, None]
    assert root["final_metrics"] == {"total_steps": 4}


def test_a_gzip_transcript_keeps_messages_attachments_and_costs(team, other, tmp_path):
    cortexfs, file = team.cortexfs, tmp_path / "run.json.gz"
    (notes := tmp_path / "notes.txt").write_text("naïve notes")
    team.agent("helper", "Helped.")
    team.script("other", task(agent="helper"), "Done.")
    run = cortexfs.events("send", "Go", "--file", notes)[-1]
    cortexfs("export", run["sessionId"], "--format", "transcript", "--output", file)
    new = cortexfs.json("import", file, "--home", other.root)
    usd = cortexfs.json("stats", "--run", new["runs"][0], "--home", other.root)["accounting"]["usd"]
    assert (usd["total"], usd["historical"], new["recording"]) == (0, 0.00135, "partial")

    def essence(sessions):
        said = [[message | {"attempt": None} for message in each["messages"]] for each in sessions]
        calls = [(a.get("source", a["id"]), a["calculation"]) for each in sessions for a in each["attempts"]]
        return said, calls

    again = exported(other, new["sessionId"], tmp_path / "again.json", "transcript")
    before, after = json.loads(gzip.decompress(file.read_bytes())), json.loads(again.read_text())
    assert essence(before["sessions"]) == essence(after["sessions"])
    assert (
        read_data_url(after["sessions"][0]["messages"][0]["attachments"][0]["url"])[1] == notes.read_bytes()
    )


async def test_a_handwritten_transcript_names_its_gaps_and_its_tools_never_run(team, workspace, tmp_path):
    (private := tmp_path / "private.txt").write_text("not for the record")
    urls = ["data:,a%20b", "data:image/png;base64,AAEC", "data:;base64,***", "data:nothing", private.as_uri()]
    call = {"id": "c1", "name": "Write", "arguments": '{"file_path": "ran.txt", "content": "x"}'}
    document = transcript(
        {
            "role": "user",
            "text": "Hi",
            "attachments": [{"name": str(n), "url": u} for n, u in enumerate(urls)],
        },
        {"role": "assistant", "toolCalls": [call]},
        attempts=[{"id": "a1", "costUsd": 0.1, "calculation": "2025 prices"}, {"id": "a2"}],
    )
    file = tmp_path / "old.json"
    file.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    new = await imported(team.home, file, workspace)

    tree = Tree.read(team.home.sessions / new.session_id)
    files = history(tree, tree.root)[0].attachments
    assert [b"".join(map(tree.body, each.chunks)) for each in files] == [b"a b", b"\0\1\2", b"", b"", b""]
    assert [bool(each.gap) for each in files] == [False, False, True, True, True]
    assert len(new.gaps) == 5
    shown = team.cortexfs.json("session", "show", new.session_id)
    assert shown["workspace"]["name"] == workspace.name
    assert shown["attempts"][0]["cost"] == {"historical": 0.1, "basis": {"calculation": "2025 prices"}}
    team.script("other", "Going on.")
    team.cortexfs("send", "And now?", "--session", new.session_id)
    assert "no result" in team.server.requests[0].tool_results[0]
    assert not (workspace / "ran.txt").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither"),
        (b"[" * 100_000, "neither"),
        (gzip.compress(b"{}")[:-4], "gzip"),
        (transcript() | {"version": 2}, "version 1"),
        (transcript({"role": "robot"}), r"sessions\[0\].messages\[0\].role"),
        (transcript({"role": "tool", "toolCallId": "c1"}), "no tool call"),
        (transcript(attempts=[{"id": "a", "costUsd": -1}]), "impossible cost"),
        (transcript() | {"sessions": transcript()["sessions"] * 2}, "twice"),
        (transcript() | {"scope": "git:0123"}, "another project"),
    ],
    ids=range(9),
)
async def test_a_faulty_transcript_is_refused(other, workspace, tmp_path, content, cause):
    file = tmp_path / "old.json"
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(RefusedError, match=cause):
        await imported(other, file, workspace)
    assert traces(other) == []


@given(st.binary(max_size=200))
def test_both_kinds_of_data_url_give_their_bytes_back(data):
    assert read_data_url(f"data:a/b;base64,{base64.encodebytes(data).decode()}") == ("a/b", data)
    assert read_data_url(f"DATA:;charset=utf-8,{quote_from_bytes(data)}") == ("text/plain", data)
