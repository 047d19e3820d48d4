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
    assert git(workspace, "status", "--porcelain") == ""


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
    [worktree] = home.worktrees.iterdir()
    assert (worktree / "new.txt").read_text() == "child"
