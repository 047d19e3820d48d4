"""Situations with children that are easy to get wrong."""

import asyncio
import json
import re
import shutil

import pytest

from cortexfs.errors import ConflictError
from cortexfs.home.paths import Home
from cortexfs.record.store import folder_of
from cortexfs.record.tree import Tree
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.state import Inboxes
from tests.support.model_server import Call, Reply
from tests.support.runtime import delegations, dialogue, notices, opened, task, task_id, tool_results, until

HANG = Reply("never ends", broken="hang")


def read(**arguments):
    return lambda request: Call("task_output", {"task_id": task_id(request), **arguments})


async def finished(runtime, workspace):
    run = await runtime.send("go", workspace=workspace)
    assert (await run.wait()).exit_code == 0
    return run.tree


async def test_a_result_arrives_while_its_sibling_hangs(home, model_server, workspace):
    parent = [[task("quick"), task("slow")], Call("task_cancel", {"all": True})]
    dialogue(model_server, parent, worker=lambda r: "quick result" if r.prompt == "quick" else HANG)
    async with opened(home, model_server, cortex={"foregroundWaitSeconds": 2}) as runtime:
        tree = await finished(runtime, workspace)
    quick, slow, cancel = (result.text for result in tool_results(tree))
    assert quick.endswith("quick result")
    assert "goes on in the background" in slow
    assert "cancelled" in cancel
    assert notices(tree) == []


async def test_diagnostic_reads_leave_the_notice_and_cannot_block(home, model_server, workspace):
    looks = [read(mode="progress"), read(mode="tail"), read(mode="summary"), read(mode="tail", block=True)]
    dialogue(model_server, [task(background=True), *looks, Call("task_list", {})], worker="the result")
    async with opened(home, model_server) as runtime:
        tree = await finished(runtime, workspace)
    [notice], [record] = notices(tree), delegations(tree)
    assert f'task_output(task_id="{record.id}", mode="full")' in notice.text
    assert "the result" not in notice.text
    assert not record.settled
    assert "`block` goes only with" in tool_results(tree)[4].text
    assert record.id in tool_results(tree)[5].text


async def test_children_run_although_waiting_parents_could_fill_every_slot(home, model_server, workspace):
    dialogue(model_server, [], boss=lambda r: "done" if r.after_tool else task(), worker="ok")
    settings = {"cortex": {"maxConcurrentTasks": 1}, "execution": {"agentWorkers": 1}}
    async with opened(home, model_server, agents={"boss": {}}, **settings) as runtime:
        runs = [await runtime.run_thread("boss", "go", workspace=workspace) for _ in range(3)]
        assert [(await run.wait()).text for run in runs] == ["done"] * 3
        assert runtime.concurrency().running == 0


async def test_the_run_stays_open_until_a_pending_notice_is_handled(home, model_server, workspace):
    parent = [task(background=True), "I will wait.", read(), lambda r: f"It said {r.tool_results[-1][-4:]}"]
    dialogue(model_server, parent, worker=Reply("late", delay=0.5))
    async with opened(home, model_server) as runtime:
        outcome = await (await runtime.send("go", workspace=workspace)).wait()
    assert outcome.text == "It said late"


async def test_a_cancel_that_comes_after_completion_is_not_accepted(home, model_server, workspace):
    dialogue(model_server, [task()], worker="done")
    async with opened(home, model_server) as runtime:
        [record] = delegations(await finished(runtime, workspace))
        with pytest.raises(ConflictError, match="nothing to cancel"):
            await runtime.cancel(record.id)


async def test_a_reused_child_keeps_its_history_and_each_delegation_its_output(home, model_server, workspace):
    def again(request):
        return task("second", session_id=re.findall(r"ses_\w+", request.text)[-1])

    dialogue(model_server, [task("first"), again], worker=lambda r: " then ".join(r.texts("user")))
    async with opened(home, model_server) as runtime:
        tree = await finished(runtime, workspace)
    first, second = delegations(tree)
    assert first.created.session == second.created.session
    assert [each.result(tree).output for each in (first, second)] == ["first", "first then second"]
    assert first.cost_usd == second.cost_usd > 0


async def test_the_childs_model_is_its_categorys_else_its_parents(home, model_server, workspace):
    profiles = {name: model_server.profile(model=name) for name in ("own", "deep")}
    categories = {"hard": {"profile": "deep", "promptSuffix": "Think twice."}}
    dialogue(model_server, [task(), task(category="hard")], worker=lambda r: f"{r.model}: {r.prompt}")
    configuration = {"agents": {"worker": {"profile": "own"}}, "profiles": profiles}
    async with opened(home, model_server, cortex={"categories": categories}, **configuration) as runtime:
        tree = await finished(runtime, workspace)
        by_hand = await (await runtime.delegate("worker", "work", workspace=workspace)).wait()
    outputs = [record.result(tree).output for record in delegations(tree)]
    assert outputs == [f"{model_server.profile()['model']}: work", "deep: work\n\nThink twice."]
    assert by_hand.text == "own: work"


