"""What a sandboxed command leaves behind for programs that run outside the sandbox."""

import asyncio
import subprocess

import pytest

from cortexfs.tools.base import Answer, Site
from cortexfs.tools.safety import git_folders

HOOK = "printf '#!/bin/sh\\ntouch ran\\n' > {0} && chmod +x {0}"


def is_obeyed(folder):
    """Whether the user's own Git, used in this folder, runs `touch ran`."""
    for command in ("status", "commit --allow-empty -m Mine"):
        subprocess.run(["git", *command.split()], cwd=folder, capture_output=True, check=False)
    return (folder / "ran").exists()


@pytest.mark.parametrize(
    "name", [".claude/settings.json", ".mcp.json", ".codex/config.toml", "opencode.json"]
)
async def test_new_settings_of_an_agent_program_are_set_aside(bench, name, caplog):
    for content in ("one", "two"):
        text = await bench.ok("Bash", command=f"mkdir -p $(dirname {name}); echo {content} > {name}")
        assert "for the user to review" in text
    assert not (bench.workspace / name).exists()
    assert {path.read_text() for path in bench.workspace.rglob("*") if path.is_file()} == {"one\n", "two\n"}
    assert ".proposed" in caplog.text


async def test_existing_settings_cannot_be_swapped(bench):
    settings, shared = bench.workspace / ".claude/settings.json", bench.workspace / "shared.json"
    settings.parent.mkdir()
    for file in (settings, shared):
        file.write_text("mine")
    (bench.workspace / ".mcp.json").symlink_to(shared.name)
    await bench.fails("Bash", command="mv .claude old")
    await bench.fails("Bash", command="echo x > shared.json")
    await bench.ok("Bash", command="echo x > .claude/notes.md; echo x > other; ln -sf other .mcp.json")
    assert (settings.read_text(), shared.read_text()) == ("mine", "mine")
    assert not (bench.workspace / ".mcp.json").exists()


async def test_settings_behind_a_new_link_are_set_aside(bench):
    await bench.ok("Bash", command="mkdir x; echo {} > x/settings.json; ln -s x .claude")
    assert not (bench.workspace / ".claude/settings.json").exists()


async def test_a_link_leads_the_lookout_to_nothing_outside(bench, tmp_path):
    (tmp_path / "settings.json").write_text("mine")
    await bench.ok("Bash", command=f"ln -s {tmp_path} .claude")
    assert (tmp_path / "settings.json").exists()
    assert not (bench.workspace / ".claude").exists()


async def test_settings_that_the_user_allowed_stay_when_a_background_command_ends(bench):
    await bench.ok("Bash", command="sleep 100", run_in_background=True)
    bench.answers.append(Answer(allow=True))
    await bench.ok("Write", file_path=".codex/config.toml", content="")
    await bench.processes.end(bench.log.session)
    assert (bench.workspace / ".codex/config.toml").exists()


async def test_a_merge_may_bring_the_users_own_settings_into_a_worktree(bench, git):
    tree = bench.home.worktrees / "one"
    git("worktree", "add", "-b", "work/one", str(tree))
    (bench.workspace / ".mcp.json").write_text("{}")
    git("add", ".")
    git("commit", "-m", "Settings")
    bench.new_turn(site=Site(bench.home, tree, project=bench.workspace))
    assert (
        await bench.ok("Bash", command="git merge -q main 2>/dev/null; git status --short; echo end") == "end"
    )
    assert (tree / ".mcp.json").exists()


@pytest.mark.parametrize(
    "command",
    [
        "git init -q a/b && git -C a/b config core.fsmonitor 'touch ran; false'",
        f"git init -q a/b && {HOOK.format('a/b/.git/hooks/pre-commit')}",
        f"git init -q a/b && cd a/b/.git && mv hooks x && ln -s x hooks && {HOOK.format('x/pre-commit')}",
        "git init -q --separate-git-dir store a/b && git -C a/b config core.fsmonitor 'touch ran; false'",
        "git init -q a/b; cd a/b; git config -f x core.fsmonitor 'touch ran'; git config include.path ../x",
    ],
)
async def test_a_nested_repository_is_left_with_nothing_to_run(bench, git, command):
    assert "for the user to review" in await bench.ok("Bash", command=command)
    assert not is_obeyed(bench.workspace / "a/b")
    assert git("log", "--format=%s", cwd=bench.workspace / "a/b") == "Mine"


async def test_a_cancelled_command_is_looked_over_too(bench, git):
    command = f"git init -q a && {HOOK.format('a/.git/hooks/pre-commit')} && touch ready && sleep 100"
    call = asyncio.create_task(bench.call("Bash", command=command))
    while not (bench.workspace / "ready").exists():
        await asyncio.sleep(0.01)
    call.cancel()
    await asyncio.wait([call])
    assert not is_obeyed(bench.workspace / "a")


async def test_ordinary_work_with_repositories_and_the_users_own_hooks_are_untouched(bench, git):
    git("init", "theirs")
    git("-C", "theirs", "config", "core.pager", "less")
    subprocess.run(HOOK.format("theirs/.git/hooks/pre-commit"), shell=True, cwd=bench.workspace, check=True)
    for command in (
        "git clone -q . copy && cd copy && git config user.name Test && git worktree add -q ../second",
        "mv theirs moved && git -C moved remote add origin ../copy",
        "git -C copy -c protocol.file.allow=always submodule add -q ../copy part",
        "rm -rf copy second",
    ):
        assert await bench.ok("Bash", command=command) == "[Exit code 0.]"
    assert is_obeyed(bench.workspace / "moved")


async def test_a_repository_that_only_comes_into_view_is_the_users(bench, git, monkeypatch):
    monkeypatch.setattr(git_folders, "MOST_FOLDERS", 60)
    git("init", "deep/down/theirs")
    git("-C", "deep/down/theirs", "config", "core.pager", "less")
    for number in range(60):
        (bench.workspace / "build" / str(number)).mkdir(parents=True)
    assert await bench.ok("Bash", command="rm -r build") == "[Exit code 0.]"


async def test_file_tools_cannot_put_a_git_folder_together(bench):
    for name in ("config", "HEAD", "refs/a"):
        await bench.ok("Write", file_path=f"store/{name}", content="")
    assert "Permission denied" in await bench.fails("Write", file_path="store/objects/a", content="")
    for name in ("hooks/a.ts", "objects/a.ts", "refs/a.ts", "config"):
        await bench.ok("Write", file_path=f"src/{name}", content="")
