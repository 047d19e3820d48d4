"""A person goes on working, in Git and in `TASKS.yaml`, between and during tasks."""

import os
from pathlib import Path

import pytest

from cortexfs.reports.threads import active_threads
from tests.backlog.crew import by_job, in_turn, worker
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.support.repositories import commit, contents, git, repository

ABORT = Call("thread_abort", {"kind": "blocked-external", "diagnosis": "Stuck."})


@pytest.fixture(autouse=True)
def crew(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    model_server.respond(worker)
    repository(workspace)


def shell(command):
    return Call("Bash", {"command": command})


def finish(tasks, name):
    tasks.add(f"job:{name}")
    tasks("run")


@pytest.fixture
def blocked(tasks, model_server):
    """A task whose worktree holds the file `draft`."""
    id = tasks.add("job:a")
    model_server.script(shell("echo draft > draft"), ABORT)
    tasks("run", code=1)
    return id


def test_landing_does_not_bring_back_what_was_amended_away(tasks, workspace):
    commit(workspace, {"secret": "key", "code": "x"})
    finish(tasks, "a")
    git(workspace, "rm", "secret")
    git(workspace, "commit", "--amend", "--no-edit")
    assert "bring back its changes to secret" in tasks("land", code=2).stderr
    assert sorted(contents(workspace)) == ["README.md", "code"]


def test_a_rewrite_that_keeps_the_files_does_not_stop_a_landing(tasks, workspace):
    commit(workspace, {"code": "x"})
    finish(tasks, "a")
    git(workspace, "commit", "--amend", "-m", "Reworded")
    tasks("land")
    git(workspace, "reset", "--soft", "HEAD~1")
    git(workspace, "commit", "-m", "Squashed")
    assert "task land" not in tasks.command("report").stdout
    assert sorted(contents(workspace)) == ["README.md", "a.txt", "code"]


def test_once_landed_the_branch_follows_the_checkout_to_another_branch(tasks, workspace):
    git(workspace, "switch", "-c", "feature")
    commit(workspace, {"unfinished": "x"})
    finish(tasks, "a")
    tasks("land")
    git(workspace, "switch", "main")
    finish(tasks, "b")
    tasks("land")
    assert sorted(contents(workspace)) == ["README.md", "b.txt"]


def test_a_landing_that_is_undone_or_was_on_no_branch_loses_nothing(tasks, workspace):
    finish(tasks, "a")
    git(workspace, "switch", "--detach")
    tasks("land")
    git(workspace, "switch", "main")
    finish(tasks, "b")
    tasks("land")
    git(workspace, "reset", "--hard", "ORIG_HEAD")
    tasks("land")
    assert sorted(contents(workspace)) == ["README.md", "a.txt", "b.txt"]


def test_a_blocked_task_outlasts_the_deletion_of_the_branch(tasks, workspace, blocked):
    git(workspace, "branch", "-d", "cortex/app")
    assert "+draft" in tasks("diff", blocked).stdout
    tasks("complete", blocked)
    tasks("land")
    assert "draft" in contents(workspace)


def test_the_next_attempt_has_the_users_fix_and_its_reviewer_hears_of_the_last(
    tasks, workspace, model_server, blocked
):
    commit(workspace, {"fix": "mended"})
    tasks("edit", blocked, "--template", "coder-review")
    tasks("unblock", blocked)
    model_server.script(shell("cp fix copy"), "Done.", "[APPROVED]")
    tasks("run")
    assert "commits here that change draft." in model_server.requests[-1].prompt
    assert git(workspace, "show", "cortex/app:copy") == "mended"


def test_work_that_the_agent_took_back_is_not_merged(tasks, model_server, blocked):
    tasks("unblock", blocked)
    model_server.script(shell("git reset --hard HEAD~1"), "It was not needed.")
    tasks("run")
    assert tasks("diff").stdout == ""


def test_a_file_name_that_is_not_utf8_is_listed_and_landed(tasks, workspace, blocked):
    name = os.fsdecode(b"caf\xe9")
    with open(os.path.join(tasks.json("show", blocked)["worktree"], name), "w"):
        tasks("complete", blocked)
    assert "caf" in tasks.command("report", "--format", "json").stdout
    assert [file[:3] for file in tasks.json("land")["files"]] == ["caf", "dra"]
    assert (workspace / name).exists()


def test_a_kill_during_setup_leaves_no_stray_worktree(tasks, cortexfs, workspace, home):
    tasks.settings(workspaces={str(workspace): {"setup": "touch begun; sleep 5"}})
    tasks.add("job:a")
    process = cortexfs.start("task", "run")
    wait_until(lambda: list(home.worktrees.glob("*/begun")))
    process.kill()
    process.wait()
    tasks.settings(workspaces={str(workspace): {"setup": "true"}})
    tasks("run")
    assert git(workspace, "branch", "--format=%(refname:short)").split() == ["cortex/app", "main"]
    assert git(workspace, "diff", "--name-only", "main", "cortex/app") == "a.txt"


def test_a_typed_child_does_not_make_its_parent_run_over_and_over(tasks, model_server):
    tasks.write(
        "- {id: p, text: 'job:p'}\n"
        "- {id: held, text: 'job:held', parent: p, paused: true}\n"
        "- {id: after, text: 'job:after', parent: p, depends-on: [p]}\n"
    )
    tasks("run")
    assert (tasks.states()["job:p"], len(model_server.requests)) == ("waiting", 2)
    tasks("resume", "held")
    tasks("run")
    assert set(tasks.states().values()) == {"done"}


def test_new_work_under_the_id_of_a_finished_task_is_not_called_done(tasks):
    tasks.write("- {id: 1, text: 'job:a'}\n")
    tasks("run")
    tasks.write("- {id: 1, text: 'job:b'}\n")
    tasks("run")
    assert tasks.states() == {"job:b": "blocked"}
    assert "another id" in tasks("lint", code=1).stdout
    tasks.write("- {id: 1, text: 'job:a'}\n- {id: 2, text: 'job:b'}\n")
    assert tasks.states() == {"job:a": "done", "job:b": "ready"}
    tasks.write("- {id: 1, text: 'job:a, reworded'}\n")
    assert tasks.json("complete", "1")["state"] == "done"


def test_a_task_that_is_changed_while_it_runs_is_not_done_by_the_old_words(tasks, cortexfs, model_server):
    id = tasks.add("job:a")

    def overtaken(request):
        cortexfs("task", "edit", id, "--done-when", "it is documented too")
        return "Done."

    model_server.respond(in_turn(worker, overtaken, "Documented."))
    tasks("run")
    assert "it is documented too" in model_server.requests[-1].text
    assert tasks.all()[id]["completed-note"] == "Documented."
    assert "a.txt" in tasks("diff").stdout


def test_ctrl_c_while_git_commits_blocks_no_task(tasks, workspace, tmp_path):
    commit(workspace, {".gitattributes": "a.txt filter=signal\n"})
    once = tmp_path / "once"
    ctrl_c = "kill -INT -$(($(ps -o ppid= -p $PPID)))"
    git(workspace, "config", "filter.signal.clean", f"mkdir '{once}' && {ctrl_c}; cat")
    tasks.add("job:a")
    tasks.cli("task", "run", code=None, start_new_session=True)
    assert tasks.states() == {"job:a": "done"}
    assert once.exists()
    assert git(workspace, "show", "cortex/app:a.txt") == "a"


def test_a_diff_masks_known_secrets(tasks, blocked, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdef")
    Path(tasks.json("show", blocked)["worktree"], "draft").write_text(f"key = {key}\n")
    own = tasks("diff", blocked)
    tasks("complete", blocked)
    for shown in (own, tasks("diff")):
        assert "+key = [masked secret]" in shown.stdout
        assert "real value" in shown.stderr


@pytest.fixture(params=["deleted", "done"])
def stranded(request, tasks, blocked):
    revision = tasks.file.read_text().partition("\n")[0]
    row = f"{{id: '{blocked}', text: 'job:a', status: done}}" * (request.param == "done")
    tasks.write(f"{revision}\ntasks: [{row}]\n")
    return blocked


def test_work_that_a_hand_edit_strands_is_named_and_can_be_merged(tasks, stranded, workspace):
    worktree = tasks.json("show", stranded)["worktree"]
    for told in (tasks("list").output, tasks("lint").output, tasks.cli("report").stdout):
        assert worktree in told
        assert f"task complete {stranded} --project app" in told
        assert f"task discard {stranded} --project app" in told
    assert "+draft" in tasks("diff", stranded).stdout
    tasks("complete", stranded)
    tasks("land")
    assert (workspace / "draft").exists()
    assert (tasks.json("list"), tasks.json("lint")) == ([], [])


def test_stranded_work_can_be_discarded(tasks, stranded, workspace):
    tasks("discard", stranded)
    assert (tasks.json("list"), tasks.json("lint")) == ([], [])
    assert not git(workspace, "branch", "--list", "cortex-work/*")


def test_stranded_work_that_conflicts_stays_where_it_is(tasks, stranded, model_server):
    model_server.script(shell("echo other > draft"), "Done.")
    finish(tasks, "b")
    before = tasks.file.read_text()
    assert "git merge cortex-work/" in tasks.cli("task", "complete", stranded, code=2).stderr
    assert (tasks.file.read_text(), len(tasks.json("lint"))) == (before, 1)


@pytest.mark.parametrize(("settle", "found"), [("complete", True), ("discard", False)])
def test_a_task_waits_for_the_unmerged_work_of_one_that_was_marked_done(
    tasks, cortexfs, blocked, model_server, settle, found
):
    after = tasks.add("job:b", "--depends-on", blocked)
    revision = tasks.file.read_text().partition("\n")[0]
    tasks.write(
        f"{revision}\n- {{id: '{blocked}', text: 'job:a', status: done}}\n"
        f"- {{id: '{after}', text: 'job:b', template: main, depends-on: ['{blocked}']}}\n"
    )
    held = tasks("run", code=4).stderr
    assert tasks.states()["job:b"] == "waiting"
    for told in (held, tasks("list").output, tasks("show", after).stdout, tasks("tree").stdout):
        assert f"task complete {blocked}" in told
        assert f"task discard {blocked}" in told

    tasks.settings(waitingSweepMs=3_600_000)
    model_server.script(shell("ls"), "Done.")
    cortexfs.serve()
    tasks("run", code=4)
    tasks(settle, blocked)
    wait_until(lambda: tasks.states()["job:b"] == "done")
    last = model_server.requests[-1]
    assert ("draft" in last.tool_results[-1], "was discarded" in last.text) == (found, not found)


def test_a_waiting_parent_is_not_woken_without_the_work_of_a_child_marked_done(tasks, model_server):
    def completed_by_hand(request):
        wait_until(lambda: any(row.status == "waiting" for row in active_threads(tasks.cli.home)))
        tasks.cli("task", "complete", "child")
        return "Done."

    def note(request):
        return shell(f"echo plan >> {tasks.cli.home.thread_folders}/$CORTEX_THREAD_ID/artifact.md")

    def adopt(request):
        tasks.file.write_text(tasks.file.read_text() + "- {id: child, text: 'job:child', parent: top}\n")
        return Call("thread_wait", {})

    parent = in_turn(note, adopt, shell("ls"), "Done.")
    model_server.respond(by_job(top=parent, child=in_turn(worker, completed_by_hand)))
    tasks.write("- id: top\n  text: 'job:top'\n")
    assert "task complete child" in tasks("run", code=4).stderr
    tasks("complete", "child")
    tasks("run")
    assert "child.txt" in model_server.requests[-1].tool_results[-1]


def test_a_waiting_parent_whose_worktree_was_removed_keeps_its_own_work(tasks, workspace, model_server):
    def remove_the_parents(request):
        wait_until(lambda: any(row.status == "waiting" for row in active_threads(tasks.cli.home)))
        (own,) = tasks.cli.home.worktrees.glob("*/top.txt")
        git(workspace, "worktree", "remove", "--force", str(own.parent))
        return "Done."

    def adopt(request):
        tasks.file.write_text(tasks.file.read_text() + "- {id: child, text: 'job:child', parent: top}\n")
        return Call("thread_wait", {})

    note = shell(
        f"echo top > top.txt; echo plan >> {tasks.cli.home.thread_folders}/$CORTEX_THREAD_ID/artifact.md"
    )
    parent = in_turn(note, adopt, shell("cat top.txt child.txt > both.txt"), "Done.")
    model_server.respond(by_job(top=parent, child=in_turn(worker, remove_the_parents)))
    tasks.write("- id: top\n  text: 'job:top'\n")
    tasks("run")
    assert git(workspace, "show", "cortex/app:both.txt") == "top\nchild"


def remove_worktree(tasks, workspace):
    (folder,) = tasks.cli.home.worktrees.glob("*/")
    git(workspace, "worktree", "remove", "--force", str(folder))


def test_the_next_attempt_has_the_work_of_a_worktree_that_was_removed(tasks, workspace, model_server):
    model_server.respond(in_turn(worker, *[Reply("Down", status=400)] * 3, "Done."))
    id = tasks.add("job:a")
    tasks("run", code=1)
    remove_worktree(tasks, workspace)
    tasks("unblock", id)
    tasks("run")
    assert git(workspace, "show", "cortex/app:a.txt") == "a"


def test_a_task_whose_worktree_goes_during_its_review_is_not_done_without_its_work(
    tasks, workspace, model_server
):
    def approve(request):
        remove_worktree(tasks, workspace)
        return "[APPROVED]"

    model_server.respond(in_turn(worker, worker, approve))
    tasks.cli.define("agents", "judge", {"profile": "__active__"})
    gate = {"type": "convergence", "marker": "[APPROVED]"}
    rules = [
        {"from": "main", "to": "judge", "condition": {"type": "always"}},
        {"from": "judge", "to": "main", "condition": gate},
    ]
    flow = {"agents": ["main", "judge"], "entryAgent": "main", "maxTotalSteps": 4, "transitions": rules}
    tasks.cli.define("templates", "flow", flow)
    tasks.add("job:a", template="flow")
    tasks("run")
    assert git(workspace, "show", "cortex/app:a.txt") == "a"
