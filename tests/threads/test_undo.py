"""Undo destroys nothing, and diff and undo say what they cannot do."""

import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.repositories import contents
from tests.support.repositories import repository as make_repository
from tests.threads.team import Hold, git, write

KEY = "a-token-that-is-long-enough"


def shell(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True)


def worked(team, command, *options):
    """The id of a thread whose one agent has run the command."""
    team.agent("worker", Call("Bash", {"command": command}), "done")
    return team.run(*options, name="worker")["threadId"]


def undo(team, id, *options, code=0):
    return team.cortexfs.json("thread", "undo", id, *options, code=code)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)


def test_what_undo_removes_or_replaces_is_kept_also_after_the_session_is_deleted(team, repository):
    team.agent("worker", write("app.txt", "theirs"), write("docs/new.txt", "new"), "done")
    result = team.run(name="worker")
    said = team.cortexfs("thread", "undo", result["threadId"]).stderr
    (aside,) = team.home.undone.iterdir()
    assert str(aside) in said
    assert git(repository, "status", "--porcelain") == ""
    team.cortexfs("session", "delete", result["sessionId"])
    assert (contents(aside), mode(aside)) == ({"app.txt": "theirs", "docs/new.txt": "new"}, 0o700)


def test_files_are_set_aside_on_another_disk(team, repository):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == repository.stat().st_dev:
        pytest.skip("there is no second file system")
    shell(repository, "echo mine > util; echo A=1 > .env")
    original = contents(repository)
    id = worked(team, "rm util; mkdir -p util/__pycache__; echo c > util/__pycache__/x; mv .env a; ln -s a b")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        team.home.undone.symlink_to(elsewhere)
        aside = Path(undo(team, id)["setAside"])
        assert (contents(aside), (aside / "b").readlink()) == ({"util/__pycache__/x": "c\n"}, Path("a"))
    assert contents(repository) == original


def test_files_that_no_snapshot_holds_are_moved_back(team, repository, secret):
    shell(repository, "mkdir -p app data/deep; printf '/app/local.db\\ndata/\\n' > .gitignore")
    shell(repository, f"echo c > app/m.py; echo db > app/local.db; echo {KEY} > app/key; echo A=1 > .env")
    shell(repository, "echo rows > data/deep/db; truncate -s 33M app/big")
    original = contents(repository)
    id = worked(team, "mv app src; mv .env app.env; mv data fixtures")
    team.script("worker", Call("Bash", {"command": "true"}), "done")
    team.cortexfs("session", "delete", team.run(name="worker")["sessionId"])  # It sweeps the store.
    done = undo(team, id)
    assert contents(repository) == original
    assert (done["gaps"], done["ignored"]) == ([], [])
    assert contents(Path(done["setAside"])) == {"src/m.py": "c\n"}


def test_ignored_files_that_changed_stay_and_are_named(team, repository):
    shell(repository, "echo A=1 > .env; echo B=1 > .env.test; mkdir -p empty/inner")
    id = worked(team, "mv .env old; echo A=2 > .env; echo B=2 > .env.test; touch empty/inner/new")
    said = team.cortexfs("thread", "undo", id, code=2)
    assert said.stdout == "empty/inner/new\n"
    assert "stay as they are: .env, .env.test\n" in said.stderr
    assert ".env was not restored: it was moved to old" in said.stderr
    assert (repository / "old").read_text() == "A=1\n"


def test_a_file_that_was_too_large_to_store_is_left_and_named(team, repository):
    shell(repository, "truncate -s 40M data.csv gone.csv untouched.csv")
    id = worked(team, "truncate -s 10M data.csv; rm gone.csv; truncate -s 40M made.csv; echo x > new.txt")
    done = undo(team, id, code=2)
    assert [gap.split()[0] for gap in done["gaps"]] == ["data.csv", "gone.csv", "made.csv"]
    assert (done["paths"], (repository / "data.csv").stat().st_size) == (["new.txt"], 10 << 20)


