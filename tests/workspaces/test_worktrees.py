import asyncio

import pytest

from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.paths import Home
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.worktrees import Worktrees
from tests.support.repositories import commit, contents, git, repository, write


@pytest.fixture
def worktrees(home, workspaces):
    return Worktrees(home, workspaces)


@pytest.fixture
def origin(workspaces, workspace):
    return workspaces.register(repository(workspace, {"a": "1\n", "b": "2\n"}))


async def create(worktrees, origin, name, base="HEAD", **supplies):
    planned = await worktrees.plan(origin, name, base)
    await worktrees.make(planned, **supplies)
    return planned


def work_in(worktrees, ref):
    checkout = worktrees.open(ref)
    return checkout.repository("diff-tree", "-p", checkout.worktree.base, checkout.tree())


def leftovers(workspace):
    return (
        git(workspace, "branch", "--list", "cortex*") + git(workspace, "worktree", "list").partition("\n")[2]
    )


async def test_eight_at_once_without_a_remote_and_clean_ones_go(worktrees, workspaces, origin, workspace):
    refs = await asyncio.gather(*(create(worktrees, origin, "../same name") for _ in range(8)))
    assert len({git(workspaces.path(ref), "branch", "--show-current") for ref in refs}) == 8
    assert await asyncio.gather(*map(worktrees.remove_if_clean, refs)) == [None] * 8
    assert not leftovers(workspace)


def detached_commit(folder):
    git(folder, "checkout", "--detach")
    commit(folder, {"c": "3"})


def break_status(folder):
    (folder / git(folder, "rev-parse", "--git-path", "index")).write_text("not an index")


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda folder: write(folder, {"new": ""}), "untracked files"),
        (lambda folder: write(folder, {"a": "changed"}), "uncommitted changes"),
        (lambda folder: commit(folder, {"c": "3"}), "1 commit"),
        (detached_commit, "1 commit"),
        (break_status, "could not be read"),
    ],
)
async def test_a_worktree_that_may_hold_work_is_kept(worktrees, workspaces, origin, work, reason):
    ref = await create(worktrees, origin, "work")
    work(workspaces.path(ref))
    assert reason in await worktrees.remove_if_clean(ref)
    assert workspaces.find(ref)


async def test_a_file_in_a_submodules_empty_folder_is_not_lost(
    worktrees, workspaces, origin, workspace, tmp_path
):
    (tmp_path / "library").mkdir()
    library = repository(tmp_path / "library", {"old.py": ""})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(workspace, {})
    untouched, ref = [await create(worktrees, origin, "work") for _ in range(2)]
    write(workspaces.path(ref), {"lib/new.py": "work"})
    with pytest.raises(ConflictError, match=r"lib/new\.py lies in a submodule"):
        await worktrees.land(ref, "Do the work")
    assert "untracked files" in await worktrees.remove_if_clean(ref)
    assert await worktrees.remove_if_clean(untouched) is None


async def test_a_habit_of_squashing_does_not_leave_the_work_uncommitted(
    worktrees, workspaces, origin, workspace
):
    git(workspace, "config", f"branch.{git(workspace, 'branch', '--show-current')}.mergeOptions", "--squash")
    ref = await create(worktrees, origin, "work")
    write(workspaces.path(ref), {"a": "agent\n"})
    await worktrees.land(ref, "Do the work")
    assert git(workspace, "show", "HEAD:a") == "agent"


async def test_the_copies_of_a_failed_setup_are_not_work(worktrees, origin, workspace):
    async def setup(folder):
        raise CortexError("It failed.")

    write(workspace, {"key": "secret"})
    ref = await worktrees.plan(origin, "work")
    with pytest.raises(CortexError):
        await worktrees.ensure(ref, copy=["key"], setup=setup)
    assert work_in(worktrees, ref) == ""


async def test_landing_brings_the_work_and_not_what_was_supplied(worktrees, workspaces, origin, workspace):
    async def setup(folder):
        write(folder, {"built": (folder / "key").read_text()})

    write(workspace, {"key": "secret", "b": "uncommitted\n"})
    ref = await create(worktrees, origin, "work", copy=["key"], setup=setup)
    write(workspaces.path(ref), {"a": "agent\n", "new": "n"})
    commit(workspace, {"c": "user"})
    assert "secret" not in work_in(worktrees, ref)
    assert await worktrees.land(ref, "Do the work") == ["a", "new"]
    assert contents(workspace) == {
        "a": "agent\n",
        "b": "uncommitted\n",
        "c": "user",
        "key": "secret",
        "new": "n",
    }
    assert not leftovers(workspace)


