"""Diff, undo, worktrees, forks and replay."""

from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, edge, git, result_of, until, write


def edit(old, new):
    return Call("Bash", {"command": f"sed -i.bak 's/^{old}$/{new}/' app.txt && rm app.txt.bak"})


def test_diff_and_undo_leave_the_users_own_work_alone(team, repository):
    app = repository / "app.txt"
    app.write_text(app.read_text().replace("line 0\n", "mine, before\n"))
    team.agent("worker", edit("line 10", "theirs"), write("new.txt", "new\n"), "draft")
    team.agent("judge", "[APPROVED]", promptTemplate="{{modifiedFilesWithDiff}}")
    team.review_loop()
    id = team.run()["threadId"]
    assert all(text in team.heard["judge"][0].prompt for text in ("- app.txt\n- new.txt", "+theirs"))
    app.write_text(app.read_text() + "mine, after\n")
    diff = team.cortexfs("thread", "diff", id).stdout
    assert "+theirs" in diff
    assert "mine" not in diff
    team.cortexfs("thread", "undo", id)
    assert (
        app.read_text() == "mine, before\n" + "".join(f"line {n}\n" for n in range(1, 20)) + "mine, after\n"
    )
    assert git(repository, "status", "--porcelain") == " M app.txt\n"


def test_a_thread_that_cannot_write_takes_no_snapshot(team, repository):
    team.agent("worker", Call("Read", {"file_path": "app.txt"}), "read")
    assert team.cortexfs("thread", "diff", team.run(name="worker")["threadId"]).stdout.strip() == ""
    assert not team.home.snapshots.exists()


def test_undo_after_a_kill_needs_force(team, repository):
    hold = Hold()
    team.agent("worker", write("new.txt", "new\n"), hold)
    process, id = team.start("worker")
    hold.wait()
    process.kill()
    process.wait()
    assert "--force" in team.cortexfs("thread", "undo", id, code=2).stderr
    team.cortexfs("thread", "undo", id, "--force")
    assert not (repository / "new.txt").exists()


def test_work_in_a_worktree_reaches_the_checkout_only_on_land(team, repository):
    team.agent("worker", write("new.txt", "new\n"), "done")
    id = team.run("--worktree", name="worker")["threadId"]
    assert not (repository / "new.txt").exists()
    assert "+new" in team.cortexfs("thread", "diff", id).stdout
    team.cortexfs("thread", "land", id)
    assert (repository / "new.txt").read_text() == "new\n"
    assert len(git(repository, "worktree", "list").splitlines()) == 1
    assert "already" in team.cortexfs("thread", "land", id, code=2).stderr


def test_a_worktree_that_was_lost_gets_its_work_back_before_the_review(team, repository):
    team.agent("worker", write("new.txt", "new\n"), "done")
    team.agent("judge", Reply("Down", status=400), Call("Read", {"file_path": "new.txt"}), "[APPROVED]")
    team.review_loop()
    id = team.run("--worktree", code=2)["threadId"]
    (folder,) = team.home.worktrees.glob("*/")
    git(repository, "worktree", "remove", "--force", folder)

    assert "restored from the thread's last snapshot" in team.cortexfs("thread", "resume", id).stderr

    assert team.heard["judge"][-1].tool_results[0].split() == ["1", "new"]
    team.cortexfs("thread", "land", id)
    assert (repository / "new.txt").read_text() == "new\n"


def test_a_lost_worktree_keeps_the_commits_on_its_branch_and_names_what_differs(team, repository):
    team.agent("worker", write("new.txt", "new\n"), "done", "more")
    id = team.run("--worktree", name="worker")["threadId"]
    (folder,) = team.home.worktrees.glob("*/")
    (folder / "app.txt").write_text("mine\n")
    git(folder, "commit", "-m", "Mine", "app.txt")
    git(repository, "worktree", "remove", "--force", folder)

    assert "last snapshot: app.txt\n" in team.cortexfs("thread", "add", id, "worker").stderr
    assert [(folder / name).read_text() for name in ("app.txt", "new.txt")] == ["mine\n", "new\n"]


