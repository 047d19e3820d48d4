import threading

import pytest

from cortexfs.record.tree import Tree
from tests.backlog.crew import by_job, in_turn, seated, task_text, worker
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.support.repositories import commit, contents, git, repository, write


@pytest.fixture(autouse=True)
def crew(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())
    model_server.respond(worker)


def shell(command):
    return Call("Bash", {"command": command})


def held_until(release, server):
    def respond(request):
        while not (release.wait(0.05) or server.closing.is_set()):
            pass
        return worker(request)

    return respond


def test_work_gathers_on_the_branch_and_reaches_the_checkout_only_on_land(tasks, workspace, model_server):
    repository(workspace)
    first = tasks.add("job:a")
    tasks.add("job:b", "--depends-on", first)
    model_server.respond(by_job(b=in_turn(shell("cat a.txt a.txt > b.txt"), "Done.")))
    tasks("run")
    assert tasks.states() == {"job:a": "done", "job:b": "done"}
    assert list(contents(workspace)) == ["README.md"]
    assert "+a" in tasks("diff", first).stdout
    assert "b.txt" in tasks("diff").stdout
    report = tasks.command("report").stdout
    assert all(words in report for words in ("2 done", "assumed: a is plain text", "task land", "$0.0018"))
    tasks("land")
    assert contents(workspace) == {"README.md": "A project.\n", "a.txt": "a\n", "b.txt": "a\na\n"}
    assert git(workspace, "branch", "--format=%(refname:short)").split() == ["cortex/app", "main"]


def test_outside_git_tasks_run_in_place_one_at_a_time_by_priority(tasks, workspace, model_server):
    tasks.write("- {text: 'job:low', priority: low}\n- text: job:a\n- {text: 'job:high', priority: high}\n")
    tasks("run")
    assert [task_text(request) for request in model_server.requests] == [
        "high",
        "high",
        "a",
        "a",
        "low",
        "low",
    ]
    assert sorted(contents(workspace)) == ["a.txt", "high.txt", "low.txt"]


@pytest.mark.parametrize(("resolution", "state"), [("echo both > same", "done"), ("true", "blocked")])
def test_a_conflict_goes_back_to_the_task_once(tasks, workspace, model_server, resolution, state):
    both_started = threading.Barrier(2)

    def respond(request):
        if request.after_tool:
            return "Done."
        if "conflict markers in same" in request.text:
            return shell(resolution)
        both_started.wait(60)
        return shell(f"echo {task_text(request)} > same")

    repository(workspace)
    model_server.respond(respond)
    tasks.write("- text: job:a\n- text: job:b\n")
    tasks("run", code=int(state == "blocked"))
    assert sorted(tasks.states().values()) == [state, "done"]
    assert git(workspace, "show", "cortex/app:same") in (["both"] if state == "done" else ["a", "b"])


def test_an_abort_blocks_with_the_rule_to_add_and_unblocking_passes_the_note(tasks, workspace, model_server):
    repository(workspace)
    id = tasks.add("job:a")
    abort = Call("thread_abort", {"kind": "blocked-external", "diagnosis": "I need the file."})
    model_server.script(shell("echo draft > draft"), Call("Read", {"file_path": "/etc/passwd"}), abort)
    tasks("run", code=1)
    reason = tasks.all()[id]["blocked-by"]
    assert all(words in reason for words in ("I need the file.", "`permissions`", "/etc/passwd"))
    assert "denied: Read /etc/passwd" in tasks.command("report").stdout
    assert "+draft" in tasks("diff", id).stdout
    tasks("unblock", id, "--note", "Do without it.")
    tasks("run")
    assert "Do without it." in model_server.requests[-1].text
    assert git(workspace, "ls-tree", "--name-only", "cortex/app").split() == ["README.md", "a.txt", "draft"]


def test_unapproved_work_is_blocked_unmerged_and_can_be_discarded(tasks, workspace, model_server):
    repository(workspace)
    id = tasks.add("job:a", template="execute-review")
    tasks("run", code=1)
    assert "Not approved" in tasks.all()[id]["blocked-by"]
    assert tasks("diff").stdout == ""
    kept = tasks("discard", id).stdout.split()[-1].rstrip(".")
    assert git(workspace, "show", f"{kept}:a.txt") == "a"
    assert not git(workspace, "branch", "--list", "cortex-work/*")


def test_work_that_could_not_be_merged_is_completed_with_no_new_run(tasks, workspace, model_server):
    git(repository(workspace), "checkout", "-b", "cortex/app")
    id = tasks.add("job:a")
    assert "`task complete` merges it" in tasks("run", code=1).stdout
    git(workspace, "checkout", "main")
    tasks("complete", id)
    assert (git(workspace, "show", "cortex/app:a.txt"), len(model_server.requests)) == ("a", 2)


def test_three_failures_in_a_row_block_a_task(tasks, model_server):
    model_server.respond(Reply("The request is malformed.", status=400))
    id = tasks.add("job:a")
    tasks("run", code=1)
    assert "Failed 3 times" in tasks.all()[id]["blocked-by"]
    assert len(model_server.requests) == 3


