import threading
from pathlib import Path

import pexpect

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, artifact_in, edge, result_of, until, write

PANEL = ["style", "safety", "speed"]


def panel(team, join="all", **fields):
    team.template(
        ["worker", *PANEL], edge("worker", PANEL), edge(PANEL, "worker", until(), join=join), **fields
    )


def test_three_reviewers_run_together_must_all_approve_and_overwrite_nothing(team):
    together = threading.Barrier(3, timeout=60)

    def overwrite(name):
        return lambda request: (together.wait(), write(artifact_in(request), f"by {name}\n"))[1]

    team.agent("worker", append("by worker"), "draft", "again")
    for name in PANEL:
        team.agent(name, overwrite(name), "Too slow." if name == "speed" else "[APPROVED]", "[APPROVED]")
    panel(team)
    result = team.run()
    assert team.path(result) == ["worker", *PANEL] * 2
    assert team.artifact(result) == "by worker\n\nby style\n\nby safety\n\nby speed\n"
    assert "### speed\n\nToo slow." in team.heard["worker"][-1].prompt
    assert team.cortexfs.json("replay", result["runId"])["samePath"]
    assert (
        "from step 2"
        in team.cortexfs("thread", "fork", result["threadId"], "--from-step", "3", code=2).stderr
    )


def test_with_join_any_the_first_approval_stops_the_others(team):
    team.agent("worker", "draft")
    team.agent("style", Reply("never heard", delay=60))
    team.agent("safety", Reply("broken", status=400))
    team.agent("speed", "[APPROVED]")
    panel(team, "any")
    result = team.run()
    assert (result["stopReason"], result["text"]) == ("converged", "[APPROVED]")


def test_a_round_that_would_pass_the_step_limit_does_not_begin(team):
    team.agent("worker", "draft")
    for name in PANEL:
        team.agent(name)
    panel(team, maxTotalSteps=3)
    assert team.path(team.run(code=1)) == ["worker"]


def test_a_killed_round_resumes_only_its_unfinished_branch(team):
    hold = Hold()
    team.agent("worker", "draft")
    team.agent("style", append("by style"), "[APPROVED]")
    team.agent("safety", "[APPROVED]")
    team.agent("speed", hold, "[APPROVED]")
    panel(team)
    process, id = team.start()
    hold.wait()
    wait_until(lambda: [step["output"] for step in team.status(id)["steps"]].count("[APPROVED]") == 2)
    process.kill()
    process.wait()
    result = team.resume(id)
    assert (result["stopReason"], result["accounting"]["calls"]) == ("converged", 1)
    assert team.artifact(result) == "\nby style\n"


def test_an_approval_also_needs_its_command_to_pass_and_a_failure_goes_to_the_next_agent(team):
    team.agent("worker", "draft", write("fixed", "yes"), "again")
    team.agent("judge", "[APPROVED]", "[APPROVED]")
    team.review_loop(until(command="test -e fixed || { echo 3 tests failed >&2; exit 7; }"))
    result = team.run()
    assert team.path(result) == ["worker", "judge"] * 2
    assert "exit code 7:\n\n3 tests failed" in team.heard["worker"][1].prompt


def test_a_command_that_hangs_is_no_approval(team):
    team.agent("worker", "draft")
    team.agent("judge", "[APPROVED]")
    team.review_loop(until(command="sleep 100", timeout=100, maxIterations=0))
    assert team.run(code=1)["stopReason"] == "max_iterations"


def gated(team):
    team.agent("worker", "draft", "shorter draft")
    team.agent("publisher", "published")
    team.template(
        ["worker", "publisher"], edge("worker", "publisher", {"type": "approval", "prompt": "Publish?"})
    )


def test_an_approval_waits_across_restarts_and_a_refusal_repeats_the_step(team):
    gated(team)
    id = team.run(code=4)["threadId"]
    assert team.resume(id, code=4)["status"] == "waiting"
    server = team.cortexfs.serve()
    team.cortexfs("thread", "reply", id, "yes, but shorter")
    wait_until(lambda: (status := team.status(id))["status"] == "waiting" and len(status["steps"]) == 2)
    assert "yes, but shorter" in team.heard["worker"][1].prompt
    server.process.kill()
    server.process.wait()
    assert [each["id"] for each in team.cortexfs.serve().get("/v1/questions")] == [f"{id}@2"]
    assert (team.status(id)["status"], team.heard["publisher"]) == ("waiting", [])
    team.cortexfs("thread", "reply", id, "approve")
    wait_until(lambda: team.status(id)["status"] == "completed")
    assert team.path(id) == ["worker", "worker", "publisher"]