def test_a_file_that_grew_too_large_is_restored(team, repository):
    shell(repository, "echo uncommitted > data.csv")
    id = worked(team, "truncate -s 40M data.csv")
    shown = team.cortexfs("thread", "diff", id)
    assert (shown.stdout, shown.stderr.split(":")[0]) == ("", "data.csv changed, and is not shown")
    assert Path(undo(team, id)["setAside"], "data.csv").stat().st_size == 40 << 20
    assert (repository / "data.csv").read_text() == "uncommitted\n"


def test_a_folder_in_a_files_place_is_set_aside_unless_the_user_has_added_to_it(team, repository):
    shell(repository, "echo uncommitted > util")
    id = worked(team, "rm util; mkdir -p util/__pycache__; echo y > util/g; echo c > util/__pycache__/x")
    (mine := repository / "util" / "mine").touch()
    assert "Nothing was undone: util" in team.cortexfs("thread", "undo", id, code=2).stderr
    mine.unlink()
    assert contents(Path(undo(team, id)["setAside"])) == {"util/g": "y\n", "util/__pycache__/x": "c\n"}
    assert (repository / "util").read_text() == "uncommitted\n"


def test_a_refused_snapshot_is_not_taken_for_no_changes(team, repository):
    shell(repository, "for n in $(seq 70); do truncate -s 31M big$n; done")
    id = worked(team, "echo x > app.txt")
    for said in (team.cortexfs("thread", "diff", id), team.cortexfs("thread", "undo", id, code=2)):
        (line,) = said.stderr.splitlines()
        assert "too large to snapshot" in line


def test_what_changed_between_a_kill_and_the_resume_is_not_undone_unasked(team, repository):
    hold = Hold()
    team.agent("worker", write("new.txt", "new\n"), hold, write("later.txt", "later\n"), "done")
    process, id = team.start("worker")
    hold.wait()
    process.kill()
    process.wait()
    (repository / "notes.txt").write_text("mine")
    team.resume(id)
    refusal = team.cortexfs("thread", "undo", id, code=2).stderr
    assert all(text in refusal for text in ("--force", "notes.txt"))
    assert "notes.txt" in team.cortexfs("thread", "diff", id).stderr
    assert (repository / "notes.txt").exists()
    assert Path(undo(team, id, "--force")["setAside"], "notes.txt").read_text() == "mine"


def test_what_changed_while_the_server_was_stopped_in_mid_step_is_the_users(team, repository):
    question = Call("AskUserQuestion", {"questions": [{"question": "Go on?"}]})
    team.agent("worker", write("new.txt", "new\n"), question, "done")
    server = team.cortexfs.serve()
    id = team.cortexfs.json("thread", "run", "worker", "Mend it", "--detach")["threadId"]
    wait_until(lambda: team.status(id)["status"] == "waiting")
    team.cortexfs("stop")
    server.process.wait(60)
    (repository / "notes.txt").write_text("mine")
    team.cortexfs.serve()
    team.cortexfs("thread", "reply", id, "Yes")
    wait_until(lambda: team.status(id)["status"] == "completed")
    assert undo(team, id)["paths"] == ["new.txt"]


@pytest.mark.parametrize("options", [(), ("--worktree",)])
def test_a_name_need_not_be_utf8(team, repository, options):
    old, new = (repository / os.fsdecode(name) for name in (b"caf\xe9.txt", b"new\xff"))
    old.write_text("x\n")
    git(repository, "add", ".")
    git(repository, "commit", "-qm", "Add a name in Latin-1")
    setup = {"setup": "touch \"$(printf 'made\\376')\""}
    team.cortexfs.write("config/settings.json", {"workspaces": {str(repository): setup}})
    team.agent("worker", Call("Bash", {"command": "echo y | tee caf* \"$(printf 'new\\377')\""}), "done")
    team.agent("judge", "[APPROVED]", promptTemplate="{{modifiedFilesWithDiff}}")
    team.review_loop()
    id = team.run(*options)["threadId"]
    assert "- caf\\xe9.txt" in team.heard["judge"][0].prompt
    assert "+y" in team.cortexfs("thread", "diff", id).stdout
    done = team.cortexfs.json("thread", "land" if options else "undo", id)
    assert done["paths"] == ["caf\\xe9.txt", "new\\xff"]
    assert (old.read_text(), new.exists()) == (("y\n", True) if options else ("x\n", False))


