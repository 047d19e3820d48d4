"""Work that mail sets going, and what becomes of it when the server stops."""

import asyncio

from cortexfs.errors import ConflictError
from cortexfs.record.tree import Tree
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.state import Sessions, Waits
from cortexfs.threads.changes import ThreadChanges
from cortexfs.threads.state import Threads
from tests.support.model_server import Call, Reply
from tests.support.runtime import delegations, opened, until

LIMIT = Reply("Slow down.", status=429, headers={"Retry-After": "600"})


def recorded(run):
    return Tree.read(run.tree.journal.parent)


def statuses(run):
    return [each.outcome and each.outcome.status for each in recorded(run).state(Sessions).runs.values()]


async def woken(runtime):
    run = await runtime.send("go")
    await run.wait()
    await runtime.steer(run.tree.root, "more")
    return run


async def test_a_woken_conversations_question_outlives_the_server(home, model_server, cortexfs):
    model_server.script("hello", Call("AskUserQuestion", {"questions": [{"question": "Which?"}]}), "done")
    async with opened(home, model_server, resident=True) as runtime:
        run = await woken(runtime)
        await until(lambda: recorded(run).state(Waits).unanswered())
    cortexfs.serve()
    [asked] = cortexfs.json("answer")
    cortexfs("answer", asked["id"], "Green.")
    await until(lambda: statuses(run) == ["completed", "waiting", "completed"])
    assert model_server.requests[2].texts("user") == ["go", "more"]
    assert "Green." in model_server.requests[2].tool_results[0]


async def test_a_woken_conversation_goes_on_after_a_limit_and_a_restart(home, model_server):
    model_server.script("hello", LIMIT, "done")
    async with opened(home, model_server, resident=True) as runtime:
        run = await woken(runtime)
        await until(lambda: recorded(run).state(Waits).limits)
    (home.meta / "pauses.json").unlink()
    async with Runtime.open(home, resident=True):
        await until(lambda: statuses(run) == ["completed", "waiting", "completed"])


async def test_a_delegation_that_nothing_will_take_up_is_not_left_waiting(home, model_server):
    model_server.script(LIMIT)
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.delegate("worker", "go")
        await until(lambda: run.tree.state(Waits).limits)
    outcome = await run.wait()
    assert (outcome.status, outcome.stop_reason) == ("failed", "interrupted")


async def test_two_messages_at_once_wake_a_child_once(home, model_server):
    model_server.respond("done")
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.delegate("worker", "go")
        await run.wait()
        for text in ("one", "two"):
            await runtime.steer(delegations(run.tree)[0].created.session, text)
        await until(lambda: len(model_server.requests) == 2)
        await runtime.idle()
    assert statuses(run) == ["completed", "completed"]
    assert model_server.requests[1].texts("user") == ["go", "one", "two"]


async def test_of_two_clients_that_reuse_a_child_at_once_one_is_refused(home, model_server):
    model_server.respond("done")
    async with opened(home, model_server) as runtime:
        run = await runtime.delegate("worker", "go")
        await run.wait()
        child = delegations(run.tree)[0].created.session
        first, second = await asyncio.gather(
            *(runtime.delegate("worker", text, reuse=child) for text in "ab"), return_exceptions=True
        )
        assert isinstance(second, ConflictError)
        assert (await first.wait()).status == "completed"


async def test_mail_resumes_a_conversation_that_was_interrupted(home, model_server):
    model_server.script(Reply("so", broken="hang"), "done")
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await until(lambda: model_server.requests)
    async with Runtime.open(home, resident=True) as runtime:
        await runtime.steer(run.tree.root, "more")
        await until(lambda: statuses(run) == ["failed", "completed"])
    assert [(each.id, each.status) for each in recorded(run).state(Threads)] == [(run.thread_id, "completed")]
    assert model_server.requests[1].texts("user") == ["go", "more"]


async def test_mail_wakes_a_failed_conversation_whose_changes_were_undone(home, model_server, workspace):
    model_server.script(Call("Write", {"file_path": "a", "content": "a"}), Reply("Down", status=400), "done")
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await run.wait()
        with runtime.holding(run.thread_id) as tree:
            await ThreadChanges(home, tree.secrets).undo(tree, run.thread_id)
        await runtime.steer(run.tree.root, "more")
        await runtime.idle()
    assert statuses(run) == ["failed", "completed"]
