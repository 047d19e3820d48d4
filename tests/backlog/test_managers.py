import json
import re
import threading

import pytest

from cortexfs.reports.threads import active_threads
from cortexfs.runtime.api.tasks import ByTask, task_checkpoints
from tests.backlog.crew import by_job, checkpoint, in_turn, seated, worker
from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.repositories import contents, git, repository

WAIT = Call("thread_wait", {})


@pytest.fixture(autouse=True)
def crew(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())


def add(*names, template="main", **needs):
    subtasks = [
        {"key": name, "text": f"job:{name}", "template": template, "depends_on": needs.get(name, [])}
        for name in names
    ]
    return Call("backlog_add", {"subtasks": subtasks})


def id_of(name, request):
    return re.findall(rf"(\w{{8}})(?: is \w+)?: job:{name}\b", request.text)[-1]


def verdict(name, given="accepted", note="Checked.", tool="backlog_verdict"):
    return lambda request: Call(tool, {"child": id_of(name, request), "verdict": given, "note": note})


def ledger(tasks, id):
    return json.loads((tasks.folder / "manager" / id / "ledger.json").read_text())["children"]


@pytest.mark.parametrize("seat", ["api", "claude"], indirect=True)
def test_a_manager_outlasts_a_rejection_a_rotation_and_a_kill(
    tasks, cortexfs, workspace, home, model_server, seat
):
    repository(workspace)
    tasks.settings(managerRotateSteps=2)
    reached, prompts = threading.Event(), []

    def c_hangs_at_first(request):
        if not reached.is_set():
            reached.set()
            model_server.closing.wait()
        return "Done." if request.after_tool else Call("Bash", {"command": "cat a.txt > c.txt"})

    def noting(reply):
        return lambda request: prompts.append(request.text) or (reply(request) if callable(reply) else reply)

    manager = in_turn(
        *(add("a", "b", "c", c=["a"]), WAIT, noting(checkpoint("Split in three.")), WAIT),
        *(verdict("a", "rejected", "Too short."), verdict("b"), checkpoint("Rejected a."), WAIT),
        *(noting(verdict("a")), checkpoint("Accepted a."), WAIT),
        *(
            verdict("c"),
            Call("Bash", {"command": "cat a.txt b.txt c.txt"}),
            noting(checkpoint("Finished.")),
            "Done.",
        ),
    )
    model_server.respond(seated(seat, by_job(top=manager, c=c_hangs_at_first)))
    server = cortexfs.serve()
    top = tasks.add("job:top", template="manager")
    assert reached.wait(120)
    wait_until(lambda: "step 3" in git(home.root, "log", "--format=%s"))
    server.process.kill()
    server.process.wait()
    server = cortexfs.serve()
    tasks("run")

    assert set(tasks.states().values()) == {"done"}
    assert "checkpoint gate (DR-0017):" in prompts[0]
    assert "Go on from the remaining plan." in prompts[1]
    assert "Too short." not in prompts[1]
    assert "a\nb\na" in prompts[2]
    assert sorted((c["verdict"], c["rework_round"]) for c in ledger(tasks, top).values()) == [
        ("accepted", 0),
        ("accepted", 0),
        ("accepted", 1),
    ]
    story = git(home.root, "log", "-p", "--reverse", "--", f"context/projects/app/manager/{top}/artifact.md")
    assert re.findall(r"^\+(\w.*)", story, re.MULTILINE) == [
        "Split in three.",
        "Rejected a.",
        "Accepted a.",
        "Finished.",
    ]
    assert re.search(rf"Checkpoint app/{top}, step 1: waiting for \w+", story)
    assert "+Finished." in server.get(f"/v1/tasks/{top}/checkpoints")[0]["diff"]
    assert list(contents(workspace)) == ["README.md"]
    tasks("land")
    assert sorted(contents(workspace)) == ["README.md", "a.txt", "b.txt", "c.txt"]


def test_a_child_that_ends_before_the_manager_suspends_still_wakes_it(tasks, workspace, model_server):
    repository(workspace)

    def wait_too_late(request):
        wait_until(lambda: tasks.states()["job:a"] == "delivered")
        return WAIT

    manager = in_turn(add("a"), checkpoint("Planned."), wait_too_late, "Waiting.", verdict("a"), "Done.")
    model_server.respond(by_job(top=manager))
    tasks.add("job:top", template="manager")
    tasks("run")
    assert tasks.states() == {"job:top": "done", "job:a": "done"}


def test_twelve_children_that_end_together_are_all_delivered(tasks, workspace, model_server):
    repository(workspace)
    names, together = [f"n{number}" for number in range(12)], threading.Barrier(12)

    def judge_all(request):
        assert [request.prompt.count(f"is done: job:{name}\n") for name in names] == [1] * 12
        return [verdict(name)(request) for name in names]

    def child(request):
        together.wait(120)
        return "Done."

    halves = [add(*names[:6]), add(*names[6:], template="explorer")]  # One agent runs eight at most.
    manager = in_turn(halves, checkpoint("Planned."), WAIT, judge_all, "Done.")
    tasks.settings(backlog={"maxConcurrent": 13}, cortex={"maxConcurrentTasks": 13})
    model_server.respond(by_job(top=manager, **dict.fromkeys(names, child)))
    tasks.add("job:top", template="manager")
    tasks("run")
    assert list(tasks.states().values()) == ["done"] * 13


def test_a_manager_that_gives_no_verdict_is_reminded_once_then_blocked(tasks, workspace, model_server):
    repository(workspace)
    model_server.respond(by_job(top=in_turn(add("a"), checkpoint("Planned."), WAIT, "All done.", "Really.")))
    tasks.add("job:top", template="manager")
    tasks("run", code=1)
    assert "cannot be completed yet" in model_server.requests[-1].prompt
    assert (tasks.states(), tasks("diff").stdout) == ({"job:top": "blocked", "job:a": "delivered"}, "")


