import re
import shutil
from itertools import takewhile

import pytest

from cortexfs.delegation.events import WorktreeRequest
from cortexfs.record.tree import Tree
from cortexfs.runtime.runtime import Runtime
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.support.runtime import (
    delegations,
    dialogue,
    git,
    make_repository,
    opened,
    task,
    task_id,
    tool_results,
    until,
)


def writer(request):
    if request.prompt == "write" and not request.after_tool:
        return Call("Write", {"file_path": "new.txt", "content": "child"})
    return "done"


async def test_eight_children_get_eight_worktrees_and_only_the_changed_one_is_kept(
    home, model_server, workspace
):
    make_repository(workspace)
    calls = [task(prompt, worktree={"create": True}) for prompt in ["write", *["look"] * 7]]
    dialogue(model_server, [calls], worker=writer)
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
    settled = [record.worktree for record in delegations(run.tree)]
    assert len({each.branch for each in settled}) == 8
    assert [bool(each.kept) for each in settled] == [True] + [False] * 7
    assert any(f"{settled[0].branch}, is kept" in result.text for result in tool_results(run.tree))
    assert [file.read_text() for file in home.worktrees.glob("*/new.txt")] == ["child"]
    assert git(workspace, "show", f"{settled[0].branch}:new.txt") == "child"
    assert git(workspace, "status", "--porcelain") == ""


async def test_a_task_that_a_crash_interrupted_names_its_branch(home, model_server, workspace):
    make_repository(workspace)
    dialogue(model_server, [task("write", worktree={"create": True})], worker=writer)
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
    lines = run.tree.journal.read_bytes().splitlines(keepends=True)
    run.tree.journal.write_bytes(b"".join(takewhile(lambda line: b"worktree_settled" not in line, lines)))
    shutil.rmtree(home.index)
    home.pending.unlink()
    async with Runtime.open(home):
        [record] = delegations(Tree.read(run.tree.journal.parent))
    assert (record.status, record.worktree.branch) == (
        "interrupted",
        delegations(run.tree)[0].worktree.branch,
    )


async def test_a_worktree_that_cannot_be_made_fails_the_delegation(home, model_server, workspace):
    dialogue(model_server, [task("write", worktree={"create": True})], worker=writer)
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
    assert "needs a Git repository" in tool_results(run.tree)[0].text
    assert (delegations(run.tree)[0].status, list(workspace.iterdir())) == ("error", [])


async def test_a_child_of_a_worktree_works_in_it(home, model_server, workspace):
    make_repository(workspace)
    dialogue(model_server, [task("write", worktree={"create": True})], worker=writer)
    async with opened(home, model_server) as runtime:
        await (await runtime.run_thread("main", "go", workspace=workspace, worktree=True)).wait()
    [worktree] = [path for path in home.worktrees.iterdir() if path.is_dir()]
    assert (worktree / "new.txt").read_text() == "child"


def test_the_command_names_the_branch_that_holds_the_work(cortexfs, model_server, workspace):
    make_repository(workspace)
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "child"}), "Done.")
    told = cortexfs("delegate", "start", "main", "Write it", "--worktree").stderr
    id, branch = re.search(r"(ctx_\w+): Its worktree, on the branch (\S+), is kept", told).groups()
    assert git(workspace, "show", f"{branch}:new.txt") == "child"
    assert branch in cortexfs("delegate", "output", id).stderr


def test_a_child_whose_worktree_was_cleared_away_goes_on_from_its_branch(
    cortexfs, model_server, workspace, home
):
    make_repository(workspace)
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "first words"}), "Done.")
    told = cortexfs("delegate", "start", "main", "Write it", "--worktree").stderr
    root = re.search(r"Session: +(\S+)", told)[1]
    child = cortexfs.json("delegate", "list", "--session", root)[0]["sessionId"]
    git(workspace, "worktree", "remove", str(next(home.worktrees.glob("*/new.txt")).parent))
    model_server.script(Call("Read", {"file_path": "new.txt"}), "Read.")
    cortexfs("delegate", "start", "main", "Read it", "--session", root, "--reuse", child)
    assert "first words" in model_server.requests[-1].tool_results[-1]


def test_a_kill_during_setup_leaves_a_worktree_that_the_delegation_names(
    cortexfs, model_server, workspace, home
):
    make_repository(workspace)
    cortexfs.use_profile(model_server.profile())
    model_server.respond("Hello.")
    root = re.search(r"ses_\w+", cortexfs("send", "hello").stderr)[0]
    cortexfs.write(
        "config/settings.json", {"workspaces": {str(workspace): {"setup": "touch begun; sleep 5"}}}
    )
    process = cortexfs.start("delegate", "start", "main", "Write it", "--worktree", "--session", root)
    [begun] = wait_until(lambda: list(home.worktrees.glob("*/begun")))
    process.kill()
    process.wait()
    cortexfs("send", "recover")
    id = cortexfs.json("delegate", "list", "--session", root)[0]["id"]
    assert begun.parent.name in cortexfs("delegate", "output", id).stderr


