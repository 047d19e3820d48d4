"""What always holds for delegation, one test for each statement."""

import json
import threading

from cortexfs.delegation.plugins import files as plugin_files
from cortexfs.record.conversation import history
from cortexfs.sessions.state import Inboxes, Sessions
from tests.support.model_server import Call, Reply
from tests.support.runtime import delegations, dialogue, notices, opened, task, task_id, tool_results, until

HANG = Reply("never ends", broken="hang")


async def send(runtime, workspace, **options):
    run = await runtime.send("go", workspace=workspace, **options)
    outcome = await run.wait()
    assert outcome.exit_code == 0, outcome
    return run.tree


async def test_delegation_creates_a_child_session_and_splices_nothing_into_the_parent(
    home, model_server, workspace
):
    (workspace / "a").write_text("only the child reads this")
    dialogue(
        model_server, [task()], worker=lambda r: "found" if r.after_tool else Call("Read", {"file_path": "a"})
    )
    async with opened(home, model_server) as runtime:
        tree = await send(runtime, workspace)
    [record] = delegations(tree)
    assert len(history(tree, record.created.session)) == 4
    assert len(history(tree, tree.root)) == 4
    assert "only the child reads this" not in model_server.requests[-1].text
    assert tool_results(tree)[0].text.endswith("Final reply:\nfound")


async def test_hidden_agents_stay_out_of_prompts_and_task_targets(home, model_server, workspace):
    agents = {"judge": {"hidden": True}, "reserved": {"visibleTo": ["coder"]}, "chief": {"mode": "primary"}}
    dialogue(model_server, [[task(agent=name) for name in agents]])
    async with opened(home, model_server, agents=agents) as runtime:
        tree = await send(runtime, workspace)
    assert b"- worker" in model_server.requests[0].raw
    assert not any(f"- {name}".encode() in model_server.requests[0].raw for name in agents)
    assert ["There is no agent" in result.text for result in tool_results(tree)] == [True] * 3
    assert delegations(tree) == []


async def test_private_agents_are_authorized_by_plugin_and_generation(home, model_server, workspace):
    code = (
        "def setup(plugin):\n"
        "    @plugin.tool('begin', 'Begin.')\n"
        "    async def begin(arguments, host):\n"
        "        return (await host.start(arguments['agent'], 'work')).id\n"
    )
    calls = [Call("begin", {"agent": "own"}), Call("begin", {"agent": "worker"})]
    dialogue(model_server, [calls, "Done."], own="private result")
    async with opened(home, model_server, agents={"boss": {"pluginDirs": ["plugins/p"]}}) as runtime:
        (home.plugins / "p" / "agents").mkdir(parents=True)
        (home.plugins / "p" / "plugin.py").write_text(code)
        (home.plugins / "p" / "plugin.json").write_text(
            json.dumps({"permissions": {"task.delegate": ["own"]}})
        )
        (home.plugins / "p" / "agents" / "own.json").write_text('{"name": "own", "systemPrompt": "OWN"}')
        generation = plugin_files.read_plugin(home, "p").generation
        plugin_files.approve(home, "p", generation)
        tree = await send(runtime, workspace, agent="boss")
        [record] = delegations(tree)
        assert (record.status, record.terms(tree).plugin.generation) == ("completed", generation)
        assert "not in its `task.delegate`" in tool_results(tree)[1].text

        (home.plugins / "p" / "plugin.py").write_text(code + "# changed\n")
        await send(runtime, workspace, agent="boss")
    assert "begin" not in model_server.requests[-1].tool_names


async def test_parent_and_child_keep_an_explicit_hierarchy(home, model_server, workspace):
    dialogue(model_server, [task()], worker="done")
    async with opened(home, model_server) as runtime:
        tree = await send(runtime, workspace)
    [record] = delegations(tree)
    sessions = tree.state(Sessions).sessions
    assert sessions[record.created.session].parent == record.created.parent == tree.root
    assert sessions[record.created.session].workspace == sessions[tree.root].workspace
    assert record.created.parent_call == history(tree, tree.root)[1].calls[0].id


async def test_a_subagent_can_neither_delegate_nor_ask_for_permission(home, model_server, workspace):
    outside = workspace.parent / "outside.txt"
    tries = [
        task(),
        Call("dagwrite", {"nodes": []}),
        Call("Write", {"file_path": str(outside), "content": "x"}),
    ]
    dialogue(model_server, [task()], worker=lambda r: "went on" if r.after_tool else tries)
    async with opened(home, model_server, cortex={"primaryOnlyTools": ["WebFetch"]}) as runtime:
        tree = await send(runtime, workspace)
    [record] = delegations(tree)
    primary, child = (set(request.tool_names) for request in model_server.requests[:2])
    withheld = {"task", "task_output", "task_list", "task_cancel", "dagwrite", "dagpatch", "WebFetch"}
    assert withheld <= primary - child
    assert [result.is_error for result in tool_results(tree, record.created.session)] == [True] * 3
    assert (record.status, outside.exists()) == ("completed", False)


