"""Homes as people keep them: with links, files of their own, and copies that went back and forth."""

import os
import shutil
import tarfile

import pytest

from tests.archive.test_moving import run_faulty
from tests.support.model_server import Call
from tests.support.relay import git


def write(name, content):
    return Call("Write", {"file_path": name, "content": content})


@pytest.fixture
def thread(laptop, model_server, workspace):
    """Its worktree holds work that is not committed."""
    git(workspace, "init", "-q")
    (workspace / "shared").symlink_to("../../../../shared")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "First")
    model_server.script(write("new.txt", "first"), "written")
    return laptop.events("thread", "run", "pair", "x", "--worktree")[-1]["threadId"]


@pytest.mark.parametrize("newer", ["moved", "stayed"])
def test_a_worktree_that_both_homes_have_is_not_mixed(
    laptop, machine, model_server, workspace, thread, newer
):
    disk = machine("disk")
    laptop("data", "move", disk.home.root)
    (worktree,) = (disk if newer == "moved" else laptop).home.worktrees.glob("*/")
    (worktree / "new.txt").write_text("second")
    disk("data", "move", laptop.home.root, "--remove-original")
    assert "prunable" not in git(workspace, "worktree", "list")
    assert laptop("thread", "land", thread).stdout.split() == ["new.txt"]
    assert (workspace / "new.txt").read_text() == "second"
    assert [path.read_text() for path in laptop.home.meta.glob("moved/**/new.txt")] == ["first"]


@pytest.mark.parametrize("into_a_home", [False, True])
def test_a_moved_worktree_is_known_to_git_and_links_lead_where_they_did(
    laptop, machine, workspace, tmp_path, thread, into_a_home
):
    (tmp_path / "outside.md").write_text("outside")
    (laptop.home.prompts / "out.md").symlink_to("../../outside.md")
    (laptop.home.prompts / "in.md").symlink_to(laptop.write("notes.md", "inside"))
    moved = machine("deeper/down")
    if into_a_home:
        moved("data", "rebind")
    laptop("data", "move", moved.home.root, "--remove-original")
    assert (moved.read("prompts/out.md"), moved.read("prompts/in.md")) == ("outside", "inside")
    git(workspace, "worktree", "prune")
    (worktree,) = moved.home.worktrees.glob("*/")
    assert git(worktree, "status", "--short").strip() == "?? new.txt"


def test_a_move_into_a_home_removes_nothing_that_it_did_not_take(laptop, machine):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    server = machine("server", copy_of=laptop)
    names = [f"data/sessions/{session}/journal (conflicted copy).jsonl", "data/sessions/notes.txt"]
    names += ["data/backlog/app 2.json", ".git/hooks/pre-push", "data/sessions/ses_0123456789ab/bodies.bin"]
    for name in names:
        laptop.write(name, f"mine: {name}")
    laptop.write(".gitignore", laptop.read(".gitignore") + "private.md\n")
    laptop.write("context/private.md", "private")
    git(laptop.home.root, "remote", "add", "backup", "/mnt/backup")
    laptop("data", "move", server.home.root, "--remove-original")
    kept = "".join(path.read_text() for path in server.home.meta.glob("moved/**/*") if path.is_file())
    assert all(f"mine: {name}" in kept for name in names)
    assert "/mnt/backup" in kept
    assert (server.read("context/private.md"), git(server.home.root, "status", "--short")) == ("private", "")


def test_an_original_that_the_other_home_links_to_is_not_removed(laptop, machine):
    server = machine("server", copy_of=laptop)
    shutil.rmtree(server.home.prompts)
    server.home.prompts.symlink_to(laptop.home.prompts)
    assert "link into" in laptop("data", "move", server.home.root, "--remove-original", code=2).stderr


def test_a_move_that_is_run_again_brings_back_nothing_that_was_deleted_meanwhile(laptop, machine):
    laptop.write(".a/old.md", "old")
    whole = int(run_faulty(laptop, "kill", 10**6, "data", "move", machine("x").home.root).stdout.split()[-1])
    moved = machine("moved")
    assert run_faulty(laptop, "kill", (whole + 10**6) // 2, "data", "move", moved.home.root).returncode
    assert moved.read(".a/old.md")
    (laptop.home.root / ".a/old.md").unlink()
    laptop("data", "move", moved.home.root)
    assert not (moved.home.root / ".a/old.md").exists()


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_that_became_a_link_deletes_nothing_in_the_other_home(laptop, machine, tmp_path, packed):
    server, source = machine("server", copy_of=laptop), laptop.home.root
    before = sorted(server.home.prompts.rglob("*"))
    laptop.home.prompts.symlink_to(laptop.home.prompts.rename(tmp_path / "dotfiles"))
    if packed:
        laptop("data", "pack", source := tmp_path / "pack")
    changes = server.json("data", "merge", source)["changes"]
    assert [(each["action"], each["path"]) for each in changes] == [("skipped", "prompts")]
    assert sorted(server.home.prompts.rglob("*")) == before


def test_the_attribute_files_of_macos_stay_behind(laptop, machine, tmp_path):
    server = machine("server", copy_of=laptop)
    laptop.write("config/._settings.json", "attributes")
    assert server.merge(laptop) == {}
    laptop.write("handoff/._x.bundle", "attributes")
    with tarfile.open(tmp_path / "home.tar", "w") as archive:
        archive.add(laptop.home.root, "home")
    assert server.json("data", "merge", tmp_path / "home.tar")["changes"] == []


def test_a_snapshot_that_was_cut_short_is_named_and_a_sound_copy_mends_it(laptop, machine, thread):
    cut, server = machine("cut", copy_of=laptop), machine("server")
    path = next(cut.home.snapshots.glob("objects/??/*"))
    path.unlink()
    path.touch()
    notes = [each["note"] for each in server.json("data", "merge", cut.home.root)["changes"]]
    assert any(f"{path.name} is damaged" in note for note in notes)
    assert not list(server.home.snapshots.rglob(path.name))
    cut("data", "merge", laptop.home.root)
    assert path.stat().st_size


def test_a_pack_holds_a_users_folder_whatever_its_name(laptop, tmp_path):
    laptop.write("handoff/monday.md", "notes")
    laptop("data", "pack", tmp_path / "pack")
    with tarfile.open(tmp_path / "pack") as archive:
        assert "handoff/monday.md" in archive.getnames()


def test_an_odd_destination_is_refused_by_name(laptop, tmp_path):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    (tmp_path / "loop").symlink_to("loop")
    for arguments, cause in (
        (("export", session, "-o", laptop.home.sessions / session / "journal.jsonl"), "records"),
        (("export", session, "-o", os.fsdecode(b"caf\xe9.zip")), "UTF-8"),
        (("export", session, "-o", "~nobody-at-all/x"), "does not exist"),
        (("data", "move", tmp_path / "loop"), "back to itself"),
    ):
        assert cause in laptop(*arguments, code=2).stderr


def test_a_branch_that_was_dropped_after_a_move_returns_only_in_another_repository(
    laptop, machine, workspace, tmp_path, thread
):
    branch = "cortex/app"
    git(workspace, "branch", branch)
    moved, far = machine("moved"), machine("far")
    laptop("data", "move", moved.home.root)
    shutil.copytree(moved.home.root, far.home.root, symlinks=True)
    git(workspace, "branch", "-D", branch)
    moved("data", "rebind", "workspace")
    assert not git(workspace, "branch", "--list", branch)
    git(tmp_path, "clone", "-q", str(workspace), "clone")
    far("data", "rebind", "workspace", tmp_path / "clone")
    assert git(tmp_path / "clone", "branch", "--list", branch)
