from decimal import Decimal

import pytest

from cortexfs.delegation.events import OutputContract
from cortexfs.sessions.events import RunOptions
from tests.support.model_server import Call
from tests.support.runtime import delegations, dialogue, opened, task, tool_results

SCHEMA = {"$defs": {"n": {"type": "integer"}}, "type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}}


def result(value):
    return Call("structured_task_result", {"value": value})


@pytest.mark.parametrize(
    ("repairs", "status"), [(0, "error"), (1, "error"), (2, "completed"), (3, "completed")]
)
async def test_a_structured_result_gets_as_many_repair_turns_as_allowed(home, model_server, repairs, status):
    model_server.script(result({"n": "one"}), "I forgot the tool.", result({"n": 1}))
    async with opened(home, model_server) as runtime:
        contract = OutputContract("structured", SCHEMA, repairs)
        run = await runtime.delegate("worker", "count", output=contract, max_output_tokens=77)
        await run.wait()
    ended = delegations(run.tree)[0].result(run.tree)
    assert (ended.status, ended.output) == (status, {"n": 1} if status == "completed" else None)
    assert len(model_server.requests) == min(repairs + 1, 3)
    assert all(b":77," in request.raw for request in model_server.requests)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ({"mode": "structured"}, "needs a JSON Schema"),
        ({"mode": "structured", "schema": {"type": "intger"}}, "not valid at $.type"),
        ({"mode": "structured", "schema": {"$ref": "#/missing"}}, "does not define"),
        ({"mode": "structured", "schema": {"$schema": 5}}, "check its `$schema`"),
        ({"mode": "structured", "schema": {"required": [], "$ref": "#/required/x"}}, "check its `$schema`"),
        ({"mode": "structured", "schema": {"type": "object", "$ref": "#/type"}}, "is no schema"),
        ({"mode": "structured", "schema": {}, "maxRepairTurns": 4}, "from 0 to 3"),
        ({"mode": "structured", "schema": {"items": {"$ref": "REMOTE"}}}, "Only references within it"),
    ],
)
async def test_a_bad_contract_is_a_tool_error_and_starts_nothing(home, model_server, output, cause):
    if "items" in output.get("schema", {}):
        output = {**output, "schema": {"items": {"$ref": f"{model_server.url}/schema"}}}
    dialogue(model_server, [task(output=output)])
    async with opened(home, model_server) as runtime:
        run = await runtime.send("go")
        await run.wait()
    [refusal] = tool_results(run.tree)
    assert refusal.is_error
    assert cause in refusal.text
    assert (delegations(run.tree), len(model_server.requests)) == ([], 2)


async def test_output_past_the_cost_ceiling_is_discarded_but_still_charged(home, model_server):
    model_server.script("expensive words")
    async with opened(home, model_server) as runtime:
        run = await runtime.delegate("worker", "talk", options=RunOptions(max_cost=Decimal("0.0001")))
        outcome = await run.wait()
    assert (outcome.exit_code, outcome.stop_reason, outcome.text) == (1, "cost_limit", "")
    assert delegations(run.tree)[0].cost_usd == Decimal("0.00045")
