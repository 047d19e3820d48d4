"""Binary files in `task diff`."""

import random

import pexpect
import pytest

from tests.support.repositories import git, repository

SECRET = "sk-live-0123456789abcdefXYZ"
IMAGE = b"\0" + random.Random(0).randbytes(5000)


@pytest.fixture(autouse=True)
def unlanded(cortexfs, workspace, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    repository(workspace)
    cortexfs("task", "add", "--project", "app", "--text", "x", "--done-when", "y")
    git(workspace, "checkout", "-b", "cortex/app")
    files = {"image.bin": IMAGE, "keys.bin": b"\0" + SECRET.encode(), "notes.txt": b"after\n"}
    for name, content in files.items():
        (workspace / name).write_bytes(content)
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Work")
    git(workspace, "checkout", "main")


def test_a_piped_patch_holds_binary_files_but_only_names_one_with_a_secret(cortexfs, workspace, tmp_path):
    shown = cortexfs("task", "diff")
    (tmp_path / "patch").write_text(shown.stdout)
    git(workspace, "apply", tmp_path / "patch")
    assert {path.name: path.read_bytes() for path in workspace.glob("*.bin")} == {"image.bin": IMAGE}
    assert "keys.bin changed, and is not shown" in shown.stderr


def test_a_terminal_gets_one_line_for_large_binary_content(terminal):
    child = terminal("task", "diff")
    child.expect(pexpect.EOF)
    assert "GIT binary patch (not shown" in child.before
    assert "literal" not in child.before
    assert "+after" in child.before
