import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cortexfs as package
from cortexfs.sessions.state import Waits
from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.runtime import opened, until


def test_the_manuals_example_runs(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    model_server.respond(lambda request: f"I was asked: {request.prompt.splitlines()[-1]}")
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    ran = subprocess.run([sys.executable, "-c", example], cwd=workspace, capture_output=True, text=True)
    assert ran.stdout.splitlines() == [
        "completed I was asked: Where is the parser? 0.00045",
        "completed I was asked: Where are the tests? 0.00045",
    ], ran.stderr


def test_every_exported_name_can_be_imported():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert not hasattr(package, "Nothing")


async def test_a_program_answers_an_agent_and_is_refused_with_its_own_error(
    cortexfs, model_server, workspace, tmp_path
):
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Write", {"file_path": str(tmp_path / "out.txt"), "content": "x"}), "Done.")
    async with package.Runtime.open(package.Home.locate()) as runtime:
        with pytest.raises(package.CortexError, match="no template or agent"):
            await runtime.run_thread("missing", "hi", workspace=workspace)
        run = await runtime.send("hi", workspace=workspace, options=package.RunOptions(attendance="later"))
        [asked] = await asyncio.to_thread(wait_until, lambda: cortexfs.json("answer"))
        await runtime.answer(asked["id"], package.Answer(allow=True))
        assert (await run.wait()).text == "Done."
    assert (tmp_path / "out.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"worktree": True}, "worktree"),
        ({"worktree": {"baseref": "main"}}, "baseref"),
        ({"output": "final_response"}, "output"),
        ({"options": package.RunOptions(attendance="latter")}, "attendance"),
        ({"options": package.RunOptions(timeout=None)}, "timeout"),
        ({"options": package.RunOptions(timeout=float("inf"))}, "timeout"),
    ],
)
async def test_an_argument_of_the_wrong_type_is_refused_before_it_is_recorded(
    home, model_server, workspace, arguments, field
):
    async with opened(home, model_server) as runtime:
        with pytest.raises(package.CortexError, match=field):
            await runtime.delegate("worker", "go", workspace=str(workspace), **arguments)
    assert not list(home.sessions.glob("*/journal.jsonl"))


async def test_an_answer_of_the_wrong_type_leaves_the_question_open(home, model_server):
    model_server.script(Call("AskUserQuestion", {"questions": [{"question": "Which?"}]}), "Done.")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("hi", options=package.RunOptions(attendance="later"))
        [asked] = await until(run.tree.state(Waits).unanswered)
        with pytest.raises(package.CortexError, match="allow"):
            await runtime.answer(asked.id, package.Answer("Green."))
        await runtime.answer(asked.id, package.Answer(text="Green."))
        assert (await run.wait()).text == "Done."
