"""Single faults at the points where one once did harm."""

import asyncio
import signal
from random import Random

import psutil
import pytest

from cortexfs.tools.processes import Processes
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.worktrees import Worktrees
from tests.backlog.crew import by_job, checkpoint, in_turn
from tests.chaos.disk import Disk
from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.repositories import git, repository
from tests.threads.team import Hold, Team, append

TASKS = "context/projects/app/TASKS.yaml"
JOURNALS = "data/sessions/*/journal.jsonl"
ADD = ["task", "add", "--project", "app", "--done-when", "it works", "--text"]


@pytest.fixture
def disk(cortexfs, model_server, home, workspace, tmp_path):
    repository(workspace)
    cortexfs.use_profile(model_server.profile())
    return Disk(home.root, tmp_path / "platter")


def kill(process):
    process.kill()
    process.wait()


def killed_once(cortexfs, disk, *once):
    """Run the backlog, and die at the first step after such a file holds this text."""
    cortexfs("task", "run", env=disk.environment(0, "kill", 1, once), code=-signal.SIGKILL)


def test_work_that_a_new_server_acknowledged_outlasts_a_power_cut(
    cortexfs, disk, home, model_server, workspace
):
    model_server.respond(lambda request: model_server.closing.wait() and "Too late.")
    server = cortexfs.serve(env=disk.environment())
    wait_until(home.projects.exists)
    task = server.post(
        "/v1/tasks", {"project": "app", "text": "Keep", "paused": True, "workspace": str(workspace)}
    )
    run = server.post("/v1/runs", {"message": "Keep", "workspace": str(workspace)})
    kill(server.process)
    disk.cut_power(Random(0), 0)
    assert [row["id"] for row in cortexfs.json("task", "list")] == [task["id"]]
    assert [row["id"] for row in cortexfs.json("thread", "list")] == [run["threadId"]]


def test_a_folder_whose_maker_was_killed_before_its_sync_outlasts_a_power_cut(cortexfs, disk, home):
    home.projects.parent.mkdir()
    disk.flush()
    home.projects.mkdir()
    task = cortexfs.json(*ADD, "Keep", "--template", "main", env=disk.environment())
    disk.cut_power(Random(0), 0)
    assert [row["id"] for row in cortexfs.json("task", "list")] == [task["id"]]


def test_a_power_cut_takes_nothing_from_the_artifact_of_a_finished_step(cortexfs, disk, model_server):
    team, hold = Team(cortexfs, model_server), Hold()
    team.agent("worker", append("first"), "draft", append("second"), "draft")
    team.agent("judge", "No.", hold, "[APPROVED]")
    team.review_loop()
    disk.flush()
    process = cortexfs.start("thread", "run", "flow", "Write", env=disk.environment())
    hold.wait()
    kill(process)
    for path in cortexfs.home.thread_folders.glob("*/artifact.md"):
        disk.named(path)
    disk.cut_power(Random(0), 0)
    (thread,) = cortexfs.json("thread", "list")
    assert team.artifact(team.resume(thread["id"])) == "first\nsecond\n"


def test_a_task_killed_as_its_first_step_starts_goes_on_in_that_thread(cortexfs, disk, model_server):
    model_server.respond(by_job())
    cortexfs(*ADD, "job:a", "--template", "main")
    killed_once(cortexfs, disk, JOURNALS, "delegation.created")
    cortexfs("task", "run")
    assert [row["status"] for row in cortexfs.json("thread", "list", "--all")] == ["completed"]


def test_a_child_killed_as_its_row_says_done_still_has_its_work_merged(
    cortexfs, disk, model_server, workspace
):
    def accept(request):
        child = next(task["id"] for task in cortexfs.json("task", "list", "--all") if task["parent"])
        return Call("backlog_verdict", {"child": child, "verdict": "accepted"})

    def manage(request):
        return next(script)(request) if "is done: job:a" in request.text else plan(request)

    add = Call("backlog_add", {"subtasks": [{"text": "job:a", "template": "main"}]})
    plan, script = (
        in_turn(checkpoint("Planned."), add, Call("thread_wait")),
        iter([accept, lambda _: "Done."]),
    )
    model_server.respond(by_job(top=manage))
    cortexfs.write("config/settings.json", {"backlog": {"maxConcurrent": 1}})
    cortexfs(*ADD, "job:top", "--template", "manager")
    killed_once(cortexfs, disk, TASKS, "status: done")
    cortexfs("task", "run")
    assert "a.txt" in git(workspace, "ls-tree", "--name-only", "cortex/app")
    assert {row["status"] for row in cortexfs.json("thread", "list", "--all")} == {"completed"}


def test_a_disk_that_fills_once_all_is_recorded_does_not_fail_the_run(cortexfs, disk, model_server):
    model_server.script("Done.")
    indexed = ("data/meta/index/trees.jsonl", '"key":"ses_')
    assert "Done." in cortexfs("send", "Go", env=disk.environment(0, "full disk", 1, indexed)).stdout
    assert disk.blown


async def test_a_command_cancelled_as_it_starts_leaves_no_orphan(tmp_path):
    processes, noted = Processes(), tmp_path / "pid"
    command = ["sh", "-c", "setsid sleep 60 & echo $! > pid; wait"]
    earlier = {*psutil.Process().children()}
    starting = asyncio.create_task(processes.start(command, owner="session", cwd=tmp_path))
    while {*psutil.Process().children()} <= earlier:
        await asyncio.sleep(0)
    # This blocks the loop, as a busy owner does, while the command is at work but not yet connected.
    sleeper = psutil.Process(int(wait_until(lambda: noted.exists() and noted.read_text())))
    starting.cancel()
    await asyncio.wait([starting], timeout=20)
    assert (starting.cancelled(), sleeper.is_running()) == (True, False)


async def test_a_worktree_that_cannot_be_cleared_away_hides_no_cancellation(disk, home, workspace):
    async def cancelled_with_no_lock_to_take(_):
        (home.run / "worktrees.lock").unlink(missing_ok=True)
        (home.run / "worktrees.lock").mkdir()
        raise asyncio.CancelledError

    workspaces = Workspaces(home)
    worktrees = Worktrees(home, workspaces)
    planned = await worktrees.plan(workspaces.register(workspace), "work")
    with pytest.raises(asyncio.CancelledError):
        await worktrees.make(planned, setup=cancelled_with_no_lock_to_take)
