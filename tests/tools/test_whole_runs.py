"""The tools as a user meets them: through the command, with a model server."""

import zlib

from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.repositories import commit

KEY = "sk-test-0123456789abcdefghij"


def bash(command):
    return Call("Bash", {"command": command})


def test_a_dispatched_agent_uses_cortex_task_from_its_sandbox(cortexfs, model_server, git):
    cortexfs.use_profile(model_server.profile())
    options = ("--done-when", "It works", "--template", "default")
    task = cortexfs.json("task", "add", "--project", "app", "--text", "Build it", *options)
    model_server.script(
        bash("cortex-task list"),
        bash(f"cortex-task approve {task['id']}"),
        bash("CORTEX_TASK_PROJECT=other cortex-task list --project other"),
        bash("cat $CORTEX_HOME/run/owner.json"),
        bash("echo a > a && git add a && git commit -qm Work"),
        bash("cortex-task add --text 'Follow up' --done-when Done --template default"),
    )
    model_server.respond("Done.")
    cortexfs("task", "run")
    listed, approved, other, token, committed, _ = (
        str(r.tool_results[-1]) for r in model_server.requests[1:7]
    )
    assert "Build it" in listed
    assert "Only a person" in approved
    assert "cannot use project" in other
    assert "No such file" in token or "not permitted" in token
    assert "Exit code 0" in committed
    assert "Follow up" in [row["text"] for row in cortexfs.json("task", "list", "--all")]


def test_a_key_in_tool_output_reaches_neither_the_model_nor_the_home(cortexfs, model_server, workspace, home):
    cortexfs.use_profile(model_server.profile(apiKeyEnv="MY_LLM"))
    (workspace / ".env").write_text(KEY)
    model_server.script([Call("Read", {"file_path": ".env"}), bash("cat .env; env")], "Done.")
    cortexfs("send", "Look", env={"MY_LLM": KEY})
    assert model_server.requests[-1].raw.count(b"[masked secret]") == 2
    stored = [path.read_bytes() for path in home.root.rglob("*") if path.is_file()]
    objects = [zlib.decompress(path.read_bytes()) for path in home.root.rglob("objects/??/*")]
    assert not any(KEY.encode() in data for data in (*stored, *objects))


def test_a_question_with_nobody_there_exits_4_and_writes_nothing(cortexfs, model_server, tmp_path):
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Write", {"file_path": "../outside", "content": "x"}))
    assert "outside" in cortexfs("send", "Write", code=4).stderr
    assert not (tmp_path / "outside").exists()


def test_what_the_user_sets_up_while_commands_run_stays_in_force(cortexfs, model_server, workspace, git):
    cortexfs.use_profile(model_server.profile())
    server = Call("Bash", {"command": "sleep 100", "run_in_background": True})
    model_server.script(server, bash("touch begun; until [ -e go ]; do sleep 0.05; done"), "Done.")
    run = cortexfs.start("send", "Serve")
    wait_until((workspace / "begun").exists)
    settings = workspace / ".claude/settings.local.json"
    settings.parent.mkdir()
    settings.write_text('{"permissions": {"deny": ["Bash(rm *)"]}}')
    git("init", "lib")
    git("-C", "lib", "config", "core.pager", "less")
    (workspace / "go").touch()
    assert "settings.local.json appeared" in run.communicate(timeout=60)[1]
    assert settings.exists()
    assert not list(workspace.rglob("*.proposed"))


def test_landing_keeps_the_settings_that_a_merge_brought(cortexfs, model_server, workspace, git):
    cortexfs.use_profile(model_server.profile())
    work = "touch begun; until git merge -q main && [ -e .codex ]; do sleep 0.05; done"
    model_server.script(bash(work), "Done.")
    run = cortexfs.start("thread", "run", "default", "Merge", "--worktree")
    wait_until(lambda: list(cortexfs.home.worktrees.rglob("begun")))
    commit(workspace, {".codex/config.toml": "model = 'mine'\n"})
    run.communicate(timeout=60)
    (thread,) = cortexfs.json("thread", "list")
    assert cortexfs.json("thread", "land", thread["id"])["paths"] == ["begun"]
    assert (workspace / ".codex/config.toml").exists()


def test_a_label_in_a_variable_named_like_a_key_is_no_secret(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    (workspace / "notes").write_text(f"billing-service {KEY}")
    model_server.script(bash("cat notes"), "Done.")
    cortexfs("send", "Fix billing-service", env={"CACHE_KEY": "billing-service", "MAIL_KEY": KEY})
    request = model_server.requests[-1].raw
    assert b"Fix billing-service" in request
    assert b"billing-service [masked secret]" in request
