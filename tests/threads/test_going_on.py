"""A thread that goes on after an ending or a wait: its approvals, checks, caps and hooks still hold."""

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, edge, result_of, until, write
from tests.threads.test_children import WAIT, lead, start
from tests.threads.test_parallel_and_gates import gated

LOOK = Call("Glob", {"pattern": "*"})


def test_an_approval_that_is_not_yet_acted_on_covers_no_added_step(team):
    gated(team)
    team.agent("critic", write("new.txt", "new\n"), "changed it")
    id = team.run(code=4)["threadId"]
    team.cortexfs("thread", "reply", id, "approve")

    assert f"thread resume {id}" in team.cortexfs("thread", "add", id, "critic", code=2).stderr
    assert team.path(team.resume(id)) == ["worker", "publisher"]


def test_a_check_from_before_a_stop_is_run_again(team, workspace):
    team.agent("worker", write("fixed", "yes"), "draft", "again")
    team.agent("publisher", "published")
    rule = edge("worker", "publisher", {"type": "convergence", "command": "test -e fixed"})
    team.template(["worker", "publisher"], rule, maxTotalSteps=1)
    id = team.run(code=1)["threadId"]
    (workspace / "fixed").unlink()
    team.template(["worker", "publisher"], rule, maxTotalSteps=2)

    assert team.path(team.resume(id, code=1)) == ["worker", "worker"]


def test_an_added_reviewer_approves_only_with_its_check(team, workspace):
    team.agent("worker", write("fixed", "yes"), "draft")
    team.agent("judge", *["[APPROVED]"] * 3)
    team.review_loop(until(command="test -e fixed"))
    id = team.run()["threadId"]

    (workspace / "fixed").unlink()
    assert "`test -e fixed` failed" in team.cortexfs("thread", "add", id, "judge", code=1).stderr
    (workspace / "fixed").touch()
    assert team.cortexfs.events("thread", "add", id, "judge")[-1]["approved"]


def test_a_spent_cap_refuses_an_added_step_and_keeps_the_ending_until_it_is_raised(team):
    team.agent("worker", "draft", "more")
    team.agent("judge", "[APPROVED]")
    team.review_loop(maxTotalCostUsd=0.0009)
    id = team.run()["threadId"]

    assert "maxTotalCostUsd" in team.cortexfs("thread", "add", id, "worker", code=1).stderr
    assert team.status(id)["stopReason"] == "converged"
    team.review_loop(maxTotalCostUsd=1)
    assert team.cortexfs.events("thread", "add", id, "worker")[-1]["text"] == "more"


def test_on_end_hears_of_the_ending_that_follows_a_raised_limit(team, tmp_path):
    hooks = {"onEnd": {"command": f"grep -o 'cost_limit\\|converged' >> '{tmp_path}/ends'"}}
    team.agent("worker", "draft")
    team.agent("judge", LOOK, "[APPROVED]")
    team.review_loop(maxTotalCostUsd=0.0009, hooks=hooks)
    id = team.run(code=1)["threadId"]
    team.resume(id, code=1)
    team.review_loop(maxTotalCostUsd=1, hooks=hooks)
    team.resume(id)

    assert (tmp_path / "ends").read_text().split() == ["cost_limit", "converged"]


def test_a_child_that_outlives_its_parent_stays_under_its_cap(team):
    lead(team, start("gated"), "started", maxTotalCostUsd=0.002)
    team.agent("one", "draft")
    team.agent("two", *[LOOK] * 20, "done")
    team.template(["one", "two"], edge("one", "two", {"type": "approval"}), name="gated")
    (child,) = team.status(team.run())["children"]
    team.cortexfs("thread", "reply", child, "approve")

    assert team.resume(child, code=1)["stopReason"] == "cost_limit"
    assert len(team.server.requests) == 5


def test_an_added_step_does_not_start_cancelled_children_again(team):
    lead(team, start("one"), append("plan"), WAIT, maxTotalSteps=1)
    team.agent("one", *[Reply("late", delay=60)] * 2)
    team.agent("critic", "criticised")
    id = team.run(code=1)["threadId"]
    (child,) = team.status(id)["children"]
    before = team.status(child)["runId"]

    team.cortexfs("thread", "add", id, "critic")

    assert team.status(child)["runId"] == before


def test_what_a_child_changes_after_its_parents_approval_is_named(team):
    team.agent("worker", start("one"), "draft")
    team.agent("one", hold := Hold(write("late.txt", "late\n")), "done")
    team.agent("judge", "[APPROVED]")
    team.review_loop()
    process, id = team.start()
    wait_until(lambda: [step["output"] for step in team.status(id)["steps"]] == ["draft", "[APPROVED]"])
    hold.released.set()

    assert result_of(process)["approved"]
    assert "after the approval: late.txt" in team.status(id)["warnings"][0]


def test_a_thread_that_a_limit_stopped_is_resumed_after_added_steps(team):
    team.agent("worker", "draft")
    team.agent("critic", "one remark", "another remark")
    team.agent("judge", "[APPROVED]")
    team.review_loop(maxTotalSteps=1)
    id = team.run(code=1)["threadId"]
    for _ in range(2):
        team.cortexfs("thread", "add", id, "critic", code=1)
    team.review_loop()

    assert team.path(team.resume(id)) == ["worker", "critic", "critic", "judge"]
    assert "another remark" in team.heard["judge"][0].prompt
    team.resume(id, code=2)


def test_a_marker_from_before_an_added_step_does_not_approve_it(team):
    team.agent("worker", "draft", write("fixed", "yes"), "mended")
    team.agent("judge", "[APPROVED]", "No.")
    team.review_loop(until(command="test -e fixed", maxIterations=0))
    id = team.run(code=1)["threadId"]
    team.cortexfs("thread", "add", id, "worker", code=1)

    assert team.path(team.resume(id, code=1)) == ["worker", "judge", "worker", "judge"]
    team.cortexfs("replay", team.status(id)["runId"])


def test_a_persons_approval_from_before_an_added_step_is_asked_for_again(team):
    team.agent("worker", "draft", "looked again")
    team.agent("publisher", "published")
    team.agent("critic", "changed it")
    rule = edge("worker", "publisher", {"type": "approval"})
    team.template(["worker", "publisher"], rule, maxTotalSteps=1)
    id = team.run(code=4)["threadId"]
    team.cortexfs("thread", "reply", id, "approve")
    team.resume(id, code=1)
    team.cortexfs("thread", "add", id, "critic", code=1)
    team.template(["worker", "publisher"], rule)

    team.resume(id, code=4)
    team.cortexfs("thread", "reply", id, "approve")
    assert team.path(team.resume(id))[-1] == "publisher"


def test_a_marker_does_not_approve_what_is_added_to_a_child_afterwards(team):
    team.agent("worker", start("one"), append("plan"), WAIT, "draft", "draft")
    team.agent("one", "done", write("fixed", "yes"), "mended")
    team.agent("judge", "[APPROVED]", "No.")
    team.review_loop(until(command="test -e fixed", maxIterations=0))
    id = team.run(code=1)["threadId"]
    (child,) = team.status(id)["children"]
    team.cortexfs("thread", "add", child, "one")

    assert not team.resume(id, code=1)["approved"]