def test_a_split_task_runs_again_after_its_children(tasks, workspace, model_server):
    repository(workspace)
    split = Call("thread_split", {"subtasks": [{"text": "job:a"}, {"text": "job:b"}]})
    model_server.respond(by_job(top=in_turn(split, shell("cat a.txt b.txt > top.txt"), "Done.")))
    tasks.add("job:top")
    tasks("run")
    assert git(workspace, "show", "cortex/app:top.txt") == "a\nb"


def test_a_fresh_worktree_gets_its_copies_and_setup_and_takes_commits(tasks, workspace, model_server):
    write(repository(workspace), {".env": "local\n"})
    tasks.settings(workspaces={str(workspace): {"copy": [".env"], "setup": "cp .env built"}})
    identity = "-c user.name=agent -c user.email=agent@example.com"
    model_server.script(shell(f"cp built seen && git add seen && git {identity} commit -m Mine"), "Done.")
    tasks.add("job:a")
    tasks("run")
    assert git(workspace, "ls-tree", "--name-only", "cortex/app").split() == ["README.md", "seen"]
    assert git(workspace, "log", "-1", "--format=%s", "cortex/app") == "Mine"


def test_the_daily_budget_holds_work_back_until_it_is_raised(tasks):
    tasks.settings(dailyBudgetUsd=0.0005)
    tasks.write("- text: job:a\n- text: job:b\n")
    assert "dailyBudgetUsd" in tasks("run", code=1).stderr
    assert tasks.states() == {"job:a": "done", "job:b": "ready"}
    tasks.settings(dailyBudgetUsd=1)
    tasks("run")


@pytest.mark.parametrize("seat", ["api", "claude"], indirect=True)
def test_the_daily_budget_pauses_a_running_thread_which_then_goes_on(tasks, workspace, model_server, seat):
    tasks.settings(dailyBudgetUsd=0.0008)
    steps = [shell(f"echo {number} >> log") for number in range(4)]
    model_server.respond(seated(seat, in_turn(*steps, "Done.")))
    id = tasks.add("job:a")
    assert "dailyBudgetUsd" in tasks("run", code=1).stderr
    paused = tasks.all()[id]
    assert (paused["state"], len(model_server.requests)) == ("claimed", 2)
    tasks.settings(dailyBudgetUsd=1)
    tasks("run")
    assert (tasks.all()[id]["state"], tasks.all()[id]["threadId"]) == ("done", paused["threadId"])
    assert contents(workspace) == {"log": "0\n1\n2\n3\n"}


def test_a_conflict_without_markers_is_named_to_the_task(tasks, workspace, model_server):
    both_started = threading.Barrier(2)

    def respond(request):
        if request.after_tool or "## Conflicts" in request.text:
            return "Done."
        both_started.wait(60)
        return shell(f"printf '\\0{task_text(request)}' > logo.png")

    repository(workspace)
    model_server.respond(respond)
    tasks.write("- text: job:a\n- text: job:b\n")
    tasks("run")
    assert "conflict markers in logo.png" in model_server.requests[-1].text


def test_work_whose_shell_could_only_be_denied_does_not_start(tasks, model_server):
    tasks.settings(sandbox={"mode": "off"})
    tasks.add("job:a")
    assert "would be denied" in tasks("run", code=4).stderr
    assert (tasks.states(), model_server.requests) == ({"job:a": "ready"}, [])


def test_a_copy_of_the_home_dispatches_only_after_a_take_over(tasks, home, model_server):
    tasks.add("job:a")
    elsewhere = home.root.rename(home.root.with_name("elsewhere"))
    assert "--take-over" in tasks("run", "--home", elsewhere, code=2).stderr
    assert model_server.requests == []
    assert "[done]" in tasks("run", "--home", elsewhere, "--take-over").stdout


def test_a_server_follows_hand_edits_and_outlasts_a_half_typed_file(tasks, cortexfs, model_server):
    release = threading.Event()
    model_server.respond(by_job(a=held_until(release, model_server)))
    tasks.add("Placeholder", "--paused")
    server = cortexfs.serve()
    tasks.write(stale := "- text: job:a\n")
    model_server.wait_for(1)
    tasks.write(stale + '- text: "job')
    release.set()
    model_server.wait_for(2)
    tasks.write(stale + '- text: "job:b"\n')
    wait_until(lambda: tasks.states() == {"job:a": "done", "job:b": "done"})
    tasks.write(stale)
    wait_until(lambda: "status: done" in tasks.file.read_text())
    assert len(model_server.requests) == 4
    assert server.get("/v1/tasks?all=true")[0]["state"] == "done"


