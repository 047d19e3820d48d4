"""Child threads, thread_wait and the checkpoint gate."""

import re

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, artifact_in, edge, result_of

WAIT = Call("thread_wait")


def start(name):
    return Call("thread_start", {"template": name, "message": f"A job for {name}"})


def started(request):
    return re.findall(r"thr_[0-9a-f]+", " ".join(request.tool_results))


def lead(team, *script, **fields):
    team.agent("lead", *script, persistSession=True, directive="You lead.")
    team.template(["lead"], **fields)


def test_the_gate_wants_new_content_and_a_touch_is_not_enough(team):
    def touch(request):
        return Call("Bash", {"command": f"touch '{artifact_in(request)}'"})

    lead(team, WAIT, touch, WAIT, append("plan"), WAIT, "done")
    team.run()
    first, _, second, _, third = team.heard["lead"][-1].tool_results
    assert [text.startswith("checkpoint gate (DR-0017):") for text in (first, second, third)] == [
        True,
        True,
        False,
    ]


def test_deleting_the_artifact_is_no_checkpoint(team):
    def delete(request):
        return Call("Bash", {"command": f"rm '{artifact_in(request)}'"})

    team.agent("planner", append("plan"), "planned")
    team.agent("lead", delete, WAIT, "done")
    team.template(["planner", "lead"], edge("planner", "lead"))
    team.run()
    assert team.heard["lead"][-1].tool_results[-1].startswith("checkpoint gate")


def test_a_parent_waits_for_its_children_and_wakes_in_its_own_session(team):
    one, two = Hold("result one"), Hold(Reply("two broke", status=400))
    lead(team, [start("one"), start("two")], append("plan"), WAIT, WAIT, "all done")
    team.agent("one", one)
    team.agent("two", two)
    process, id = team.start()
    wait_until(lambda: team.status(id)["status"] == "waiting")
    one.released.set()
    wait_until(lambda: "result one" in str(team.status(id)["metadata"]))
    assert team.status(id)["status"] == "waiting"
    two.released.set()
    assert result_of(process)["text"] == "all done"
    woken, refused = team.heard["lead"][-2:]
    assert all(words in woken.prompt for words in ("result one", "two broke"))
    assert "You lead." not in woken.prompt
    assert refused.tool_results[-1].startswith("checkpoint gate")


def test_an_explicit_wait_ignores_other_children_and_ids_that_are_not_live(team):
    one, two = Hold("result one"), Hold("result two")

    def wait_for_the_first(request):
        return Call("thread_wait", {"on_threads": [started(request)[0]] * 2 + ["thr_00000000"]})

    def cancel_the_second(request):
        team.cortexfs("thread", "cancel", started(request)[1])
        return "all done"

    lead(team, [start("one"), start("two")], append("plan"), wait_for_the_first, cancel_the_second)
    team.agent("one", one)
    team.agent("two", two)
    process, id = team.start()
    wait_until(lambda: team.status(id)["status"] == "waiting")
    one.released.set()
    assert result_of(process)["text"] == "all done"
    assert team.status(started(team.heard["lead"][-1])[1])["status"] == "cancelled"


def test_a_wait_for_nothing_goes_on_and_only_a_task_can_be_split(team):
    split = Call("thread_split", {"subtasks": [{"text": "half"}]})
    team.agent("lead", split, append("plan"), Call("thread_wait", {"on_tasks": []}), "done")
    team.agent("judge", "seen")
    team.template(["lead", "judge"], edge("lead", "judge"))
    assert team.path(team.run()) == ["lead", "judge"]
    assert "none to split" in team.heard["lead"][1].tool_results[0]


def test_children_that_were_killed_with_their_parent_resume_with_it(team):
    hold = Hold()
    lead(team, start("one"), append("plan"), WAIT, "all done")
    team.agent("one", hold, "result one")
    process, id = team.start()
    hold.wait()
    wait_until(lambda: team.status(id)["status"] == "waiting")
    process.kill()
    process.wait()
    team.cortexfs("doctor", "--repair", code=None)
    assert team.status(id)["stopReason"] == "interrupted"
    assert team.resume(id)["text"] == "all done"
    assert team.heard["lead"][-1].prompt.count("result one") == 1


def test_a_child_that_needs_an_approval_wakes_its_parent_after_it(team):
    lead(team, start("gated"), append("plan"), WAIT, "all done")
    team.agent("one", "result one")
    team.template(["one"], edge("one", [], {"type": "approval"}), name="gated")
    id = team.run(code=4)["threadId"]
    team.cortexfs.serve()
    team.cortexfs("thread", "reply", started(team.heard["lead"][-1])[0], "approve")
    wait_until(lambda: team.status(id)["status"] == "completed")
    assert "result one" in team.heard["lead"][-1].prompt


def test_a_parents_cap_binds_its_children(team):
    lead(team, start("one"), "started", maxTotalCostUsd=0.002)
    team.agent("one", *[Call("Glob", {"pattern": "*"})] * 20)
    team.cortexfs("thread", "run", "flow", "Go", code=None)
    assert 5 <= len(team.server.requests) <= 6


def test_waiting_does_not_escape_the_step_limit(team):
    lead(team, start("one"), append("plan"), WAIT, maxTotalSteps=1)
    team.agent("one", Reply("late", delay=60))
    assert team.run(code=1)["stopReason"] == "max_iterations"
    assert team.status(started(team.heard["lead"][-1])[0])["status"] == "cancelled"