def test_a_fork_restores_artifact_history_and_files_and_pays_only_for_its_own_steps(team, repository):
    team.agent(
        "worker",
        edit("line 1", "first"),
        "draft one",
        edit("line 2", "second"),
        "draft two",
        persistSession=True,
    )
    team.agent("judge", append("finding"), "Not yet.", append("later"), "[APPROVED]")
    team.review_loop()
    source = team.run()
    team.agent(
        "worker", Call("Read", {"file_path": "app.txt"}), "other draft", persistSession=True, directive="New."
    )
    team.script("judge", "[APPROVED]")
    fork = team.cortexfs.events("thread", "fork", source["threadId"], "--from-step", "3")[-1]
    asked, read = team.heard["worker"][-2:]
    assert asked.texts("assistant") == ["draft one"]
    assert asked.prompt.startswith("New.")
    assert "Not yet." in asked.prompt
    assert "first" in read.tool_results[-1]
    assert "second" not in read.tool_results[-1]
    assert "second" in (repository / "app.txt").read_text()
    assert (team.artifact(fork), fork["accounting"]["calls"]) == ("finding\n", 3)
    assert team.status(fork)["iterationCounts"] == {"judge->worker": 1}
    assert team.cortexfs.json("replay", fork["runId"])["samePath"]
    assert "4 steps" in team.cortexfs("thread", "fork", source["threadId"], "--from-step", "9", code=2).stderr


def test_replay_finds_the_first_prompt_and_the_first_transition_that_differ(team):
    team.agent("worker", "draft", "again")
    team.agent("judge", append("[GOOD ENOUGH]"), "Not yet.", "[APPROVED]")
    team.review_loop(hooks={"onEnd": {"command": "echo >> fired"}})
    run = team.run()["runId"]
    assert "same path through all 4 steps, with the same prompts" in team.cortexfs("replay", run).stdout
    team.agent("judge", directive="Be kind.")
    shown = team.cortexfs("replay", run).stdout
    assert "step 2 (judge)" in shown
    assert "+Be kind." in shown
    team.template(
        ["worker", "judge"], edge("worker", "judge"), edge("judge", "worker", until("[GOOD ENOUGH]"))
    )
    path = team.cortexfs.json("replay", run, code=1)["differences"][-1]
    assert path == {
        "kind": "transition",
        "step": 2,
        "at": "judge",
        "recorded": "go to worker",
        "current": "end: converged",
    }
    assert (len(team.server.requests), (team.home.root / "fired").read_text()) == (5, "\n")


def test_a_thread_can_be_read_cancelled_and_resumed_while_its_worktree_is_set_up(team, repository):
    def set_up(command):
        team.cortexfs.write("config/settings.json", {"workspaces": {str(repository): {"setup": command}}})

    team.agent("worker", Call("Bash", {"command": "cat ready"}), "done")
    set_up("touch begun; sleep 100")
    process = team.cortexfs.start("thread", "run", "worker", "Mend it", "--worktree", "--format", "json")
    id = json_lines(process.stdout.readline())[0]["threadId"]
    wait_until(lambda: list(team.home.worktrees.glob("*/begun")))
    assert team.status(id)["status"] == "running"
    team.cortexfs("thread", "cancel", id)
    assert (result_of(process)["exitCode"], team.status(id)["status"]) == (130, "cancelled")
    set_up("echo prepared > ready")
    team.resume(id)
    assert "prepared" in team.heard["worker"][1].tool_results[0]
    set_up("echo no compiler; exit 3")
    assert "no compiler" in team.status(team.run("--worktree", name="worker", code=2))["note"]


def test_the_diff_of_binary_files_can_be_applied_and_stays_out_of_prompts(team, repository, tmp_path):
    (repository / "old.bin").write_bytes(b"\0old")
    team.agent("worker", Call("Bash", {"command": "printf '\\0\\377new' | tee old.bin > new.bin"}), "done")
    team.agent("judge", "[APPROVED]", promptTemplate="{{modifiedFilesWithDiff}}")
    team.review_loop()
    id = team.run()["threadId"]
    (tmp_path / "patch").write_text(team.cortexfs("thread", "diff", id).stdout)
    team.cortexfs("thread", "undo", id)

    git(repository, "apply", tmp_path / "patch")

    assert [path.read_bytes() for path in repository.glob("*.bin")] == [b"\0\xffnew"] * 2
    assert "Binary files" in team.heard["judge"][0].prompt


def test_the_diff_leaves_out_a_binary_file_whose_secret_became_known_later(team, repository):
    key = "sk-0123456789abcdefghijklmn"
    (repository / "keys.bin").write_bytes(b"\0" + key.encode())
    team.agent("worker", Call("Bash", {"command": "rm keys.bin"}), "done")
    id = team.run(name="worker")["threadId"]

    shown = team.cortexfs("thread", "diff", id, env={"OPENAI_API_KEY": key})

    assert not shown.stdout
    assert "keys.bin changed, and is not shown" in shown.stderr
