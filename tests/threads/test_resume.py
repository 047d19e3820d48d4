"""Threads that are killed, cancelled or fail, and then go on."""

import random
import re
import shutil
import signal
import time

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, edge, result_of

KILLS = 50
STEPS = 80


def test_a_relay_killed_at_50_points_loses_no_step_and_repeats_no_effect(team, workspace):
    team.agent("worker", persistSession=True)
    team.agent("judge")
    team.template(["worker", "judge"], edge("worker", "judge"), edge("judge", "worker"), maxTotalSteps=STEPS)

    @team.server.respond
    def pass_the_baton(request):
        number = 1 + max(map(int, re.findall(r"baton (\d+)", request.prompt)), default=0)
        return (
            f"baton {number}"
            if request.after_tool
            else Call("Bash", {"command": f"echo {number} >> effects"})
        )

    seeded = random.Random(50)
    process, id = team.start()
    (journal,) = team.home.sessions.glob("*/journal.jsonl")
    for _ in range(KILLS):
        # The point is set by the record's growth, so that it does not depend on the machine's speed.
        size = journal.stat().st_size + seeded.randrange(5000)
        while journal.stat().st_size < size and process.poll() is None:
            time.sleep(0.0002)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        process = team.cortexfs.start("thread", "resume", id, "--format", "json")
        assert json_lines(process.stdout.readline())[0]["type"] == "run_started"
    assert result_of(process)["stopReason"] == "max_iterations"
    assert [step["output"] for step in team.status(id)["steps"]] == [f"baton {n + 1}" for n in range(STEPS)]
    effects = (workspace / "effects").read_text().split()
    assert len(effects) == len(set(effects))
    answers = {r.reply.text: r.tool_results[-1] for r in team.server.requests if r.reply and r.after_tool}
    assert all("interrupted" in answers[f"baton {n}"] for n in range(1, STEPS + 1) if str(n) not in effects)


def test_a_killed_thread_is_failed_and_resumes_without_its_finished_steps_or_hooks(team):
    hold = Hold()
    team.agent("worker", append("the notes"), "draft")
    team.agent("judge", hold, "[APPROVED]")
    team.review_loop(
        hooks={point: {"command": f"echo {point} >> fired"} for point in ("onStart", "onTransition")}
    )
    process, id = team.start()
    hold.wait()
    process.kill()
    process.wait()
    status = team.status(id)
    assert (status["status"], status["stopReason"]) == ("failed", "interrupted")
    shutil.rmtree(team.home.thread_folders)
    result = team.resume(id)
    assert (team.path(result), team.artifact(result)) == (["worker", "judge"], "the notes\n")
    assert (team.home.root / "fired").read_text() == "onStart\nonTransition\n"
    assert "nothing to resume" in team.cortexfs("thread", "resume", id, code=2).stderr


def test_a_hook_that_was_cut_off_is_not_run_again(team):
    team.agent("worker", "draft")
    team.template(["worker"], hooks={"onEnd": {"command": "echo once >> fired; sleep 100"}})
    process, id = team.start()
    wait_until((team.home.root / "fired").exists)
    process.kill()
    process.wait()
    assert team.resume(id)["text"] == "draft"
    assert (team.home.root / "fired").read_text() == "once\n"


def test_a_cancelled_thread_exits_130_and_can_go_on(team):
    hold = Hold()
    team.agent("worker", hold, "draft")
    team.template(["worker"])
    process, id = team.start()
    hold.wait()
    team.cortexfs("thread", "cancel", id)
    assert (result_of(process)["status"], process.returncode) == ("cancelled", 130)
    assert team.status(id)["status"] == "cancelled"
    assert team.path(team.resume(id)) == ["worker"]


def test_a_timeout_exits_3(team):
    team.agent("worker", Reply("late", delay=60))
    team.template(["worker"])
    status = team.status(team.run("--timeout", "0.3", code=3))
    assert (status["status"], status["stopReason"]) == ("failed", "timeout")


def test_a_failed_step_goes_on_in_its_own_session(team):
    team.agent("worker", Call("Glob", {"pattern": "*"}), Reply("bad request", status=400), "draft")
    team.template(["worker"])
    failed = team.run(code=2)
    assert failed["status"] == "failed"
    assert team.resume(failed["threadId"])["text"] == "draft"
    assert team.heard["worker"][2].turns == team.heard["worker"][1].turns
