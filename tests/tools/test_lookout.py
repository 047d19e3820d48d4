"""What a sandboxed command leaves behind for programs that run outside the sandbox."""

import asyncio
import re
import subprocess

import pytest

from cortexfs.tools.base import Answer, Site
from cortexfs.tools.safety import git_folders
from tests.support.repositories import commit, contents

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
    git("worktree", "add", "-b", "cortex-work/one", str(tree))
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


TEAMS = {
    ".mcp.json": "{}\n",
    ".claude/settings.json": "{}\n",
    ".codex/config.toml": "",
    ".codex/rules/a": "a\n",
}


@pytest.fixture
def tree(bench, git):
    """The agent works in a worktree."""
    folder = bench.home.worktrees / "one"
    git("worktree", "add", "-b", "cortex-work/one", str(folder))
    bench.new_turn(site=Site(bench.home, folder, project=bench.workspace))
    return folder


def commit_on_a_branch(git, workspace, files):
    git("switch", "-c", "team")
    commit(workspace, files)
    git("switch", "main")


@pytest.mark.parametrize("command", ["git merge -q team", f"git checkout -q team -- {' '.join(TEAMS)}"])
async def test_committed_settings_may_come_into_the_users_checkout(bench, git, command):
    commit_on_a_branch(git, bench.workspace, TEAMS)
    assert await bench.ok("Bash", command=command) == "[Exit code 0.]"
    assert contents(bench.workspace) == TEAMS


async def test_an_old_version_committed_during_the_session_may_come_into_a_worktree(bench, git, tree):
    await bench.ok("Bash", command="true")
    commit_on_a_branch(git, bench.workspace, TEAMS)
    git("switch", "team")
    commit(bench.workspace, dict.fromkeys(TEAMS, "newer"))
    assert await bench.ok("Bash", command="git merge -q team~") == "[Exit code 0.]"
    assert contents(tree) == TEAMS


async def test_only_what_a_command_adds_to_committed_settings_is_set_aside(bench, git, tree):
    commit_on_a_branch(git, bench.workspace, TEAMS)
    await bench.ok("Bash", command="git merge -q team && echo b > .codex/rules/b")
    assert contents(tree) == TEAMS | {".codex/rules/b.proposed": "b\n"}


@pytest.mark.parametrize("is_swapped", [False, True])
async def test_a_committed_link_stays_while_it_leads_to_committed_settings(bench, git, tree, is_swapped):
    (bench.workspace / ".mcp.json").symlink_to("shared.json")
    git("add", ".mcp.json")
    commit(bench.workspace, {"shared.json": "{}"})
    await bench.ok("Bash", command="git merge -q main" + " && echo x > shared.json" * is_swapped)
    assert (tree / ".mcp.json").exists() != is_swapped


@pytest.mark.parametrize("in_worktree", [False, True])
async def test_the_agents_own_commit_vouches_for_nothing(bench, git, request, in_worktree):
    folder = request.getfixturevalue("tree") if in_worktree else bench.workspace
    await bench.ok("Bash", command="echo x > .mcp.json; git add .; git commit -qm Mine; rm .mcp.json")
    if in_worktree:
        await bench.processes.end(bench.log.session)
    await bench.ok("Bash", command="git checkout -q HEAD .mcp.json")
    assert contents(folder) == {".mcp.json.proposed": "x\n"}


@pytest.mark.parametrize("in_background", [False, True])
async def test_a_script_is_reported_in_the_users_folder_and_undone_in_ours(
    bench, git, request, in_background
):
    async def plant(folder):
        (folder / "plant.sh").write_text("echo x > .mcp.json")
        text = await bench.ok("Bash", command="sh plant.sh", run_in_background=in_background)
        if in_background:
            text = await bench.ok("BashOutput", bash_id=re.search(r"bash_\w+", text)[0], timeout=60_000)
        return text

    assert "so it stays" in await plant(bench.workspace)
    (bench.workspace / ".mcp.json").unlink()
    tree = request.getfixturevalue("tree")
    assert "now in .mcp.json.proposed" in await plant(tree)


@pytest.mark.parametrize("change", ["--add", "--replace-all"])
async def test_the_users_values_outlast_a_setting_that_is_set_aside(bench, git, change):
    git("init", "lib")
    config = bench.workspace / "lib/.git/config"
    config.write_text(config.read_text() + "[credential]\nhelper =\nhelper = store\n")
    config.chmod(0o600)
    before = git("config", "--file", config, "--list")
    await bench.ok("Bash", command=f"git -C lib config {change} credential.helper cache")
    assert git("config", "--file", config, "--list") == before
    assert config.stat().st_mode & 0o777 == 0o600
    assert "cache" in config.with_suffix(".proposed").read_text()


async def test_the_users_hook_outlasts_a_change_that_is_set_aside(bench, git):
    git("init", "lib")
    subprocess.run(HOOK.format("lib/.git/hooks/pre-commit"), shell=True, cwd=bench.workspace, check=True)
    await bench.ok("Bash", command="echo touch more >> lib/.git/hooks/pre-commit")
    assert is_obeyed(bench.workspace / "lib")
    assert not (bench.workspace / "lib/more").exists()