def test_blocking_a_running_task_cancels_its_thread_and_merges_nothing(
    tasks, cortexfs, workspace, model_server
):
    repository(workspace)
    model_server.script(shell("echo half > half"), held_until(threading.Event(), model_server))
    server = cortexfs.serve()
    id = tasks.add("job:a")
    model_server.wait_for(2)
    thread = wait_until(lambda: tasks.all()[id]["threadId"])
    tasks("block", id, "--reason", "Not now.")
    wait_until(lambda: server.get(f"/v1/threads/{thread}")["status"] == "cancelled")
    cortexfs("stop")
    cortexfs("thread", "resume", thread, code=1)
    assert (tasks.states(), tasks("diff").stdout) == ({"job:a": "blocked"}, "")


def test_a_stopped_server_leaves_its_task_to_be_resumed(tasks, cortexfs, workspace, model_server):
    repository(workspace)
    model_server.script(shell("echo once >> log"), held_until(threading.Event(), model_server))
    cortexfs.serve()
    tasks.add("job:a")
    model_server.wait_for(2)
    cortexfs("stop")
    commit(workspace, {"mine": "x"})
    tasks("run")
    tasks("land")
    assert contents(workspace)["log"] == "once\n"


def test_a_sandboxed_shell_shapes_its_own_subtree_and_nothing_else(tasks, workspace, model_server):
    repository(workspace)
    other = tasks.add("Other", "--paused")
    tasks.add("job:top")
    script = f"""
        echo '[{{"text": "job:a"}}]' > /tmp/plan.json
        cortex-task decompose --keep-parent --auto-lock --subtasks-file /tmp/plan.json
        cortex-task spawn --text job:b
        cortex-task add --text Idea
        cortex-task complete $CORTEX_TASK_ID; cortex-task edit {other} --text x; cortex-task land
        cortex-task list --project elsewhere
    """
    seen = []
    model_server.respond(
        by_job(top=in_turn(shell(script), lambda r: seen.append(r.text) or "Split.", "Done."))
    )
    tasks("run")
    assert all(words in seen[0] for words in ("thread ends well", "not yours", "Only a person", "cannot use"))
    done = dict.fromkeys(["job:top", "job:a", "job:b"], "done")
    assert tasks.states() == done | {"Other": "paused", "Idea": "unapproved"}


def test_the_thread_of_a_merged_task_takes_no_agent(tasks, workspace):
    repository(workspace)
    id = tasks.add("job:a")
    tasks("run")
    refusal = tasks.cli("thread", "add", tasks.all()[id]["threadId"], "reviewer", code=2).stderr
    assert "task uncomplete" in refusal
    tasks("archive")
    assert "no longer in TASKS.yaml" in tasks("uncomplete", id, code=2).stderr


def test_a_task_that_waits_for_an_approval_says_so(tasks):
    gate = {"from": "main", "to": [], "condition": {"type": "approval", "prompt": "Ship it?"}}
    graph = {"agents": ["main"], "entryAgent": "main", "maxTotalSteps": 3, "transitions": [gate]}
    tasks.cli.define("templates", "gated", graph)
    id = tasks.add("job:a", template="gated")
    assert "Ship it?" in tasks("run", code=4).stderr
    tasks.cli("thread", "reply", tasks.all()[id]["threadId"], "approve")
    tasks("run")
    assert tasks.states() == {"job:a": "done"}


def test_no_part_of_a_credential_in_a_task_is_committed(tasks, home, workspace, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", token := "ghp_0123456789abcdef")
    repository(workspace)
    tasks.add(f"job:a {'.' * 50} {token}")
    tasks("run")
    assert "ghp_" not in git(home.root, "log", "-p") + git(workspace, "log", "-p", "cortex/app")


def test_the_report_names_changes_that_no_reviewer_saw(tasks, workspace, model_server):
    repository(workspace)
    model_server.script("Made.", Call("Bash", {"command": "echo pass > parser.py"}), "[APPROVED]")
    tasks.add("Make it", template="coder-review")
    tasks("run")
    report = tasks.command("report").stdout
    assert "warning: reviewer approved after changing these itself: parser.py" in report


@pytest.fixture
def attempts(tasks, home, model_server):
    """The journals of a task's two threads, each of which assumed something."""
    abort = Call("thread_abort", {"kind": "blocked-external", "diagnosis": "Stuck."})
    model_server.script(shell("echo '\nAssumption: the first\n'"), abort, "Assumption: the second")
    id = tasks.add("job:a")
    tasks("run", code=1)
    tasks("unblock", id)
    tasks("run")
    return [home.sessions / session / "journal.jsonl" for session in tasks.json("show", id)["sessions"]]


def test_the_report_reads_a_journal_once_beside_adding_up_its_cost(tasks, attempts, monkeypatch):
    read, refresh = [], Tree.refresh
    monkeypatch.setattr(Tree, "refresh", lambda tree: (read.append(tree.journal), refresh(tree)))
    assert "assumed: the second" in tasks.command("report").stdout
    assert max(map(read.count, attempts)) <= 2


def test_a_damaged_journal_takes_only_its_own_findings_from_the_report(tasks, attempts):
    attempts[1].write_bytes(attempts[1].read_bytes().replace(b"job:a", b"job:b", 1))
    report = tasks.command("report").stdout
    assert "does not match its hash" in report
    assert "assumed: the first" in report
