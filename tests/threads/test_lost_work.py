"""Work that was undone, landed or lost with its worktree is never taken to be there."""

import os
import shutil

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold, append, edge, git, result_of, until, write
from tests.threads.test_children import WAIT, start

DOWN = Reply("Down", status=400)
READ = Call("Read", {"file_path": "new.txt"})


def lose_worktree(team):
    (folder,) = team.home.worktrees.glob("*/")
    shutil.rmtree(folder)
    return folder


def work_by_a_child(team, *review, code):
    """The child writes only once its parent's step has ended, so none of the parent's snapshots has it."""
    team.agent("lead", start("one"), append("plan"), WAIT, "done")
    team.agent("one", hold := Hold(write("new.txt", "new\n")), "written")
    team.agent("judge", *review)
    team.template(["lead", "judge"], edge("lead", "judge"), edge("judge", "lead", until()))
    process = team.cortexfs.start("thread", "run", "flow", "Go", "--worktree", "--format", "json")
    hold.wait()
    id = team.cortexfs.json("thread", "list")[-1]["id"]
    wait_until(lambda: team.status(id)["status"] == "waiting")
    hold.released.set()
    assert result_of(process)["exitCode"] == code
    return id


def test_an_undone_thread_is_not_resumed_without_its_work(team, repository):
    team.agent("worker", write("new.txt", "new\n"), "done")
    team.agent("judge", DOWN, "[APPROVED]")
    team.review_loop()
    id = team.run(code=2)["threadId"]
    team.cortexfs("thread", "undo", id)

    assert "thread fork" in team.cortexfs("thread", "resume", id, code=2).stderr
    assert "undone" in team.cortexfs("thread", "status", id).stdout


def test_an_agent_added_after_an_undo_is_told_and_its_step_can_be_resumed(team, repository):
    team.agent("worker", write("new.txt", "new\n"), "done", write("other.txt", "other\n"), DOWN, "again")
    id = team.run(name="worker")["threadId"]
    team.cortexfs("thread", "undo", id)

    team.cortexfs("thread", "add", id, "worker", code=2)
    assert "undid" in team.heard["worker"][-1].prompt
    team.resume(id)

    assert not team.status(id)["undone"]
    assert team.cortexfs.json("thread", "undo", id)["paths"] == ["other.txt"]


def test_landing_a_lost_worktree_brings_its_work_back_first(team, repository):
    team.cortexfs.write("config/settings.json", {"workspaces": {str(repository): {"setup": "touch built"}}})
    team.agent("worker", write("new.txt", "new\n"), "done")
    id = team.run("--worktree", name="worker")["threadId"]
    lose_worktree(team)

    assert "last snapshot" in team.cortexfs("thread", "land", id, code=2).stderr
    assert team.cortexfs.json("thread", "land", id)["paths"] == ["new.txt"]


def test_a_setup_that_edits_a_tracked_file_does_not_keep_the_work_from_coming_back(team, repository):
    setup = {"setup": "echo locked >> app.txt"}
    team.cortexfs.write("config/settings.json", {"workspaces": {str(repository): setup}})
    team.agent("worker", write("new.txt", "new\n"), "done", "more")
    id = team.run("--worktree", name="worker")["threadId"]
    folder = lose_worktree(team)

    team.cortexfs("thread", "add", id, "worker")

    assert (folder / "new.txt").exists()


def test_a_lost_worktree_gets_a_childs_work_back(team, repository):
    id = work_by_a_child(team, DOWN, READ, "[APPROVED]", code=2)
    lose_worktree(team)
    team.resume(id)
    assert team.heard["judge"][-1].tool_results[0].split() == ["1", "new"]


def test_a_fork_has_what_a_child_wrote_before_its_step(team, repository):
    id = work_by_a_child(team, "[APPROVED]", READ, "[APPROVED]", code=0)
    team.cortexfs("thread", "fork", id, "--from-step", "3")
    assert team.heard["judge"][-1].tool_results[0].split() == ["1", "new"]


def test_a_child_does_no_work_that_its_parents_landing_would_strand(team, repository):
    team.agent("lead", start("gated"), "started")
    team.agent("one", write("new.txt", "new\n"), "draft", "more")
    team.template(["one"], edge("one", [], {"type": "approval"}), name="gated")
    id = team.run("--worktree", name="lead")["threadId"]
    (child,) = team.status(id)["children"]

    assert f"{child} is waiting" in team.cortexfs("thread", "land", id, code=2).stderr
    team.cortexfs("thread", "cancel", child)
    team.cortexfs("thread", "land", id)

    for command in (["resume", child], ["undo", child], ["reply", child, "More"]):
        assert f"{id} has been landed" in team.cortexfs("thread", *command, code=2).stderr