async def test_an_agent_in_the_workspace_is_a_target(home, model_server, workspace):
    (workspace / ".claude" / "agents").mkdir(parents=True)
    text = "\ufeff---\r\nname: local\r\ndescription: Ours.\r\ntools: Read, Grep\r\n---\r\nLOCAL agent\r\n"
    (workspace / ".claude" / "agents" / "local.md").write_bytes(text.encode())
    dialogue(model_server, [task(agent="local")], local=lambda r: ",".join(sorted(r.tool_names)))
    async with opened(home, model_server) as runtime:
        assert tool_results(await finished(runtime, workspace))[0].text.endswith("Grep,Read")


async def test_a_blocking_read_with_no_time_returns_at_once(home, model_server, workspace):
    steps = [task(background=True), read(block=True, timeout=0), Call("task_cancel", {"all": True})]
    dialogue(model_server, steps, worker=HANG)
    async with opened(home, model_server) as runtime, asyncio.timeout(60):
        assert "goes on in the background" in tool_results(await finished(runtime, workspace))[1].text


async def test_raising_the_limit_admits_queued_work_and_lowering_it_stops_none(home, model_server, workspace):
    def set_limit(limit):
        (home.config / "settings.json").write_text(json.dumps({"cortex": {"maxConcurrentTasks": limit}}))

    dialogue(model_server, [[task(background=True)] * 12], worker=HANG)
    async with opened(home, model_server, cortex={"maxConcurrentTasks": 2}, resident=True) as runtime:
        await runtime.send("go", workspace=workspace)
        await until(lambda: (runtime.concurrency().running, runtime.concurrency().queued) == (2, 10))
        set_limit(20)
        await until(lambda: runtime.concurrency().running == 8)
        set_limit(1)
        report = await until(lambda: (now := runtime.concurrency()).effective == 1 and now)
    assert (report.running, report.queued, report.source, report.configured) == (8, 4, "config", 1)


async def test_a_crash_after_any_line_gives_the_parent_one_notice_at_most(home, model_server, workspace):
    """Every prefix of a real journal is a state that a kill could have left."""

    def parent(request):
        if not request.tool_results:
            return task(background=True)
        return read()(request) if "has ended" in request.turns[-1][1] else "Resting."

    model_server.respond(lambda r: Reply("ok", delay=0.05) if r.system.startswith("WORKER") else parent(r))
    async with opened(home, model_server) as runtime:
        whole = await finished(runtime, workspace)
    lines = whole.journal.read_bytes().splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines, 1) if b'"delegation.created"' in line)
    for length in range(first, len(lines)):
        whole.journal.write_bytes(b"".join(lines[:length]))
        shutil.rmtree(home.index)
        home.pending.unlink()
        for _ in range(2):
            async with Runtime.open(Home(home.root), resident=True) as runtime:
                await asyncio.sleep(0.01)
                await runtime.idle()
        tree = Tree.read(folder_of(home, whole.key))
        assert len(notices(tree)) == 1, length
        assert tree.state(Inboxes).pending(tree.root) == []
        assert not any(record.active for record in delegations(tree))


@pytest.mark.parametrize(
    "call", [task(), Call("dagwrite", {"nodes": [{"id": "a", "content": "work", "assign": "worker"}]})]
)
async def test_a_rule_can_ask_before_one_agent_is_launched(home, model_server, workspace, call):
    dialogue(model_server, [call, task(agent="helper")], worker="Worked.", helper="Helped.")
    rules = [{"tool": "task", "pattern": "work*", "action": "ask"}]
    settings = {"permissions": rules, "controlProfile": "autonomous", "agents": {"helper": {}}}
    async with opened(home, model_server, **settings) as runtime:
        tree = await finished(runtime, workspace)
    assert "A rule asks before worker" in tool_results(tree)[0].text
    assert [record.agent(tree).name for record in delegations(tree)] == ["helper"]


async def test_a_childs_system_prompt_and_directive_get_the_time(home, model_server, workspace):
    dialogue(model_server, [task()], worker="Done.")
    worker = {"systemPrompt": "WORKER {{currentDateTime}}", "directive": "At {{ currentDateTime }}"}
    async with opened(home, model_server, agents={"worker": worker}) as runtime:
        await finished(runtime, workspace)
    request = model_server.requests[1]
    assert re.match(r"WORKER \d{4}-", request.system)
    assert re.match(r"At \d{4}-", request.prompt)


def test_a_user_sees_what_a_running_child_is_doing(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())
    model_server.script(Call("Glob", {"pattern": "*.py"}), HANG)
    process = cortexfs.start("delegate", "start", "main", "Look around", "--format", "json")
    root = json.loads(process.stdout.readline())["sessionId"]
    model_server.wait_for(2)
    [row] = cortexfs.json("delegate", "list", "--session", root)
    assert re.search(r"is running\n- Glob .*completed", cortexfs("delegate", "output", row["id"]).stderr)
    assert cortexfs.json("delegate", "output", row["id"])["prompt"].endswith("Look around")
    cortexfs("delegate", "cancel", row["id"])
    assert process.wait() == 130
