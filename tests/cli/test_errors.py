"""A mistake in the set-up or the command gets one clear error, before any model is called."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.cli.output import one_line
from cortexfs.text import safe


def refusal(cortexfs, model, *args):
    done = cortexfs(*args, code=2)
    assert done.stdout == ""
    assert done.stderr.count("Error:") == 1
    assert model.requests == []
    assert list(cortexfs.home.sessions.glob("*")) == []
    return done.stderr


def test_no_profile_at_all(cortexfs, model_server):
    assert "No model is set up" in refusal(cortexfs, model_server, "send", "hi")


def test_a_missing_profile(cortexfs, model):
    assert 'did you mean "test"' in refusal(cortexfs, model, "send", "hi", "--profile", "tests")


@pytest.mark.parametrize(
    ("profile", "named"),
    [({"apiKeyEnv": "LATE_KEY"}, "LATE_KEY"), ({"backend": "claude", "command": ["no-claude"]}, "no-claude")],
)
def test_a_missing_key_or_program_of_a_later_step(cortexfs, model, profile, named):
    late = profile if "backend" in profile else model.profile(**profile)
    cortexfs.use_profile(model.profile(), late=late)
    cortexfs.define("agents", "reviewer", {"profile": "late"})
    assert named in refusal(cortexfs, model, "thread", "run", "coder-review", "fix it")


def test_a_missing_prompt_file(cortexfs, model):
    cortexfs.define("agents", "reviewer", {"directive": "file:gone.md"})
    said = refusal(cortexfs, model, "thread", "run", "coder-review", "fix it")
    assert "agents/reviewer.json:3" in said
    assert "gone.md" in said


def test_a_malformed_definition(cortexfs, model):
    cortexfs.write("config/thread-templates/agents/coder.json", '{\n"name": "coder",\n"tools" "Read"\n}')
    assert "agents/coder.json:3" in refusal(cortexfs, model, "thread", "run", "coder-review", "fix it")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (("send", " "), "empty"),
        (("send", "caf\udce9"), "not UTF-8"),
        (("send", "hi", "--continue"), "no session to continue"),
        (("send", "hi", "--session", "../../etc"), "../../etc"),
        (("send", "hi", "--max-cost", "nan"), "cost limit"),
        (("send", "hi", "--timeout", "0"), "--timeout"),
        (("send", "hi", "--detach"), "serve --detach"),
        (("send", "hi", "--attach", "4096"), "http://127.0.0.1:4096"),
        (("send", "hi", "--experiment", "gone.json"), "gone.json"),
        (("thread", "run", "coder-reveiw", "x"), "coder-review"),
        (("thread", "status", "thr_00000000"), "no thread"),
        (("thread", "watch", "nonsense"), "nonsense"),
        (("thread", "status"), "no recent thread"),
        (("thread", "cancel"), "No thread runs"),
        (("thred", "list"), "Did you mean 'thread'"),
        (("send", "- a list"), "Put `--` before"),
        (("send", "hi", "--home", ""), "--home is empty"),
        (("send", "hi", "--attach", ""), "--attach is empty"),
        (("send", "hi", "--profile", ""), "--profile is empty"),
        (("send", "hi", "--session", ""), "--session is empty"),
        (("task", "run", "--project", ""), "--project is empty"),
        (("template", "edit", "main"), "no terminal"),
        (("thread", "resume", "thr_00000000"), "no thread"),
    ],
    ids=ascii,
)
def test_a_wrong_command(cortexfs, model, args, named):
    assert named in refusal(cortexfs, model, *args)


def test_a_run_that_cannot_start_still_ends_with_a_result(cortexfs, model):
    (result,) = cortexfs.events("send", "hi", "--profile", "gone", code=2)
    assert (result["type"], result["status"], result["exitCode"]) == ("result", "failed", 2)
    assert result["accounting"]["calls"] == 0


def test_a_deleted_directory(cortexfs, model, workspace):
    assert "directory was deleted" in cortexfs("send", "hi", code=2, preexec_fn=workspace.rmdir).stderr


def test_a_bug_is_a_failure_and_not_a_run_without_approval(cortexfs, model):
    code = (
        "import asyncio; from cortexfs.cli.main import main; asyncio.run = lambda run: run.close() or 1 / 0"
    )
    command = [sys.executable, "-c", f"{code}; main()", "send", "hi", "--format", "json"]
    done = subprocess.run(command, cwd=cortexfs.workspace, capture_output=True, text=True)
    assert done.returncode == json.loads(done.stdout)["exitCode"] == 2
    assert "ZeroDivisionError" in done.stderr


def test_files_saved_on_windows_give_the_same_requests(cortexfs, model, home):
    def run():
        model.script("Made.", "[APPROVED]")
        thread = cortexfs.events("thread", "run", "coder-review", "fix it")[-1]["threadId"]
        return [request.prompt.replace(thread, "") for request in model.requests[-2:]]

    clean = run()
    for file in (*home.config.rglob("*.json"), *home.prompts.rglob("*.md")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert run() == clean


def test_help_loads_nothing_but_the_command_table(home):
    code = "import sys; from cortexfs.cli.main import main; main(['-h'], standalone_mode=False)"
    code += "; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    ours = {name for name in printed.splitlines()[-1].split() if name.startswith("cortexfs.")}
    assert ours == {"cortexfs.cli", "cortexfs.cli.main", "cortexfs.errors", "cortexfs.version"}
    assert not home.root.exists()


@given(st.text(st.characters(max_codepoint=0x2100) | st.sampled_from("\x1b\r\n\x9b\ud800")))
def test_no_text_can_steer_a_terminal(text):
    assert not any(ord(each) < 32 or 127 <= ord(each) < 160 for each in safe(text) if each not in "\n\t")
    assert safe(safe(text)).encode() == safe(text).encode()
    assert "\n" not in one_line(text)
