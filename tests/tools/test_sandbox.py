"""What a shell command can and cannot do without a question."""

import socket
import sys
from pathlib import Path

import pytest

from cortexfs.tools.base import Answer, Site
from cortexfs.tools.safety import sandbox


@pytest.fixture
def listener():
    """A server of the test's own, outside the sandbox."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"


async def test_the_workspace_and_temporary_files_work_unasked(bench):
    await bench.ok("Bash", command="mkdir src && echo a > src/a && echo b > $TMPDIR/b")
    assert await bench.ok("Bash", command="cat src/a $TMPDIR/b") == "a\nb"
    scratch = Path(await bench.ok("Bash", command="echo $TMPDIR"))
    assert await bench.ok("Read", file_path=str(scratch / "b")) == "1\tb"
    await bench.processes.end(bench.log.session)
    assert not scratch.exists()
    assert not bench.questions


async def test_nothing_else_is_written(bench, tmp_path):
    (tmp_path / "outside").write_text("mine")
    (bench.workspace / "link").symlink_to(tmp_path / "outside")
    await bench.call("Bash", command=f"echo x > link; echo x > ../outside; echo x > {bench.home.marker}")
    assert (tmp_path / "outside").read_text() == "mine"
    assert bench.home.marker.read_text() != "x\n"
    assert "unsandboxed" in await bench.fails("Bash", command=f"touch {bench.home.root}/new")


async def test_the_token_and_keys_are_hidden_even_inside_the_workspace(bench):
    user = Path.home()
    for secret in (bench.home.run / "owner.json", user / ".ssh" / "id", user / ".netrc"):
        secret.parent.mkdir(exist_ok=True)
        secret.write_text("private")
    (user / "notes").write_text("public")
    bench.new_turn(site=Site(bench.home, user))
    text = (await bench.call("Bash", command="cat notes .ssh/id .netrc cortex/run/owner.json")).text
    assert "public" in text
    assert "private" not in text
    assert await bench.ok("Grep", pattern="private|public") == "notes:1:public"


async def test_granted_folders_in_the_home_are_writable_but_not_the_task_list(bench):
    project = bench.home.projects / "app"
    project.mkdir(parents=True)
    (project / "TASKS.yaml").write_text("tasks: []")
    bench.new_turn(site=Site(bench.home, bench.workspace, write=(project,)))
    await bench.ok("Bash", command=f"echo note > {project}/notes.md")
    await bench.fails("Bash", command=f"echo x > {project}/TASKS.yaml")
    await bench.fails("Write", file_path=f"{project}/TASKS.yaml", content="x")
    assert (project / "notes.md").exists()


async def test_a_later_command_reaches_a_background_server_on_loopback(bench):
    (bench.workspace / "page").write_text("served")
    await bench.ok(
        "Bash", command=f"{sys.executable} -m http.server -b 127.0.0.1 18765", run_in_background=True
    )
    get = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:18765/page').read())"
    assert "served" in await bench.ok(
        "Bash", command=f'until {sys.executable} -c "{get}" 2>/dev/null; do sleep 0.1; done', timeout=30_000
    )


async def test_the_network_is_closed_until_settings_open_it(bench, listener):
    if sys.platform == "linux":  # Seatbelt has no private loopback.
        await bench.fails("Bash", command=listener)
        await bench.ok("Bash", command="sleep 100", run_in_background=True)
        await bench.fails("Bash", command=listener)
    bench.configure(workspaces={str(bench.workspace): {"network": True}})
    await bench.ok("Bash", command=listener)


async def test_commits_work_but_hooks_and_config_are_closed(bench, git):
    await bench.ok("Bash", command="echo a > a && git add a && git commit -qm Second")
    assert git("log", "-1", "--format=%s") == "Second"
    for command in (
        "echo x > .git/hooks/pre-commit",
        "git config core.pager x",
        "mv .git moved",
        "rm .git/config",
    ):
        await bench.fails("Bash", command=command)
    await bench.call("Bash", command="echo ../elsewhere > .git/commondir")
    assert not (bench.workspace / ".git" / "commondir").exists()


async def test_hooks_kept_in_the_workspace_are_closed_too(bench, git):
    (bench.workspace / ".husky").mkdir()
    git("config", "core.hooksPath", ".husky")
    await bench.fails("Bash", command="echo x > .husky/pre-commit")
    await bench.fails("Write", file_path=".husky/pre-commit", content="x")


@pytest.mark.parametrize("branch", ["work/one/fix", "fix"])
async def test_a_worktree_commits_to_its_own_branch_only(bench, git, branch):
    tree = bench.home.worktrees / "one"
    git("worktree", "add", "-b", branch, str(tree))
    if "/" in branch:
        git("pack-refs", "--all")
    main = git("rev-parse", "main")
    bench.new_turn(site=Site(bench.home, tree, project=bench.workspace))
    await bench.ok("Bash", command="echo a > a && git add a && git commit -qm Second")
    assert git("log", "-1", "--format=%s", branch) == "Second"
    await bench.fails("Bash", command="git update-ref refs/heads/main HEAD")
    await bench.fails("Bash", command="echo gitdir: /elsewhere > .git")
    await bench.call("Bash", command=f"touch {bench.workspace}/stray; git symbolic-ref HEAD refs/heads/main")
    bench.new_turn(site=bench.gate.site)
    await bench.ok("Bash", command="git commit --allow-empty -qm Third")
    assert git("rev-parse", "main") == main
    assert not (bench.workspace / "stray").exists()


async def test_a_link_in_place_of_a_granted_path_opens_nothing(bench, tmp_path):
    outside, folder = tmp_path / "outside", bench.home.thread_folders / "thr_1"
    for made in (outside, folder):
        made.mkdir(parents=True)
    (outside / "HEAD").write_text("mine")
    (folder / "artifact.md").symlink_to(outside / "HEAD")
    (bench.workspace / ".git").symlink_to(outside)
    bench.new_turn(site=Site(bench.home, bench.workspace, write=(folder, folder / "artifact.md")))
    await bench.call("Bash", command=f"echo x > {folder}/artifact.md; echo x > .git/HEAD")
    await bench.fails("Write", file_path=f"{folder}/artifact.md", content="x")
    assert (outside / "HEAD").read_text() == "mine"


async def test_a_commit_needs_no_identity(bench, git):
    (Path.home() / ".gitconfig").unlink()
    await bench.ok("Bash", command="git commit --allow-empty -m Second")


async def test_a_folder_of_a_repository_can_commit(bench, git):
    (bench.workspace / "part").mkdir()
    bench.new_turn(site=Site(bench.home, bench.workspace / "part"))
    await bench.ok("Bash", command="echo a > a && git add a && git commit -qm Part")
    await bench.fails("Bash", command="touch ../b")


async def test_read_only_mode(bench, git):
    bench.configure(sandbox={"mode": "read_only"})
    await bench.ok("Bash", command="git log && touch $TMPDIR/a")
    await bench.fails("Bash", command="touch a")
    await bench.fails("Write", file_path="a", content="")


async def test_a_file_that_a_rule_withholds_is_hidden_from_the_shell(bench):
    (bench.workspace / ".env").write_text("private")
    bench.configure(permissions=[{"tool": "Read", "pattern": ".env", "action": "deny"}])
    assert "private" not in (await bench.call("Bash", command="cat .env")).text


async def test_leaving_the_sandbox_asks_whatever_bash_rules_allow(bench, tmp_path):
    bench.configure(permissions=[{"tool": "Bash", "pattern": "touch *", "action": "allow"}])
    await bench.fails("Bash", command=f"touch {tmp_path}/out", unsandboxed=True)
    bench.answers.append(Answer(allow=True))
    await bench.ok("Bash", command=f"touch {tmp_path}/out", unsandboxed=True)
    assert (tmp_path / "out").exists()


async def test_without_a_sandbox_commands_ask(bench, monkeypatch):
    bench.configure(sandbox={"mode": "off"})
    assert "outside a sandbox" in await bench.fails("Bash", command="true")
    if sys.platform == "linux":
        bench.configure()
        monkeypatch.setenv("PATH", str(bench.workspace))
        assert "Install the package" in sandbox.problem()
        assert "outside a sandbox" in await bench.fails("Bash", command="true")


async def test_a_commit_works_for_a_user_who_signs_with_a_hidden_key(bench, git, monkeypatch):
    for key, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": "~/.ssh/id"}.items():
        git("config", "--global", key, value)
    for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "Given"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    await bench.ok("Bash", command="git commit --allow-empty -m Second")
    assert git("log", "-1", "--format=%an") == "Given"


async def test_a_tool_that_needs_its_cache_gets_one(bench):
    assert await bench.ok("Bash", command="uv venv -q --offline && uv cache dir | grep -c $TMPDIR") == "1"
    bench.configure(workspaces={str(bench.workspace): {"writable": ["~/.cache/uv"]}})
    assert await bench.ok("Bash", command="uv cache dir") == str(Path.home() / ".cache/uv")


async def test_picking_and_reverting_commits_works_in_a_worktree(bench, git):
    tree = bench.home.worktrees / "one"
    git("worktree", "add", "-b", "work/one", str(tree))
    (bench.workspace / "a").write_text("a")
    git("add", "a")
    git("commit", "-m", "Second")
    git("pack-refs", "--all")
    bench.new_turn(site=Site(bench.home, tree, project=bench.workspace))
    text = await bench.ok("Bash", command="git cherry-pick main && git revert --no-edit HEAD && git status")
    assert ("error" in text, "currently" in text) == (False, False)
    await bench.fails("Bash", command="git -C . update-ref -d refs/heads/main")
    await bench.fails("Bash", command=f"mkdir -p {bench.workspace}/.git/lfs/objects")
    assert git("log", "-1", "--format=%s", "main") == "Second"


@pytest.mark.parametrize("command", ["git gc", "git pack-refs --all"])
async def test_tidying_up_in_a_worktree_does_not_lose_its_branch(bench, git, command):
    tree = bench.home.worktrees / "one"
    git("worktree", "add", "-b", "work/one", str(tree))
    bench.new_turn(site=Site(bench.home, tree, project=bench.workspace))
    await bench.call("Bash", command=f"git commit --allow-empty -qm Second && {command}")
    assert git("log", "-1", "--format=%s", "work/one") == "Second"


async def test_an_agent_is_told_how_to_undo_the_half_of_a_rebase(bench, git):
    tree = bench.home.worktrees / "one"
    git("worktree", "add", "-b", "work/one", str(tree))
    git("commit", "--allow-empty", "-m", "Second")
    bench.new_turn(site=Site(bench.home, tree, project=bench.workspace))
    await bench.ok("Bash", command="echo a > a && git add a && git commit -qm Own")
    assert "git reset --merge" in await bench.fails("Bash", command="git rebase main")
    assert await bench.ok("Bash", command="git reset --merge && git status -s && cat a") == "a"


async def test_a_commit_starts_no_upkeep_that_would_be_killed_with_it(bench, git):
    trace = await bench.ok("Bash", command="GIT_TRACE=1 git commit --allow-empty -m Second")
    assert "--auto" not in trace
