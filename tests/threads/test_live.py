"""Editing, talking to and adding to a thread, and clearing it away."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from cortexfs.runtime import cleanup
from cortexfs.runtime.runtime import Runtime
from tests.support.model_server import Call
from tests.threads.team import Hold, append, artifact_in, edge, result_of, until, write


def edited_during_the_first_step(team, edit):
    hold = Hold("draft")
    team.agent("worker", hold)
    team.agent("judge", "[APPROVED]")
    team.review_loop()
    process, _ = team.start()
    hold.wait()
    edit()
    assert any("Reloaded" in line or "Removed" in line for line in process.stdout)
    hold.released.set()
    return result_of(process)


def test_the_next_step_reads_an_edited_prompt(team):
    edited_during_the_first_step(team, lambda: team.agent("judge", promptTemplate="Be strict. {{input}}"))
    assert "Be strict." in team.heard["judge"][0].prompt


@pytest.mark.parametrize(
    "edit",
    [
        lambda team: team.template(["judge"]),
        lambda team: team.template(["worker", "judge"], edge("judge", "worker")),
        lambda team: (team.home.definitions / "templates" / "flow.json").unlink(),
    ],
    ids=["agent removed", "transition removed", "template deleted"],
)
def test_an_edit_that_would_strand_the_thread_leaves_it_on_its_version(team, edit):
    result = edited_during_the_first_step(team, lambda: edit(team))
    assert result["stopReason"] == "converged"
    assert "stays on the version" in json.dumps(team.status(result))


def test_an_edit_that_cuts_the_loop_ahead_is_refused_wherever_the_thread_is(team):
    team.agent("worker", "draft", "again")
    team.agent("judge", hold := Hold("No."), "[APPROVED]")
    team.review_loop()
    process, _ = team.start()
    hold.wait()
    team.template(["worker", "judge"], edge("judge", "worker", until(onMarker="stop")))
    assert any("Reloaded" in line for line in process.stdout)
    hold.released.set()
    assert result_of(process)["stopReason"] == "converged"


def test_a_reply_reaches_the_next_step_once(team):
    hold = Hold("draft")
    team.agent("worker", hold, "again")
    team.agent("judge", "no", "[APPROVED]")
    team.review_loop()
    process, id = team.start()
    hold.wait()
    team.cortexfs("thread", "reply", id, "Mind the {{input}} cache.")
    hold.released.set()
    assert result_of(process)["stopReason"] == "converged"
    assert ["Mind the {{input}} cache." in request.prompt for request in team.server.requests] == [
        False,
        True,
        False,
        False,
    ]


def test_a_reply_during_the_last_step_gets_a_step_of_its_own(team):
    hold = Hold("draft")
    team.agent("worker", hold, "with the cache")
    process, id = team.start("worker")
    hold.wait()
    team.cortexfs("thread", "reply", id, "Mind the cache.")
    hold.released.set()
    assert result_of(process)["text"] == "with the cache"


def test_a_lone_agent_has_no_folder_until_another_is_added(team):
    team.agent("worker", "draft")
    team.agent("critic", append("concerns"), "criticised")
    first = team.run(name="worker")
    status = team.status(first)
    assert (status["templateName"], status["artifactPath"]) == (None, None)
    result = team.cortexfs.events("thread", "add", first["threadId"], "critic", "Look at security.")[-1]
    assert (team.path(result), team.artifact(result)) == (["worker", "critic"], "concerns\n")
    assert all(
        words in team.heard["critic"][0].prompt for words in ("Mend the parser", "draft", "Look at security.")
    )


def test_only_an_added_reviewer_can_approve_an_unapproved_thread(team):
    team.agent("worker", "draft", "[APPROVED]")
    team.agent("judge", "no", "[APPROVED]")
    team.review_loop(maxTotalSteps=2)
    id = team.run(code=1)["threadId"]
    team.cortexfs("thread", "add", id, "worker", code=1)
    assert team.cortexfs.events("thread", "add", id, "judge")[-1]["stopReason"] == "converged"


def test_an_added_step_does_not_stand_in_for_a_review_that_never_came(team):
    team.agent("worker", "draft", "more")
    team.agent("judge", "[APPROVED]")
    team.review_loop(maxTotalSteps=1)
    id = team.run(code=1)["threadId"]
    assert "not approved" in team.cortexfs("thread", "add", id, "worker", code=1).stderr


def test_a_running_thread_takes_no_agent(team):
    hold = Hold()
    team.agent("worker", hold)
    server = team.cortexfs.serve()
    _, id = team.start("worker")
    hold.wait()
    assert id in team.cortexfs("thread", "add", id, "worker", code=2).stderr
    server.process.kill()


def test_an_artifact_swapped_for_a_link_is_not_followed(team, tmp_path):
    (tmp_path / "private").write_text("[APPROVED]\nprivate words\n")
    team.agent(
        "worker", lambda r: Call("Bash", {"command": f"ln -sf {tmp_path}/private {artifact_in(r)}"}), "done"
    )
    team.template(["worker"])
    assert "plain file" in json.dumps(team.run(code=2))
    assert all("private words" not in path.read_text() for path in team.home.sessions.glob("*/journal.jsonl"))


async def test_cleanup_removes_an_old_threads_folder_and_list_entry_and_nothing_else(team, workspace):
    team.agent("worker", write("kept.txt", "work"), "draft", "alone")
    team.template(["worker"])
    id, lone = team.run()["threadId"], team.run(name="worker")["threadId"]

    async def listed_after(days):
        later = datetime.now(UTC) + timedelta(days=days)
        async with Runtime.open(team.home) as runtime:
            cleanup.clean_threads(team.home, runtime.store, now=later)
        return [row["id"] for row in team.cortexfs.json("thread", "list", "--all")]

    assert await listed_after(0.5) == [lone, id]
    assert await listed_after(2) == [id]
    assert await listed_after(8) == []
    assert not (team.home.thread_folders / id).exists()
    assert (team.path(id), (workspace / "kept.txt").read_text()) == (["worker"], "work")


def test_each_message_is_a_default_thread_with_its_own_cost_that_can_take_an_agent(team):
    team.agent("main", "first", "second", directive="Be brief.")
    team.agent("critic", "criticised")
    team.cortexfs("send", "One")
    result = team.cortexfs.events("send", "Two", "--continue")[-1]
    assert team.heard["main"][1].texts("user") == ["Be brief.\n\nOne", "Two"]
    status = team.status(result)
    assert (status["templateName"], status["totalCostUsd"]) == ("default", 0.00045)
    team.cortexfs("thread", "add", result["threadId"], "critic")
    assert team.path(result) == ["main", "critic"]
    assert "second" in team.heard["critic"][0].prompt


def test_an_agent_that_takes_over_a_conversation_gets_its_directive_once(team):
    team.agent("main", "first")
    team.agent("critic", "second", "third", directive="Find fault.")
    team.cortexfs("send", "One")
    for message in ("Two", "Three"):
        team.cortexfs("send", message, "--continue", "--agent", "critic")
    assert team.heard["critic"][1].texts("user") == ["One", "Find fault.\n\nTwo", "Three"]
