import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cortexfs.home.create import ensure_home
from cortexfs.home.history import History, waiting_commits
from tests.support.repositories import commit, git, write

NOTE = "context/a [b]/artifact.md"


def no_secret(data):
    return None


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def save(home, warnings):
    ensure_home(home, lambda home: None, no_secret)

    async def save(text):
        write(home.root, {NOTE: text})
        history = History(home, lambda data: "a word" if b"secret" in data else None, warnings.append)
        return await history.commit([home.root / NOTE], text)

    return save


def versions(home):
    commits = git(home.root, "log", "--reverse", "--format=%H", "--", "context").split()
    return [git(home.root, "show", f"{commit}:{NOTE}") for commit in commits]


async def test_the_users_staging_hooks_and_settings_have_no_say(home, save, warnings):
    write(home.root, {"staged.md": "x", ".git/hooks/reference-transaction": "#!/bin/sh\nexit 1\n"})
    git(home.root, "add", "staged.md")
    (home.root / ".git/hooks/reference-transaction").chmod(0o755)
    write(Path.home(), {".gitconfig": "[commit]\ngpgSign=true\n", ".config/git/ignore": "artifact.md\n"})
    assert await save("one")
    assert await save("one")
    assert (versions(home), warnings) == (["one"], [])
    assert git(home.root, "status", "--porcelain") == "A  staged.md"


async def test_a_copy_without_empty_folders_keeps_its_history(home, save):
    await save("one")
    git(home.root, "pack-refs", "--all")
    shutil.rmtree(home.root / ".git/refs")
    assert await save("two")
    assert versions(home) == ["one", "two"]


async def test_a_secret_that_is_saved_just_after_the_check_is_not_committed(home, save):
    def check_while_the_user_saves(data):
        write(home.root, {NOTE: "a secret"})

    write(home.root, {NOTE: "one"})
    assert await History(home, check_while_the_user_saves).commit([home.root / NOTE], "one")
    assert versions(home) == ["one"]


async def test_a_staged_version_of_the_same_file_stays_staged(home, save):
    write(home.root, {NOTE: "the user's"})
    git(home.root, "add", "context")
    await save("ours")
    assert (versions(home), git(home.root, "show", f":{NOTE}")) == (["ours"], "the user's")


async def test_a_leftover_index_lock_costs_no_commit(home, save):
    (home.root / ".git/index.lock").touch()
    assert await save("one")
    assert await save("two")
    assert versions(home) == ["one", "two"]
    (home.root / ".git/index.lock").unlink()
    assert await History(home, no_secret).retry()
    assert git(home.root, "status", "--porcelain") == ""


@pytest.mark.parametrize("obstacle", ["refs/heads/main.lock", "BISECT_LOG"])
async def test_commits_that_had_to_wait_keep_their_own_content(home, save, warnings, obstacle):
    (home.root / ".git" / obstacle).touch()
    assert not await save("one")
    assert not await save("two")
    assert waiting_commits(home) == ["one", "two"]
    assert "tried again" in warnings[0]
    (home.root / ".git" / obstacle).unlink()
    commit(home.root, {"mine.md": "x"})
    assert await History(home, no_secret).retry()
    assert versions(home) == ["one", "two"]
    assert git(home.root, "status", "--porcelain") == ""


async def test_a_folder_commit_takes_in_deletions(home, save):
    await save("one")
    (home.root / NOTE).unlink()
    assert await History(home, no_secret).commit([home.root / "context", home.hooks], "Remove\0 it\x1b[2J")
    assert git(home.root, "ls-tree", "-r", "HEAD", "context") == ""
    assert git(home.root, "log", "-1", "--format=%s") == "Remove  it [2J"


async def test_a_file_with_a_secret_is_not_committed(home, save, warnings):
    await save("a secret")
    assert versions(home) == []
    assert "holds a secret" in warnings[0]


@pytest.fixture
def dying_git(home, tmp_path, monkeypatch):
    """Makes the next `git COMMAND` leave a lock and die, alone or with the process that started it."""

    def arrange(command, lock, victims):
        script = tmp_path / "git"
        script.write_text(
            f'#!/bin/sh\ncase "$*" in *" {command} "*) rm "$0"; : > {home.root}/.git/{lock}; '
            f'kill -9 {victims};; esac\nexec {shutil.which("git")} "$@"\n'
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return arrange


SAVE = """
from pathlib import Path
from cortexfs.home.history import History, Home
History(Home.locate(), lambda _: None).commit_blocking([Path("context")], "one")
"""


@pytest.mark.parametrize("victims", ["$$", "$PPID $$"])
@pytest.mark.parametrize(
    ("command", "lock"), [("update-ref", "refs/heads/main.lock"), ("reset", "index.lock")]
)
async def test_a_killed_commit_is_finished_and_its_lock_removed(
    home, save, dying_git, command, lock, victims
):
    write(home.root, {NOTE: "one"})
    dying_git(command, lock, victims)
    subprocess.run([sys.executable, "-c", SAVE], check=False, capture_output=True)
    assert (home.root / ".git" / lock).exists()
    assert await save("two")
    assert versions(home) == ["one", "two"]
    assert git(home.root, "status", "--porcelain") == ""
    assert not list((home.root / ".git").rglob("*.lock"))


async def test_a_lock_stays_while_a_git_that_could_hold_it_runs(home, save, dying_git):
    dying_git("update-ref", "HEAD.lock", "$$")
    assert not await save("one")
    batch = ["git", "cat-file", "--batch-check"]
    with subprocess.Popen(batch, cwd=home.root, stdin=subprocess.PIPE):
        assert not await History(home, no_secret).retry()
        assert (home.root / ".git/HEAD.lock").exists()
    assert await History(home, no_secret).retry()


def test_a_signal_to_the_terminals_processes_lets_git_finish(home, save, tmp_path, monkeypatch):
    write(home.root, {NOTE: "one"})
    script = tmp_path / "git"
    ctrl_c = 'case "$*" in *" update-ref "*) kill -INT -$PPID;; esac'
    script.write_text(f'#!/bin/sh\n{ctrl_c}\nexec {shutil.which("git")} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    patient = f"import signal; signal.signal(signal.SIGINT, lambda *_: print('signalled')){SAVE}"
    done = subprocess.run([sys.executable, "-c", patient], capture_output=True, start_new_session=True)
    assert (done.stdout, versions(home)) == (b"signalled\n", ["one"])


async def test_a_file_that_appears_just_after_the_check_is_not_committed(home, save):
    write(home.root, {"context/z.md": "other"})
    await save("one")
    (home.root / NOTE).unlink()
    history = History(home, lambda data: write(home.root, {NOTE: "a secret"}) and None)
    assert await history.commit([home.root / "context"], "two")
    assert "a secret" not in git(home.root, "log", "-p")