def test_undo_opens_no_file_to_more_people(team, repository):
    modes = {"edited": 0o600, "deleted": 0o640, "opened": 0o600, "run": 0o750, "keys/a": 0o644, "keys": 0o700}
    shell(repository, "mkdir keys; echo mine | tee edited deleted opened run keys/a")
    for name, bits in modes.items():
        (repository / name).chmod(bits)
    undo(team, worked(team, "echo x | tee edited opened; chmod 644 opened; chmod -x run; rm -r deleted keys"))
    assert {name: mode(repository / name) for name in modes} == modes


def test_a_file_with_a_secret_is_neither_stored_nor_shown(team, repository, secret, tmp_path):
    shell(repository, f"echo K={KEY} > cfg.txt; echo clean | tee later.txt > copy.txt")
    command = "echo more >> cfg.txt; cat cfg.txt >> copy.txt; echo theirs >> later.txt"
    team.agent("worker", Call("Bash", {"command": command}), "done")
    team.agent("judge", "[APPROVED]", "[APPROVED]", promptTemplate="{{modifiedFilesWithDiff}}")
    team.review_loop()
    id = (run := team.run())["threadId"]
    assert "cfg.txt changed, and is not shown" in team.heard["judge"][0].prompt
    patch = team.cortexfs("thread", "diff", id).stdout
    assert (patch.count("diff --git"), "+theirs" in patch) == (1, True)
    team.cortexfs("export", run["sessionId"], "-o", tmp_path / "run.zip")
    elsewhere = ("--home", tmp_path / "other")
    team.cortexfs("import", tmp_path / "run.zip", *elsewhere)
    assert team.cortexfs("thread", "diff", *elsewhere).stdout == patch
    fork = team.cortexfs.events("thread", "fork", id, "--from-step", "2")[-1]
    assert "cfg.txt was not restored" in team.status(fork)["warnings"][0]
    (repository / "later.txt").write_text(f"{KEY}\nclean\ntheirs\n")
    done = undo(team, id, code=2)
    assert (done["paths"], done["gaps"][0].split()[0]) == (["copy.txt", "later.txt"], "cfg.txt")
    assert (repository / "later.txt").read_text() == f"{KEY}\nclean\n"
    everything = ["git", "--git-dir", team.home.snapshots, "cat-file", "--batch-all-objects", "--batch"]
    assert KEY.encode() not in subprocess.check_output(everything)


def test_a_secret_that_became_known_later_is_masked_in_the_diff(team, repository):
    id = worked(team, f"echo {KEY} > cfg.txt")
    assert "+[masked secret]" in team.cortexfs("thread", "diff", id, env={"SERVICE_TOKEN": KEY}).stdout


def test_an_ignored_folder_that_the_thread_only_committed_stays(team, repository):
    shell(repository, "mkdir -p node_modules/a empty; echo mine > node_modules/a/index.js")
    original = contents(repository)
    id = worked(team, "echo new > empty/new.txt; git add -A; git commit -m Everything")
    undo(team, id)
    assert contents(repository) == original


def test_a_moved_submodule_is_put_back_and_its_link_to_git_is_named(team, repository, tmp_path):
    (library := tmp_path / "library").mkdir()
    make_repository(library)
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    shell(repository, "echo mine >> lib/README.md")
    original = contents(repository)
    id = worked(team, "mv lib vendor")
    assert "rename to vendor/README.md" in team.cortexfs("thread", "diff", id).stdout
    assert undo(team, id)["ignored"] == ["lib/.git"]
    assert contents(repository) == original
