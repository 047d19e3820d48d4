"""The tools as a user meets them: through the command, with a model server."""

import zlib

from tests.support.model_server import Call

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