def test_a_child_is_blocked_after_two_rounds_of_rework(tasks, model_server):
    rounds = [step for n in range(2) for step in (verdict("a", "rejected", f"No {n}."), checkpoint(n), WAIT)]
    manager = in_turn(
        add("a"), checkpoint("Planned."), WAIT, *rounds, verdict("a", "rejected"), "Did without."
    )
    model_server.respond(by_job(top=manager))
    top = tasks.add("job:top", template="manager")
    tasks("run", code=1)
    assert tasks.states() == {"job:top": "done", "job:a": "blocked"}
    (entry,) = ledger(tasks, top).values()
    assert (entry["kind"], entry["verdict"], entry["rework_round"]) == ("blocked", "rejected", 2)


def test_a_deadlock_wakes_the_manager_once_and_a_person_can_end_it(tasks, model_server):
    abort = Call("thread_abort", {"kind": "blocked-external", "diagnosis": "No access."})
    manager = in_turn(
        *(add("a", "b", b=["a"]), checkpoint("Planned."), WAIT),
        *(checkpoint("Nothing I can do."), WAIT),
        *(verdict("a"), checkpoint("Accepted a."), WAIT, verdict("b"), "Done."),
    )
    model_server.respond(by_job(top=manager, a=in_turn(abort, worker, worker)))
    tasks.add("job:top", template="manager")
    tasks("run", code=1)
    assert model_server.requests[-1].text.count("Deadlock") == 1
    asked = len(model_server.requests)
    tasks("run")
    assert len(model_server.requests) == asked
    tasks("unblock", next(id for id, task in tasks.all().items() if task["text"] == "job:a"))
    tasks("run")
    assert set(tasks.states().values()) == {"done"}


def test_a_tree_stops_at_its_cost_limit(tasks, model_server):
    tasks.settings(backlog={"maxTreeCostUsd": 0.001})
    model_server.respond(by_job(top=in_turn(add("a"), checkpoint("Planned."), WAIT)))
    top = tasks.add("job:top", template="manager")
    tasks("run", code=1)
    assert "maxTreeCostUsd" in tasks.all()[top]["blocked-by"]


def test_a_task_with_no_template_is_woken_after_its_wait(tasks, home, model_server):
    id = tasks.json("add", "--project", "app", "--text", "job:top", "--done-when", "it works")["id"]
    start = Call("thread_start", {"template": "main", "message": "job:part"})

    def part(request):
        wait_until(lambda: any(row.status == "waiting" for row in active_threads(home)))
        return "The part is made."

    def note(request):
        return Call("Bash", {"command": f"echo plan >> {home.thread_folders}/$CORTEX_THREAD_ID/artifact.md"})

    model_server.respond(by_job(top=in_turn(start, note, WAIT, "All done."), part=part))
    tasks("run")
    assert tasks.all()[id]["state"] == "done"
    assert "The part is made." in model_server.requests[-1].prompt


def test_accepting_a_child_that_was_completed_in_mid_edit_says_that_nothing_was_merged(
    tasks, workspace, model_server
):
    repository(workspace)
    told = []

    def completed_by_hand(request):
        id = next(id for id, task in tasks.all().items() if task["text"] == "job:a")
        tasks.cli("task", "complete", id)
        return "Done."

    def finish(request):
        told.append(request.tool_results[-1])
        return "Done."

    child = in_turn(worker, completed_by_hand)
    manager = in_turn(add("a"), checkpoint("Planned."), WAIT, verdict("a"), finish)
    model_server.respond(by_job(top=manager, a=child))
    tasks.add("job:top", template="manager")
    tasks("run")
    assert "not merged" in told[0]
    assert [(task["text"], task["stranded"]) for task in tasks.json("list")] == [("job:a", True)]


def test_a_manager_below_a_manager_is_judged_like_any_child(tasks, workspace, model_server):
    repository(workspace)
    own_edit = Call("Bash", {"command": "cat a.txt > mid.txt"})
    mid = in_turn(add("a"), checkpoint("Planned."), WAIT, verdict("a"), "Done.", own_edit, "Done.")
    top = in_turn(
        *(add("mid", template="manager"), checkpoint("Planned."), WAIT),
        *(verdict("mid", "rejected", "Copy it."), checkpoint("Rejected."), WAIT, verdict("mid"), "Done."),
    )
    model_server.respond(by_job(top=top, mid=mid))
    tasks.add("job:top", template="manager")
    tasks("run")
    assert (tasks.json("list"), git(workspace, "show", "cortex/app:mid.txt")) == ([], "a")


def test_checkpoints_mask_a_secret_that_became_known_after_their_commit(
    tasks, home, model_server, monkeypatch
):
    key = "zq7-0123456789abcdefghijklmnop"
    # Git cuts the heading of a hunk short, as we do a task's title.
    lines = [f"Use {'.' * 56} {key}", *(f"- {number}" for number in range(5))]
    manager = in_turn(add("a"), checkpoint("\n".join(lines)), WAIT, verdict("a"), checkpoint("End"), "Done.")
    model_server.respond(by_job(top=manager))
    top = tasks.add(f"job:top {key} {'.' * 15} {key}", template="manager")
    tasks("run")
    assert key in git(home.root, "log", "-p")
    monkeypatch.setenv("SHOP_API_KEY", key)
    last, first = task_checkpoints.function(home, ByTask(top))
    assert "+End" in last.diff
    for text in (first.message, first.diff, last.diff):
        assert "[masked secret]" in text
        assert key[:8] not in text
