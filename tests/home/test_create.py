import subprocess
import sys

import pytest

from cortexfs.config.first_use import prepare_home
from cortexfs.errors import CortexError
from tests.support.repositories import contents, git, repository, write

FIRST_USE = """
import os, signal, sys
from cortexfs.home.create import ensure_home
from cortexfs.home.paths import Home

def populate(home):
    home.config.mkdir(exist_ok=True)
    home.data.mkdir(exist_ok=True)
    if "die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    (home.config / "settings.json").write_text("{}")

print(ensure_home(Home.locate(), populate, lambda data: None), "git" in sys.modules)
"""


def first_use(*arguments):
    return subprocess.Popen([sys.executable, "-c", FIRST_USE, *arguments], stdout=subprocess.PIPE, text=True)


def test_concurrent_first_uses_make_one_home_and_later_ones_do_not_load_git(home):
    answers = [process.communicate()[0].split()[0] for process in [first_use() for _ in range(4)]]
    assert sorted(answers) == ["False", "False", "False", "True"]
    assert git(home.root, "log", "--format=%s") == "Create the Home"
    assert git(home.root, "status", "--porcelain") == ""
    assert first_use().communicate()[0].split() == ["False", "False"]


def test_a_creation_that_was_killed_is_finished(home):
    first_use("die").communicate()
    assert not home.marker.exists()
    first_use().communicate()
    assert git(home.root, "ls-files").split() == [".gitignore", "config/settings.json", "home.json"]


def test_files_written_before_first_use_are_kept_and_local_ones_stay_out_of_git(home):
    write(home.root, {"config/profiles.json": "{}", "config/profiles.local.json": "{}", ".gitignore": "mine"})
    prepare_home(home)
    assert git(home.root, "ls-files", "config/profiles*") == "config/profiles.json"
    assert (home.root / ".gitignore").read_text().startswith("mine\n")


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"data/threads.json": "[]"}, "another tool"),
        ({"home.json": '{"format": 99}'}, "Upgrade cortexfs"),
        ({"home.json": "{"}, "damaged"),
    ],
)
def test_a_folder_that_is_not_ours_to_use_is_refused_untouched(home, files, complaint):
    write(home.root, files)
    before = sorted(home.root.rglob("*"))
    with pytest.raises(CortexError, match=complaint):
        prepare_home(home)
    assert (sorted(home.root.rglob("*")), contents(home.root)) == (before, files)


def test_a_users_project_is_not_adopted(home):
    home.root.mkdir()
    repository(home.root, {"main.py": ""})
    with pytest.raises(CortexError, match="left alone"):
        prepare_home(home)


def test_git_variables_of_a_calling_hook_are_not_followed(home, workspace, monkeypatch):
    repository(workspace)
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(workspace / ".git"))
        hook.setenv("GIT_INDEX_FILE", str(workspace / ".git" / "index"))
        prepare_home(home)
    assert git(home.root, "log", "--format=%s") == "Create the Home"
    assert git(workspace, "status", "--porcelain") == ""