async def test_expanding_tools_never_grants_a_denied_one(home, model_server, workspace):
    agents = {"worker": {"permissions": [{"tool": "mcp__Browser__*", "action": "deny"}], "tools": "Read"}}
    tries = [Call("expand_tools", {"groups": ["Browser"]}), Call("mcp__Browser__open", {})]
    dialogue(model_server, [task()], worker=lambda r: "went on" if r.after_tool else tries)
    async with opened(
        home, model_server, agents=agents, mcpServers={"Browser": {"command": "false"}}
    ) as runtime:
        tree = await send(runtime, workspace)
    assert tool_results(tree, delegations(tree)[0].created.session)[1].is_error
    assert not any(name.startswith("mcp__") for name in model_server.requests[2].tool_names)


async def test_backgrounding_changes_only_who_waits(home, model_server, workspace):
    dialogue(model_server, [[task(), task(background=True)], "Waiting."], worker="the same")
    async with opened(home, model_server) as runtime:
        tree = await send(runtime, workspace)
    first, second = delegations(tree)
    assert first.terms(tree) == second.terms(tree)
    assert first.result(tree).output == second.result(tree).output == "the same"
    assert [notice.origin.delegation for notice in notices(tree)] == [second.id]


async def test_the_output_mode_is_a_contract(home, model_server, workspace):
    output = {"mode": "structured", "schema": {"type": "integer"}, "maxRepairTurns": 0}
    dialogue(model_server, [task(output=output)], worker="42")
    async with opened(home, model_server) as runtime:
        tree = await send(runtime, workspace)
    ended = delegations(tree)[0].result(tree)
    assert (ended.status, ended.output) == ("error", None)
    assert "structured_task_result` was not called" in tool_results(tree)[0].text


async def test_cancellation_covers_descendants_and_keeps_their_history(home, model_server, workspace):
    agents = {"worker": {"delegationGroup": "review"}, "expert": {"visibleTo": ["review"]}}
    dialogue(model_server, [task()], worker=task(agent="expert"), expert=HANG)
    async with opened(home, model_server, agents=agents) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await until(lambda: len(model_server.requests) == 3)
        await runtime.cancel(delegations(run.tree)[0].id)
        assert [record.status for record in delegations(run.tree)] == ["cancelled", "cancelled"]
        assert runtime.concurrency().running == 0
        assert (await run.wait()).exit_code == 0
    assert all(history(run.tree, record.created.session) for record in delegations(run.tree))


async def test_cancellation_fences_earlier_mail_and_later_mail_is_new_work(home, model_server, workspace):
    dialogue(model_server, [task()], worker=lambda r: "new work" if "later" in r.prompt else HANG)
    async with opened(home, model_server, resident=True) as runtime:
        run = await runtime.send("go", workspace=workspace)
        with runtime.holding(run.run_id) as tree:
            await until(lambda: len(model_server.requests) == 2)
            [record] = delegations(tree)
            await runtime.steer(record.created.session, "earlier")
            await runtime.cancel(record.id)
            assert tree.state(Inboxes).pending(record.created.session) == []
            await runtime.steer(record.created.session, "later")
            await until(lambda: [each.status for each in delegations(tree)] == ["cancelled", "completed"])
    assert not any("earlier" in request.text for request in model_server.requests)


async def test_a_timed_out_task_is_fenced_too(home, model_server, workspace):
    dialogue(model_server, [task()], worker=HANG)
    async with opened(home, model_server, cortex={"taskTimeoutSeconds": 1}) as runtime:
        run = await runtime.send("go", workspace=workspace)
        [record] = await until(lambda: delegations(run.tree))
        await runtime.steer(record.created.session, "a follow-up")
        await run.wait()
    assert (record.status, record.result(run.tree).reason) == ("error", "runtime_limit")
    assert run.tree.state(Inboxes).pending(record.created.session) == []


async def test_acknowledgement_and_delivery_exclude_each_other(home, model_server, workspace):
    ended = threading.Event()

    def read_once_ended(request):
        ended.wait(60)
        return Call("task_output", {"task_id": task_id(request)})

    dialogue(model_server, [task(background=True), read_once_ended], worker=Reply("result", delay=0.2))
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go", workspace=workspace)
        await until(lambda: run.tree.state(Inboxes).runnable(run.tree.root))
        ended.set()
        await run.wait()
    assert tool_results(run.tree)[1].text.endswith("result")
    assert notices(run.tree) == run.tree.state(Inboxes).pending(run.tree.root) == []