def test_a_waiting_thread_takes_an_added_agent_goes_on_waiting_and_can_be_cancelled(team):
    gated(team)
    team.agent("critic", "criticised")
    id = team.run(code=4)["threadId"]
    assert team.cortexfs.events("thread", "add", id, "critic", code=4)[-1]["text"] == "criticised"
    team.cortexfs("thread", "cancel", id)
    assert team.status(id)["status"] == "cancelled"


def test_a_yes_during_an_added_step_does_not_approve_work_that_nobody_has_seen(team):
    gated(team)
    team.agent("critic", hold := Hold("changed it"))
    id = team.run(code=4)["threadId"]
    process = team.cortexfs.start("thread", "add", id, "critic", "--format", "json")
    hold.wait()
    team.cortexfs("thread", "reply", id, "yes")
    hold.released.set()

    assert result_of(process)["stopReason"] == "needs_approval"
    assert team.resume(id, code=4)["stopReason"] == "needs_approval"
    assert team.heard["publisher"] == []


def test_a_terminal_is_asked_for_the_approval(team, workspace):
    gated(team)
    with pexpect.spawn(
        team.cortexfs.command, ["thread", "run", "flow", "Write"], cwd=workspace, timeout=60
    ) as terminal:
        terminal.expect("what must change")
        terminal.sendline("approve")
        terminal.expect("published")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def test_a_gate_passed_on_the_way_does_not_make_the_ending_an_approval(team):
    team.agent("worker", "[DONE]", "[DONE]")
    team.agent("judge", "This is wrong.")
    rules = [
        edge("worker", "judge", until("[DONE]")),
        edge("judge", [], {"type": "output_contains", "pattern": "LGTM"}),
    ]
    for steps, code, reason in [(1, 1, "max_iterations"), (2, 0, "no_matching_transition")]:
        team.template(["worker", "judge"], *rules, maxTotalSteps=steps)
        status = team.status(team.run(code=code))
        assert (status["stopReason"], status["approved"]) == (reason, None)


def test_a_reviewer_who_continues_its_session_is_told_where_its_copy_is_now(team):
    team.agent("worker", "draft", "again")
    stages = {"look": {"promptTemplate": "Look.", "continuesSession": True}}
    for name in PANEL:
        team.agent(
            name, "No.", append(f"{name} is content"), "[APPROVED]", persistSession=True, stages=stages
        )
    panel(team)
    assert team.artifact(team.run()).split("\n")[1::2] == [f"{name} is content" for name in PANEL]


def test_an_answer_to_an_earlier_gate_does_not_pass_a_later_one(team):
    gated(team)
    id = team.run(code=4)["threadId"]
    server = team.cortexfs.serve()
    (first,) = server.get("/v1/questions")
    team.cortexfs("answer", first["id"], "shorter")
    wait_until(lambda: [each["id"] for each in server.get("/v1/questions")] == [f"{id}@2"])
    for stale in (first["id"], id):
        assert f"answer {id}@2 approve" in team.cortexfs("answer", stale, "approve", code=2).stderr
    status, refusal = server.request("POST", f"/v1/questions/{first['id']}/answer", {"text": "approve"})[:2]
    assert status == 409, refusal
    assert (team.status(id)["status"], team.heard["publisher"]) == ("waiting", [])
    server.post(f"/v1/questions/{id}%402/answer", {"text": "approve"})
    wait_until(lambda: team.status(id)["status"] == "completed")


def test_a_branch_can_write_neither_to_another_branchs_copy_nor_to_the_shared_artifact(team):
    written = threading.Event()

    def stray(request):
        folder = Path(artifact_in(request)).parents[1]
        files = "step-3-safety/artifact.md artifact.md"
        return Call(
            "Bash", {"command": f"cd '{folder}' && cat artifact.md; echo [APPROVED] | tee -a {files}"}
        )

    team.agent("worker", append("by worker"), "draft")
    team.agent("style", stray, append("by style"), lambda _: (written.set(), "[APPROVED]")[1])
    team.agent("safety", lambda _: (written.wait(60), "Unsafe.")[1])
    team.agent("speed", "[APPROVED]")
    panel(team, maxTotalSteps=4)
    assert team.artifact(team.run(code=1)) == "by worker\n\nby style\n"
    assert "by worker" in team.heard["style"][1].tool_results[0]


def test_a_link_in_place_of_a_branchs_folder_is_refused(team, workspace):
    def link(request):
        return Call(
            "Bash", {"command": f"ln -s '{workspace}' '{Path(artifact_in(request)).parent}/step-2-style'"}
        )

    team.agent("worker", link, "draft")
    for name in PANEL:
        team.agent(name, "[APPROVED]")
    team.template(["worker", *PANEL], edge("worker", PANEL))
    assert "is a link" in team.run(code=2)["error"]
    assert not (workspace / "artifact.md").exists()
