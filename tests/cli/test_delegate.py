"""The `delegate` commands."""

import json

from tests.support.model_server import Call, Reply


def test_a_structured_result_is_printed_and_kept(cortexfs, model, workspace):
    (workspace / "schema.json").write_text(json.dumps({"type": "object", "required": ["count"]}))
    model.script(Call("structured_task_result", {"value": {"count": 3}}), "Done.")
    result = cortexfs.events("delegate", "start", "explorer", "count", "--schema", "schema.json")[-1]
    assert json.loads(result["text"]) == {"count": 3}
    (row,) = cortexfs.json("delegate", "list", "--session", result["sessionId"])
    assert (row["status"], row["error"]) == ("completed", None)
    assert json.loads(cortexfs("delegate", "output", row["id"]).stdout) == {"count": 3}


def test_a_detached_delegation_is_counted_and_cancelled(cortexfs, model):
    model.respond(Reply("Hm", broken="hang"))
    cortexfs.serve()
    started = cortexfs.json("delegate", "start", "explorer", "look", "--detach")
    model.wait_for(1)
    assert "explorer: 1 running" in cortexfs("delegate", "concurrency").stdout
    cortexfs("delegate", "cancel", started["delegationId"])
    assert "cancelled" in cortexfs("delegate", "list", "--session", started["sessionId"]).stdout
    assert cortexfs.json("delegate", "concurrency")["running"] == 0


def test_an_unknown_agent_starts_nothing(cortexfs, model):
    assert "explorer" in cortexfs("delegate", "start", "exploder", "look", code=2).stderr
    assert model.requests == []
