"""The inbox, and questions that wait for a person."""

import threading

import pytest

from cortexfs.delegation.state import Delegations
from cortexfs.errors import ConflictError
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.events import RunOptions
from cortexfs.sessions.state import Waits
from cortexfs.tools.base import Answer
from tests.support.model_server import Call, Reply
from tests.support.runtime import opened, until

LATER = RunOptions(attendance="later")


async def test_each_kind_of_mail_arrives_when_it_should_in_order(home, model_server, workspace):
    gate = threading.Event()
    model_server.script(lambda _: gate.wait(60) and Call("Glob", {"pattern": "*"}), "one", "two")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await until(lambda: model_server.requests)
        for kind, text, key in [
            ("task", "T", None),
            ("context", "C", "z"),
            ("steer", "S", "a"),
            ("steer", "again", "a"),
        ]:
            runtime.launcher.driver.mail(run.tree, run.tree.root, kind, text, key)
        with pytest.raises(ConflictError, match="is busy"):
            await runtime.send("a second request", session=run.tree.root)
        gate.set()
        assert (await run.wait()).text == "two"
    assert [request.texts("user") for request in model_server.requests[1:]] == [
        ["go", "C", "S"],
        ["go", "C", "S", "T"],
    ]


async def test_a_markdown_file_wakes_an_idle_session_once(home, model_server):
    model_server.script("first", "second")
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.send("go")
        await run.wait()
        file = home.inbox / run.tree.root / "note.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes("\ufeffone\r\ntwo".encode())
        await until(lambda: len(model_server.requests) == 2 and not file.exists())
        await runtime.idle()
    assert model_server.requests[1].texts("user") == ["go", "one\ntwo"]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_permission_waits_for_its_answer_also_across_a_restart(
    home, model_server, workspace, restart
):
    outside = workspace.parent / "outside.txt"
    model_server.script(Call("Write", {"file_path": str(outside), "content": "x"}), "done")

    async def allow(runtime):
        assert not outside.exists()
        await runtime.answer(asked.id, Answer(allow=True))
        await runtime.idle()

    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.run_thread("worker", "go", workspace=workspace, options=LATER)
        [asked] = await until(run.tree.state(Waits).unanswered)
        assert runtime.concurrency().running == 0
        if not restart:
            await allow(runtime)
    if restart:
        async with Runtime.open(home, resident=True) as runtime:
            await allow(runtime)
    assert (outside.read_text(), len(model_server.requests)) == ("x", 2)


async def test_a_question_is_answered_by_a_reply_after_a_restart(home, model_server):
    model_server.script(Call("AskUserQuestion", {"questions": [{"question": "Which colour?"}]}), "done")
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.send("go", options=LATER)
        await until(run.tree.state(Waits).unanswered)
    async with Runtime.open(home, resident=True) as runtime:
        await (await runtime.reply(run.thread_id, "Green.")).wait()
    assert "Green." in model_server.requests[1].tool_results[0]


@pytest.mark.parametrize(
    ("attendance", "go_on", "code"), [("none", False, 4), ("none", True, 0), ("dispatched", False, 0)]
)
async def test_with_nobody_there_a_permission_is_refused(
    home, model_server, workspace, attendance, go_on, code
):
    outside = workspace.parent / "outside.txt"
    model_server.script(Call("Write", {"file_path": str(outside), "content": "x"}), "done")
    async with opened(home, model_server, execution={"continueOnDeny": go_on}) as runtime:
        run = await runtime.send("go", workspace=workspace, options=RunOptions(attendance=attendance))
        assert (await run.wait()).exit_code == code
    assert not outside.exists()


async def test_a_file_dropped_while_nothing_ran_joins_the_next_request(home, model_server):
    model_server.script("first", "second")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await run.wait()
    (home.inbox / run.tree.root).mkdir(parents=True, exist_ok=True)
    (home.inbox / run.tree.root / "note.md").write_text("a note")
    async with Runtime.open(home) as runtime:
        await (await runtime.send("again", session=run.tree.root)).wait()
    assert "a note" in model_server.requests[1].text


async def test_mail_that_a_cancelled_run_left_comes_before_the_next_request(home, model_server):
    model_server.script(Reply("late", delay=60), "done")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await until(lambda: model_server.requests)
        await runtime.steer(run.tree.root, "earlier")
        await runtime.cancel(run.run_id)
        await (await runtime.send("later", session=run.tree.root)).wait()
    assert model_server.requests[-1].texts("user") == ["go", "earlier", "later"]


async def test_mail_for_an_idle_child_comes_before_its_next_prompt(home, model_server):
    model_server.script("one", "two")
    async with opened(home, model_server) as runtime:
        run = await runtime.delegate("worker", "go")
        await run.wait()
        (child,) = run.tree.state(Delegations).latest
        await runtime.steer(child, "earlier")
        run = await runtime.delegate("worker", "later", reuse=child)
        await run.wait()
    assert model_server.requests[-1].texts("user") == ["go", "earlier", "later"]
    assert run.tree.state(Delegations).latest[child].prompt(run.tree) == "later"