@pytest.mark.parametrize("stop", ["time limit", "cancel"])
async def test_a_child_that_is_stopped_names_the_branch_with_its_work(home, model_server, workspace, stop):
    def cancel(request):
        wait_until(lambda: list(home.worktrees.glob("*/new.txt")))
        return Call("task_cancel", {"task_id": task_id(request)})

    make_repository(workspace)
    launch = task("write", worktree={}, background=stop == "cancel")
    dialogue(
        model_server,
        [launch, cancel] if stop == "cancel" else [launch],
        worker=lambda request: Reply("so", broken="hang") if request.after_tool else writer(request),
    )
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        if stop == "time limit":
            await until(lambda: len(model_server.requests) == 3)
            [execution] = runtime.launcher.alive.values()
            runtime.launcher._expire(execution, 1)
        await run.wait()
    branch = re.search(r"on the branch (\S+), is kept", tool_results(run.tree)[-1].text)[1]
    assert git(workspace, "show", f"{branch}:new.txt") == "child"


@pytest.mark.parametrize("way", ["reuse", "steer"])
async def test_a_child_that_changed_nothing_at_first_stays_out_of_the_checkout(
    home, model_server, workspace, way
):
    make_repository(workspace)
    model_server.respond(writer)
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.delegate("worker", "look", workspace=workspace, worktree=WorktreeRequest())
        await run.wait()
        child = delegations(run.tree)[0].created.session
        await (
            runtime.steer(child, "write")
            if way == "steer"
            else runtime.delegate("worker", "write", reuse=child)
        )
        await until(lambda: len(model_server.requests) == 3)
        await runtime.idle()
    assert git(workspace, "status", "--porcelain") == ""
    assert len(list(home.worktrees.glob("*/new.txt"))) == 1


async def test_a_child_whose_branch_was_merged_and_deleted_sees_its_work(home, model_server, workspace):
    make_repository(workspace)
    model_server.script(writer, "done", Call("Read", {"file_path": "new.txt"}), "read")
    async with opened(home, model_server) as runtime:
        run = await runtime.delegate("worker", "write", workspace=workspace, worktree=WorktreeRequest())
        await run.wait()
        [record] = delegations(run.tree)
        git(workspace, "merge", record.worktree.branch)
        git(workspace, "worktree", "remove", str(next(home.worktrees.glob("*/new.txt")).parent))
        git(workspace, "branch", "-d", record.worktree.branch)
        await (await runtime.delegate("worker", "read", reuse=record.created.session)).wait()
    assert model_server.requests[-1].tool_results[-1] == "1\tchild"


async def test_a_folder_deleted_under_a_child_is_not_reported_as_unchanged(home, model_server, workspace):
    def delete(_):
        shutil.rmtree(next(home.worktrees.glob("*/new.txt")).parent)
        return "done"

    make_repository(workspace)
    model_server.script(task("write", worktree={}), writer, delete, "Finished.")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
    assert "whatever was not committed is lost" in tool_results(run.tree)[0].text


async def test_a_prompt_that_was_never_read_comes_before_the_next(home, model_server, workspace):
    model_server.respond("done")
    async with opened(home, model_server) as runtime:
        run = await runtime.delegate("worker", "old", workspace=workspace, worktree=WorktreeRequest())
        assert (await run.wait()).status == "failed"
        await (await runtime.delegate("worker", "new", reuse=delegations(run.tree)[0].created.session)).wait()
    assert [request.texts("user") for request in model_server.requests] == [["old\n\nnew"]]


async def test_a_node_is_told_the_branch_of_its_dependency(home, model_server, workspace):
    make_repository(workspace)
    nodes = [
        {"id": "a", "content": "write"},
        {"id": "b", "content": "check", "deps": ["a"], "assign": "worker"},
    ]
    plan = [Call("dagwrite", {"nodes": nodes}), task("write", worktree={}, dag_node_id="a")]
    dialogue(model_server, plan, worker=writer)
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
    first, second = delegations(run.tree)
    assert first.worktree.branch in second.prompt(run.tree)


async def test_a_child_whose_setup_failed_once_stays_out_of_the_checkout(home, model_server, workspace):
    make_repository(workspace)
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "child"}), "done")
    settings = {str(workspace): {"copy": ["key"]}}
    async with opened(home, model_server, workspaces=settings) as runtime:
        run = await runtime.delegate("worker", "look", workspace=workspace, worktree=WorktreeRequest())
        assert (await run.wait()).status == "failed"
        (workspace / "key").touch()
        run = await runtime.delegate("worker", "write", reuse=delegations(run.tree)[0].created.session)
        await run.wait()
    assert not (workspace / "new.txt").exists()
    assert list(home.worktrees.glob("*/new.txt"))
