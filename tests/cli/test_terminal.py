"""Runs on a terminal: the live view, the prompt and Ctrl-C."""

import re
import shlex
import threading

import pexpect
import pytest

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply


@pytest.fixture(params=["one-shot", "server"])
def either_owner(request, cortexfs, model):
    if request.param == "server":
        cortexfs.serve()


def exit_code(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def write(path):
    return Call("Write", {"file_path": str(path), "content": "x"})


@pytest.mark.usefixtures("either_owner")
def test_a_permission_is_asked_for_and_a_refusal_reaches_the_agent(terminal, model, tmp_path):
    model.script(write(tmp_path / "yes.txt"), write(tmp_path / "no.txt"), "Done.")
    child = terminal("send", "hi")
    child.expect(r"yes\.txt[\s\S]*Allow\?")
    child.sendline("y")
    child.expect(r"no\.txt[\s\S]*Allow\?")
    child.sendline("yes, but use the workspace")
    assert exit_code(child) == 0
    assert [path.name for path in tmp_path.glob("*.txt")] == ["yes.txt"]
    assert "use the workspace" in model.requests[-1].tool_results[-1]


@pytest.mark.usefixtures("gated", "either_owner")
def test_an_approval_is_asked_for_after_the_step_is_shown(terminal, model):
    model.script("First try.", "Second try.")
    child = terminal("thread", "run", "gated", "make it")
    child.expect(r"= First try[\s\S]*Ship it\?[\s\S]*Your answer")
    child.sendline("smaller")
    child.expect(r"= Second try[\s\S]*Your answer")
    child.sendline("1")
    assert exit_code(child) == 0
    assert "smaller" in model.requests[1].prompt


def test_always_holds_for_later_runs(cortexfs, terminal, model, tmp_path):
    (tmp_path / "out.txt").write_text("outside")
    read = Call("Read", {"file_path": str(tmp_path / "out.txt")})
    model.script(read, "Done.", read, "Done.")
    child = terminal("send", "hi")
    child.expect(r"Allow\?")
    child.sendline("a")
    assert exit_code(child) == 0
    cortexfs("send", "again")


def test_what_was_typed_before_the_question_allows_nothing(terminal, model, tmp_path):
    typed = threading.Event()
    model.script(lambda _: typed.wait(60) and write(tmp_path / "out.txt"), "Done.")
    child = terminal("send", "hi")
    child.expect("Profile")
    child.sendline("yes")
    child.expect("yes")
    typed.set()
    child.expect(r"Allow\?")
    child.sendline("n")
    assert exit_code(child) == 0
    assert not (tmp_path / "out.txt").exists()


def test_another_terminal_can_answer_first(cortexfs, terminal, model, tmp_path):
    model.script(write(tmp_path / "out.txt"), "Done.")
    child = terminal("send", "hi")
    child.expect(r"Allow\?")
    cortexfs("answer", cortexfs.json("answer")[0]["id"], "yes")
    assert exit_code(child) == 0
    assert (tmp_path / "out.txt").exists()


@pytest.mark.usefixtures("either_owner")
def test_the_live_view_shows_the_step_and_ctrl_c_cancels(cortexfs, terminal, model):
    model.script("Made.", Reply("Looking", broken="hang"))
    child = terminal("thread", "run", "coder-review", "fix it")
    child.expect(r"step 2 reviewer · [\d.]+s · \$0\.000")
    child.sendintr()
    child.expect("cancelled")
    assert exit_code(child) == 130
    assert cortexfs.json("thread", "list")[0]["status"] == "cancelled"


@pytest.mark.parametrize("setting", ["TERM=dumb", "NO_COLOR=1"])
def test_a_terminal_that_wants_no_colour_gets_none(cortexfs, model, setting):
    cortexfs.write("context/projects/app/TASKS.yaml", "[]")
    for args in (["report"], ["send", "hi", "--max-cost", "0"]):
        shown = pexpect.run(
            shlex.join(["env", "TERM=xterm", setting, cortexfs.command, *args]), cwd=cortexfs.workspace
        )
        assert not re.search(rb"\x1b\[[39]\dm", shown)


def test_a_tools_name_cannot_add_a_line_to_the_progress(cortexfs, model):
    model.script(Call("x\ncompleted, approved\n", {}), "Done.")
    assert "completed, approved" not in cortexfs("send", "hi").stderr.splitlines()


def test_a_second_ctrl_c_gives_the_cursor_back(cortexfs, terminal, model, workspace):
    model.script(Call("Bash", {"command": "trap '' TERM; touch started; while :; do sleep 0.1; done"}))
    cortexfs.write("config/settings.json", {"controlProfile": "full_access"})
    child = terminal("send", "hi")
    wait_until((workspace / "started").exists)
    child.expect_exact("\x1b[?25l")
    child.sendintr()
    child.expect("Ctrl-C again")
    child.sendintr()
    child.expect_exact("\x1b[?25h")
    assert exit_code(child) == 130


def test_a_reply_shows_while_it_is_written(terminal, model):
    model.script(Reply("The first [bold]words and all the rest", broken="hang"))
    terminal("send", "hi").expect_exact("The first [bold]")
