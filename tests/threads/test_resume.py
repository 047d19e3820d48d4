"""Threads that are killed, cancelled or fail, and then go on."""

import random
import re
import shutil
import signal
import threading
import time

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, edge, result_of, write

KILLS = 50


def test_a_relay_killed_at_50_points_loses_no_step_and_repeats_no_effect(team, workspace):
    team.agent("worker", persistSession=True)
    team.agent("judge")
    going = {"type": "output_not_contains", "pattern": "last"}
    relay = edge("worker", "judge", going), edge("judge", "worker", going)
    team.template(["worker", "judge"], *relay, maxTotalSteps=1000)
    spared = threading.Event()

    @team.server.respond
    def pass_the_baton(request):
        number = 1 + max(map(int, re.findall(r"baton (\d+)", request.prompt)), default=0)
        if request.after_tool:
            return f"baton {number}" + ", the last" * spared.is_set()
        return Call("Bash", {"command": f"echo {number} >> effects"})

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
    spared.set()
    assert result_of(process)["exitCode"] == 0
    outputs = [step["output"].removesuffix(", the last") for step in team.status(id)["steps"]]
    assert outputs == [f"baton {n + 1}" for n in range(len(outputs))]
    assert len(outputs) > 5
    effects = (workspace / "effects").read_text().split()
    assert len(effects) == len(set(effects))
    answers = {
        r.reply.text.removesuffix(", the last"): r.tool_results[-1]
        for r in team.server.requests
        if r.reply and r.after_tool
    }
    assert all(
        "interrupted" in answers[f"baton {n}"] for n in range(1, len(outputs) + 1) if str(n) not in effects
    )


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


def test_each_copy_of_a_thread_that_went_on_in_two_homes_resumes_with_its_own_artifact(team, tmp_path):
    failure = Reply("not now", status=400)
    team.agent("worker", failure, append("here"), "draft")
    team.agent("judge", failure, failure, "[APPROVED]", "[APPROVED]")
    team.review_loop()
    id = team.run(code=2)["threadId"]
    elsewhere = shutil.copytree(team.home.root, tmp_path / "elsewhere")
    team.resume(id, code=2)
    team.script("worker", write(elsewhere / "tmp" / "threads" / id / "artifact.md", "there\n"), "draft")
    team.resume(id, "--home", elsewhere, code=2)
    team.cortexfs("data", "merge", elsewhere)
    (branch,) = team.home.sessions.glob("ses_*.*")
    artifact = team.home.thread_folders / id / "artifact.md"
    team.resume(id + branch.suffix)
    assert artifact.read_text() == "there\n"
    team.resume(id)
    assert artifact.read_text() == "here\n"


def test_a_question_of_a_detached_thread_waits_across_a_kill(team):
    team.agent("worker", Call("AskUserQuestion", {"questions": [{"question": "Which port?"}]}), "draft")
    team.template(["worker"])
    server = team.cortexfs.serve()
    id = team.cortexfs.json("thread", "run", "flow", "Serve it", "--detach")["threadId"]
    wait_until(lambda: team.status(id)["status"] == "waiting")
    server.process.kill()
    server.process.wait()
    team.cortexfs.serve()
    assert team.status(id)["status"] == "waiting"
    team.cortexfs("thread", "reply", id, "Port 8081")
    wait_until(lambda: team.status(id)["status"] == "completed")
    assert "Port 8081" in team.heard["worker"][1].tool_results[0]