async def test_work_that_left_the_branch_is_landed_too(worktrees, workspaces, origin, workspace):
    ref = await create(worktrees, origin, "work")
    detached_commit(workspaces.path(ref))
    write(workspaces.path(ref), {"d": "4"})
    assert await worktrees.land(ref, "Do the work") == ["c", "d"]
    assert not leftovers(workspace)


@pytest.mark.parametrize("edit", [write, commit])
async def test_a_conflict_leaves_the_checkout_and_the_work(worktrees, workspaces, origin, workspace, edit):
    ref = await create(worktrees, origin, "work")
    write(workspaces.path(ref), {"a": "agent\n", "new": "n"})
    edit(workspace, {"a": "user\n"})
    with pytest.raises(ConflictError):
        await worktrees.land(ref, "Do the work")
    assert contents(workspace) == {"a": "user\n", "b": "2\n"}
    assert "+agent" in work_in(worktrees, ref)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"base": "--help"}, "no commit"), ({"copy": ["../x"]}, "outside"), ({"copy": ["absent"]}, "absent")],
)
async def test_a_worktree_that_cannot_be_made_leaves_nothing(
    worktrees, origin, workspace, options, complaint
):
    with pytest.raises(CortexError, match=complaint):
        await create(worktrees, origin, "work", **options)
    assert not leftovers(workspace)


async def test_work_survives_a_move_of_the_home_and_the_project(
    home, worktrees, workspaces, origin, workspace
):
    ref = await create(worktrees, origin, "work")
    write(workspaces.path(ref), {"a": "agent\n"})
    moved = Home(home.root.rename(home.root.with_name("new home")))
    workspaces = Workspaces(moved)
    workspaces.rebind(origin, workspace.rename(workspace.with_name("new project")))
    await Worktrees(moved, workspaces).ensure(ref)
    assert git(workspaces.path(ref), "status", "--porcelain") == "M a"


async def test_a_setup_that_did_not_finish_runs_again_and_then_no_more(worktrees, origin, workspace):
    write(workspace, {"local/file": "x"})
    (workspace / "local/link").symlink_to("file")
    attempts = []

    async def setup(folder):
        attempts.append(folder)
        if len(attempts) == 1:
            raise CortexError("Cut off.")

    ref = await worktrees.plan(origin, "work")
    with pytest.raises(CortexError, match="Cut off"):
        await worktrees.ensure(ref, ["local"], setup)
    await worktrees.ensure(ref, ["local"], setup)
    await worktrees.ensure(ref, ["local"], setup)
    assert len(attempts) == 2
    assert await worktrees.remove_if_clean(ref) is None


async def test_the_lock_of_a_killed_git_does_not_hold_back_the_work(worktrees, workspaces, origin, workspace):
    ref = await create(worktrees, origin, "work")
    folder = workspaces.path(ref)
    write(folder, {"new": "work"})
    for name in ("index.lock", f"refs/heads/{ref.worktree.branch}.lock"):
        (folder / git(folder, "rev-parse", "--git-path", name)).touch()
    assert await worktrees.land(ref, "Work") == ["new"]


async def test_a_folder_that_a_kill_left_half_made_is_cleared_away(home, worktrees, origin):
    write(home.worktrees, {".k1ll3d00/work-123456/a": "1\n"})
    assert await worktrees.remove_if_clean(await create(worktrees, origin, "work")) is None
    assert not list(home.worktrees.iterdir())


async def test_a_worktree_of_a_sparse_checkout_is_sparse_and_clean(worktrees, workspaces, origin, workspace):
    commit(workspace, {"near/c": "3\n", "far/d": "4\n"})
    git(workspace, "sparse-checkout", "set", "near")
    ref = await create(worktrees, origin, "work")
    assert sorted(contents(workspaces.path(ref))) == ["a", "b", "near/c"]
    assert await worktrees.remove_if_clean(ref) is None


async def test_a_worktree_that_a_kill_left_without_an_index_gets_one(worktrees, workspaces, origin):
    ref = await create(worktrees, origin, "work")
    folder = workspaces.path(ref)
    write(folder, {"a": "changed\n"})
    (folder / git(folder, "rev-parse", "--git-path", "index")).unlink()
    worktrees.open(ref).attach()
    assert git(folder, "diff", "--name-only", "HEAD") == "a"