def test_a_childs_work_is_not_undone_under_its_parents_step(team, repository):
    team.agent("lead", start("one"), append("plan"), WAIT, hold := Hold())
    team.agent("one", write("new.txt", "new\n"), "written")
    team.template(["lead"])
    process, id = team.start()
    hold.wait()
    (child,) = team.status(id)["children"]
    wait_until(lambda: team.status(child)["status"] == "completed")

    assert f"{id} is at work" in team.cortexfs("thread", "undo", child, code=2).stderr
    hold.released.set()
    result_of(process)


def test_a_fork_that_cannot_restore_the_files_names_no_thread_to_resume(team):
    team.agent("worker", write("new.txt", "new\n"), "done")
    id = team.run(name="worker")["threadId"]
    refusal = team.cortexfs("thread", "fork", id, "--from-step", "1", code=2).stderr
    assert "git init" in refusal
    assert "thread resume" not in refusal


COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.invalid commit -qm Work"


def test_a_lost_worktree_gets_back_what_was_changed_after_a_commit(team, repository):
    work = f"echo draft | tee new.txt > scrap.txt && {COMMIT} && echo final > new.txt && rm scrap.txt"
    team.agent("worker", Call("Bash", {"command": work}), "done")
    team.agent("judge", DOWN, READ, "[APPROVED]")
    team.review_loop()
    id = team.run("--worktree", code=2)["threadId"]
    folder = lose_worktree(team)

    team.resume(id)

    assert team.heard["judge"][-1].tool_results[0].split() == ["1", "final"]
    assert git(folder, "status", "--short").split() == ["M", "new.txt", "D", "scrap.txt"]


def test_a_later_commit_stands_in_a_workspace_below_the_repositorys_top(team, repository):
    (repository / "part").mkdir()
    (repository / "part" / "own.txt").write_text("old\n")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Part")
    team.agent("worker", write("new.txt", "new\n"), "done", "more")
    id = team.cortexfs.events("thread", "run", "worker", "Go", "--worktree", cwd=repository / "part")[-1][
        "threadId"
    ]
    (part,) = team.home.worktrees.glob("*/part")
    (part / "own.txt").write_text("mine\n")
    git(part, "commit", "-qam", "Mine")
    lose_worktree(team)

    team.cortexfs("thread", "add", id, "worker")

    assert [(part / name).read_text() for name in ("own.txt", "new.txt")] == ["mine\n", "new\n"]


def test_a_restore_that_is_killed_is_done_again(team, repository, tmp_path):
    team.agent("worker", write("new.txt", "new\n"), "done")
    team.agent("judge", DOWN, READ, "[APPROVED]")
    team.review_loop()
    id = team.run("--worktree", code=2)["threadId"]
    lose_worktree(team)
    killer = tmp_path / "bin" / "git"
    killer.parent.mkdir()
    killer.write_text(
        f'#!/bin/sh\ncase "$*" in *checkout-index*) rm "$0"; kill -9 $PPID; exit;; esac\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    killer.chmod(0o755)
    team.cortexfs("thread", "resume", id, env={"PATH": f"{killer.parent}:{os.environ['PATH']}"}, code=-9)

    team.resume(id)

    assert team.heard["judge"][-1].tool_results[0].split() == ["1", "new"]
    assert "last snapshot" in team.status(id)["warnings"][0]
    assert "last snapshot" not in team.cortexfs("thread", "land", id).stderr


def test_commits_that_were_undone_do_not_come_back_with_a_lost_worktree(team, repository):
    team.agent("worker", Call("Bash", {"command": f"echo new > new.txt && {COMMIT}"}), "done")
    team.script("worker", write("more.txt", "more\n"), "done", "looked")
    id = team.run("--worktree", name="worker")["threadId"]
    (folder,) = team.home.worktrees.glob("*/")
    (folder / "mine.txt").write_text("mine\n")
    team.cortexfs("thread", "add", id, "worker")
    team.cortexfs("thread", "undo", id)
    lose_worktree(team)

    team.cortexfs("thread", "add", id, "worker")

    assert sorted(path.name for path in folder.glob("*.txt")) == ["app.txt", "mine.txt"]
