"""The `thread` commands, with no server."""

import json
from pathlib import Path

from tests.support.model_server import Call, Reply


def write(path, content):
    return Call("Write", {"file_path": path, "content": content})


def run(cortexfs, *options, code=0):
    return cortexfs.events("thread", "run", "coder-review", "fix it", *options, code=code)[-1]["threadId"]


def test_a_review_loop_and_its_record(cortexfs, model):
    model.script("Made.", "Add a test.", "Added.", "Good.\n[APPROVED]")
    done = cortexfs("thread", "run", "coder-review", "fix it")
    assert done.stdout == "Good.\n[APPROVED]\n"
    assert "Step 3: coder:retry" in done.stderr
    assert "completed, approved (converged)" in done.stderr
    (row,) = cortexfs.json("thread", "list")
    status = cortexfs.json("thread", "status", row["id"])
    assert f"Artifact: {status['artifactPath']}" in done.stderr
    assert Path(status["artifactPath"]).exists()
    assert [(step["agent"], step["stage"], step["costUsd"]) for step in status["steps"]][:2] == [
        ("coder", "implement", 0.00045),
        ("reviewer", None, 0.00045),
    ]
    assert "Add a test." in cortexfs("thread", "status", row["id"]).stdout
    assert "coder-review" in cortexfs("thread", "list").stdout
    assert cortexfs.events("thread", "watch", row["id"])[-1]["stopReason"] == "converged"


def test_without_approval_it_says_so_and_exits_1(cortexfs, model):
    model.respond("Not yet.")
    assert "not approved" in cortexfs("thread", "run", "coder-review", "fix it", code=1).stderr


def test_after_a_kill_the_thread_resumes_at_its_step(cortexfs, model):
    model.script("Made.", Reply("Hm", broken="hang"), "[APPROVED]")
    process = cortexfs.start("thread", "run", "coder-review", "fix it", "--format", "json")
    thread = json.loads(process.stdout.readline())["threadId"]
    model.wait_for(2)
    process.kill()
    process.wait()
    assert cortexfs.json("thread", "status", thread)["stopReason"] == "interrupted"
    said = cortexfs("thread", "resume", thread).stderr
    assert "Step 2: reviewer, continued" in said
    assert "approved (converged)" in said
    assert "in this run" in said
    assert len(model.requests) == 3


def test_add_gives_one_more_step(cortexfs, model):
    model.script("Made.", "[APPROVED]", "It is safe.")
    thread = run(cortexfs)
    assert cortexfs("thread", "add", thread, "explorer", "is it safe?").stdout == "It is safe.\n"
    assert cortexfs.json("thread", "status", thread)["steps"][-1]["agent"] == "explorer"


def test_diff_and_undo_leave_the_users_work(cortexfs, model, repository):
    (repository / "mine.txt").write_text("uncommitted\n")
    model.script(write("new.txt", "made\n"), "Made.", "[APPROVED]")
    thread = run(cortexfs)
    patch = cortexfs("thread", "diff", thread).stdout
    assert "+made" in patch
    assert "mine.txt" not in patch
    assert cortexfs("thread", "undo", thread).stdout == "new.txt\n"
    assert sorted(path.name for path in repository.glob("*.txt")) == ["a.txt", "mine.txt"]


def test_a_worktree_reaches_the_checkout_only_by_landing(cortexfs, model, repository):
    model.script(write("new.txt", "made\n"), "Made.", "[APPROVED]")
    thread = run(cortexfs, "--worktree")
    assert not (repository / "new.txt").exists()
    assert cortexfs.json("thread", "land", thread)["paths"] == ["new.txt"]
    assert (repository / "new.txt").read_text() == "made\n"


def test_a_fork_runs_only_the_later_steps(cortexfs, model, repository):
    model.script("Made.", "[APPROVED]", "Again.\n[APPROVED]")
    thread = run(cortexfs)
    fork = cortexfs.events("thread", "fork", thread, "--from-step", "2")[-1]["threadId"]
    assert cortexfs.json("thread", "status", fork)["forkedFrom"] == thread
    assert len(model.requests) == 3


def test_agents_and_templates_are_listed(cortexfs):
    cortexfs.define("agents", "private", {"hidden": True})
    agents = [agent["name"] for agent in cortexfs.json("thread", "agents")]
    assert "main" in agents
    assert "private" not in agents
    cortexfs.define("templates", "torn", {"agents": ["nobody"]})
    listed = cortexfs("thread", "templates")
    assert "coder, reviewer" in listed.stdout
    assert "Left out: torn." in listed.stderr
