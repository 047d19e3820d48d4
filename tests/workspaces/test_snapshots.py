import random
import shutil

import pytest

from cortexfs.errors import ConflictError
from cortexfs.workspaces import listing
from cortexfs.workspaces.snapshots import Snapshots
from cortexfs.workspaces.worktrees import Worktrees
from tests.support.repositories import contents, git, repository, write

LINES = "".join(f"line {n}\r\n" for n in range(12))
START = {"a.txt": LINES, "old/gone.txt": "x", ".gitignore": "private\n", ".gitattributes": "* text=auto\n"}


@pytest.fixture(params=["git", "plain", "subfolder", "ignored subfolder"])
def folder(request, workspace):
    if request.param != "plain":
        repository(workspace, START | ({".gitignore": "app\n"} if "ignored" in request.param else {}))
    folder = workspace / "app" if "subfolder" in request.param else workspace
    write(folder, START | {"private": "the user's"})
    return folder


@pytest.fixture
def snapshots(home, workspaces):
    return Snapshots(home, workspaces)


async def test_undo_keeps_the_users_work_from_before_and_after(snapshots, workspaces, folder):
    ref = workspaces.register(folder)
    write(folder, {"draft.txt": "uncommitted"})
    original, before = contents(folder), await snapshots.take(ref)
    write(folder, {"a.txt": LINES.replace("line 1\r", "agent\r"), "new/né w.txt": "n", ".env": "KEY=1"})
    shutil.rmtree(folder / "old")
    after = await snapshots.take(ref)
    assert await snapshots.changed(before, after) == ["a.txt", "new/né w.txt", "old/gone.txt"]
    assert "+agent" in await snapshots.diff(before, after)
    write(folder, {"a.txt": contents(folder)["a.txt"] + "later\r\n"})
    assert await snapshots.undo(ref, [(before, after)]) == ["a.txt", "new/né w.txt", "old/gone.txt"]
    assert contents(folder) == original | {"a.txt": LINES + "later\r\n", ".env": "KEY=1"}
    assert await snapshots.undo(ref, [(before, after)]) == []


async def test_an_overlapping_edit_stops_the_whole_undo(snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace, START))
    before = await snapshots.take(ref)
    write(workspace, {"a.txt": "agent", "b.txt": "agent"})
    after = await snapshots.take(ref)
    write(workspace, {"a.txt": "user"})
    present = contents(workspace)
    with pytest.raises(ConflictError, match=r"a\.txt"):
        await snapshots.undo(ref, [(before, after)])
    assert contents(workspace) == present


async def test_a_file_that_was_only_unignored_is_not_deleted(snapshots, workspaces, folder):
    ref = workspaces.register(folder)
    original, before = contents(folder), await snapshots.take(ref)
    write(folder, {".gitignore": ""})
    await snapshots.undo(ref, [(before, await snapshots.take(ref))])
    assert contents(folder) == original


async def test_nested_repositories_are_covered_and_no_repository_is_touched(snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace))
    git(workspace, "init", "inner")
    stored = {path: path.read_bytes() for path in (workspace / ".git").rglob("*") if path.is_file()}
    before = await snapshots.take(ref)
    write(workspace, {"inner/x.py": "x"})
    assert await snapshots.changed(before, await snapshots.take(ref)) == ["inner/x.py"]
    assert {path: path.read_bytes() for path in (workspace / ".git").rglob("*") if path.is_file()} == stored


async def test_random_edits_are_all_taken_back(snapshots, workspaces, workspace):
    ref, rng = workspaces.register(workspace), random.Random(1)
    states = [(await snapshots.take(ref), {})]
    for step in range(12):
        top = workspace / rng.choice("ab")
        shutil.rmtree(top) if top.is_dir() else top.unlink(missing_ok=True)
        write(workspace, {top.name + rng.choice(["", "/c", "/c/-d\n"]): str(step)})
        states.append((await snapshots.take(ref), contents(workspace)))
    while len(states) > 1:
        after, _ = states.pop()
        await snapshots.undo(ref, [(states[-1][0], after)])
        assert contents(workspace) == states[-1][1]


async def test_a_snapshot_is_restored_into_a_worktree(home, snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace, {"a": "1", "b": "2"}))
    (workspace / "a").unlink()
    write(workspace, {"b": "3", "c": "4"})
    fork = await Worktrees(home, workspaces).create(ref, "fork")
    await snapshots.restore(await snapshots.take(ref), fork)
    assert contents(workspaces.path(fork)) == {"b": "3", "c": "4"}


async def test_too_many_files_are_refused(snapshots, workspaces, workspace, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 1)
    write(workspace, {"a": "", "b": ""})
    with pytest.raises(listing.SnapshotError, match="too large"):
        await snapshots.take(workspaces.register(workspace))
