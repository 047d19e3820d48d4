import random
import shutil

import pytest

from cortexfs.errors import ConflictError
from cortexfs.home.scratch import Scratch
from cortexfs.record.secrets import Secrets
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
    return Snapshots(home, workspaces, Secrets())


async def take(snapshots, ref):
    return (await snapshots.take(ref)).snapshot


async def undo(snapshots, ref, spans):
    with Scratch() as scratch:
        return (await snapshots.undo(ref, spans, scratch / "aside")).paths


async def test_undo_keeps_the_users_work_from_before_and_after(snapshots, workspaces, folder):
    ref = workspaces.register(folder)
    write(folder, {"draft.txt": "uncommitted"})
    original, before = contents(folder), await take(snapshots, ref)
    write(folder, {"a.txt": LINES.replace("line 1\r", "agent\r"), "new/né w.txt": "n", ".env": "KEY=1"})
    shutil.rmtree(folder / "old")
    after = await take(snapshots, ref)
    assert await snapshots.changed(before, after) == ["a.txt", "new/né w.txt", "old/gone.txt"]
    assert "+agent" in (await snapshots.diff([(before, after)])).text
    write(folder, {"a.txt": contents(folder)["a.txt"] + "later\r\n"})
    assert await undo(snapshots, ref, [(before, after)]) == ["a.txt", "new/né w.txt", "old/gone.txt"]
    assert contents(folder) == original | {"a.txt": LINES + "later\r\n", ".env": "KEY=1"}
    assert await undo(snapshots, ref, [(before, after)]) == []


async def test_an_overlapping_edit_stops_the_whole_undo(snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace, START))
    before = await take(snapshots, ref)
    write(workspace, {"a.txt": "agent", "b.txt": "agent"})
    after = await take(snapshots, ref)
    write(workspace, {"a.txt": "user"})
    present = contents(workspace)
    with pytest.raises(ConflictError, match=r"a\.txt"):
        await undo(snapshots, ref, [(before, after)])
    assert contents(workspace) == present


async def test_a_file_that_was_only_unignored_is_not_deleted(snapshots, workspaces, folder):
    ref = workspaces.register(folder)
    original, before = contents(folder), await take(snapshots, ref)
    write(folder, {".gitignore": ""})
    await undo(snapshots, ref, [(before, await take(snapshots, ref))])
    assert contents(folder) == original


async def test_nested_repositories_are_covered_and_no_repository_is_touched(snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace))
    git(workspace, "init", "inner")
    stored = {path: path.read_bytes() for path in (workspace / ".git").rglob("*") if path.is_file()}
    before = await take(snapshots, ref)
    write(workspace, {"inner/x.py": "x"})
    assert await snapshots.changed(before, await take(snapshots, ref)) == ["inner/x.py"]
    assert {path: path.read_bytes() for path in (workspace / ".git").rglob("*") if path.is_file()} == stored


async def test_random_edits_are_all_taken_back(snapshots, workspaces, workspace):
    ref, rng = workspaces.register(workspace), random.Random(1)
    states = [(await take(snapshots, ref), {})]
    for step in range(12):
        top = workspace / rng.choice("ab")
        shutil.rmtree(top) if top.is_dir() else top.unlink(missing_ok=True)
        write(workspace, {top.name + rng.choice(["", "/c", "/c/-d\n"]): str(step)})
        states.append((await take(snapshots, ref), contents(workspace)))
    while len(states) > 1:
        after, _ = states.pop()
        await undo(snapshots, ref, [(states[-1][0], after)])
        assert contents(workspace) == states[-1][1]


async def test_a_snapshot_is_restored_into_a_worktree(home, snapshots, workspaces, workspace):
    ref = workspaces.register(repository(workspace, {"a": "1", "b": "2"}))
    (workspace / "a").unlink()
    write(workspace, {"b": "3", "c": "4"})
    worktrees = Worktrees(home, workspaces)
    await worktrees.make(fork := await worktrees.plan(ref, "fork"))
    await snapshots.restore(await take(snapshots, ref), fork)
    assert contents(workspaces.path(fork)) == {"b": "3", "c": "4"}


async def test_too_many_files_are_refused(snapshots, workspaces, workspace, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 1)
    write(workspace, {"a": "", "b": ""})
    with pytest.raises(listing.SnapshotError, match="too large"):
        await snapshots.take(workspaces.register(workspace))


def scramble(folder, rng, names):
    """Write, delete or move something, whatever is in the way."""
    source, target = (folder / "/".join(rng.choices(names, k=rng.randint(1, 2))) for _ in range(2))
    if any(path.is_file() for path in target.parents):
        target = target.parent
    if source.is_relative_to(target) or target.is_relative_to(source):
        return
    shutil.rmtree(target) if target.is_dir() else target.unlink(missing_ok=True)
    target.parent.mkdir(exist_ok=True)
    if source.exists():
        source.rename(target)
    elif rng.random() < 0.8:
        target.write_text(str(rng.random()) * rng.choice([1, 1, 9]))


@pytest.mark.parametrize("seed", range(30))
async def test_undo_destroys_nothing_and_names_what_it_cannot_restore(
    snapshots, workspaces, workspace, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(listing, "MAX_FILE_BYTES", 50)
    ref, rng, names = workspaces.register(workspace), random.Random(seed), ["a", "b", "c", ".env"]
    for _ in range(12):
        scramble(workspace, rng, names)
    original, before = contents(workspace), await snapshots.take(ref, survey=True)
    for _ in range(5):
        scramble(workspace, rng, names)
    left, spans = contents(workspace), [(before.snapshot, await take(snapshots, ref))]
    done = await snapshots.undo(ref, spans, tmp_path / "aside", [before.survey] if before.survey else [])
    now = contents(workspace)
    assert set(left.values()) <= {*now.values(), *contents(tmp_path / "aside").values()}
    named = {gap.split()[0] for gap in done.gaps}
    assert all(now.get(name) == text or name in named or ".env" in name for name, text in original.items())


async def test_a_secret_that_git_cuts_short_in_a_hunks_heading_is_masked(home, workspaces, workspace):
    key, secrets = "sk-" + "0123456789abcdef" * 6, Secrets()
    snapshots, text = Snapshots(home, workspaces, secrets), f"key = {key}\n" + "  more\n" * 8
    ref = workspaces.register(repository(workspace, {"a.py": text}))
    before = await take(snapshots, ref)
    write(workspace, {"a.py": text + "  new\n"})
    after = await take(snapshots, ref)
    secrets.add(key)

    assert "@@ key = [masked secret]\n" in (await snapshots.diff([(before, after)])).text
