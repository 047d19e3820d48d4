import pytest

from cortexfs.delegation.dag import Dags
from tests.support.model_server import Call, Reply
from tests.support.runtime import delegations, dialogue, opened, tool_results


def node(id, *deps, assign="worker"):
    return {"id": id, "content": f"do {id}", "deps": deps, "assign": assign}


async def run_graph(home, model_server, parent, worker):
    dialogue(model_server, parent, worker=worker)
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await run.wait()
    nodes = run.tree.state(Dags).of.get(run.tree.root, {})
    return run.tree, {id: node.status for id, node in nodes.items()}


async def test_a_node_is_launched_with_the_results_of_its_dependencies(home, model_server):
    write = Call(
        "dagwrite", {"nodes": [node("c", "a", "b"), node("a"), node("b"), node("d", "c", assign=None)]}
    )
    tree, statuses = await run_graph(home, model_server, [write], lambda r: f"<{r.prompt[:4]}>")
    assert statuses == {"a": "completed", "b": "completed", "c": "completed", "d": "running"}
    prompt = delegations(tree)[2].prompt(tree)
    assert prompt.startswith("do c")
    assert "<do a>" in prompt
    assert "<do b>" in prompt


async def test_a_failed_node_holds_its_dependents_until_it_is_patched(home, model_server):
    replies = iter([Reply("no", status=400)])

    def parent(request):
        failed = "has ended: error" in request.turns[-1][1]
        return Call("dagpatch", {"nodes": [{"id": "a", "status": "pending"}]}) if failed else "Waiting."

    write = Call("dagwrite", {"nodes": [node("a"), node("b", "a")]})
    tree, statuses = await run_graph(
        home, model_server, [write, *[parent] * 9], lambda r: next(replies, "ok")
    )
    assert statuses == {"a": "completed", "b": "completed"}
    assert [record.status for record in delegations(tree)] == ["error", "completed", "completed"]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("a", "b"), node("b", "a")], "in a cycle"),
        ([node("a", "ghost")], "depends on ghost"),
        ([node("a"), node("a")], "same id"),
        ([node("a", assign="nobody")], 'no agent "nobody"'),
    ],
)
async def test_a_bad_graph_is_refused_whole(home, model_server, nodes, cause):
    tree, statuses = await run_graph(home, model_server, [Call("dagwrite", {"nodes": nodes})], "ok")
    assert cause in tool_results(tree)[0].text
    assert (statuses, delegations(tree)) == ({}, [])


async def test_a_second_plan_does_not_pass_for_done_by_reusing_an_id(home, model_server):
    plans = [Call("dagwrite", {"nodes": [{"id": "1", "content": text}]}) for text in ("first", "second")]
    done = Call("dagpatch", {"nodes": [{"id": "1", "status": "completed"}]})
    dialogue(model_server, [plans[0], done, *plans])
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await run.wait()
    same, other = tool_results(run.tree)[2:]
    assert same.text == "- 1 [completed] first"
    assert (other.is_error, "Give new work a new id" in other.text) == (True, True)
