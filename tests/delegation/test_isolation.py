import re
import shutil
from itertools import takewhile

from cortexfs.record.tree import Tree
from cortexfs.runtime.runtime import Runtime
from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.runtime import delegations, dialogue, git, make_repository, opened, task, tool_results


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
