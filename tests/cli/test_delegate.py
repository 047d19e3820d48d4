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


def test_cancelling_a_delegation_takes_no_other_kind_of_id(cortexfs, model):
    model.respond(Reply("Hm", broken="hang"))
    server = cortexfs.serve()
    started = cortexfs.json("send", "hi", "--detach")
    for key in ("runId", "threadId", "sessionId"):
        assert server.request("POST", f"/v1/delegations/{started[key]}/cancel", {})[0] == 404
    assert "no delegation" in cortexfs("delegate", "cancel", started["runId"], code=2).stderr
    assert cortexfs.json("thread", "status", started["threadId"])["status"] == "running"


def test_an_unknown_agent_starts_nothing(cortexfs, model):
    assert "explorer" in cortexfs("delegate", "start", "exploder", "look", code=2).stderr
    assert model.requests == []


def test_a_structured_text_is_printed_as_json(cortexfs, model, workspace):
    (workspace / "text.json").write_text('{"type": "string"}')
    model.script(Call("structured_task_result", {"value": "123"}))
    assert cortexfs("delegate", "start", "main", "Name it", "--schema", "text.json").stdout == '"123"\n'


def test_a_parent_whose_folder_is_gone_costs_nothing(cortexfs, model, tmp_path):
    (folder := tmp_path / "project").mkdir()
    model.respond("Done.")
    root = cortexfs.events("delegate", "start", "main", "Look", cwd=folder)[-1]["sessionId"]
    folder.rmdir()
    assert "data rebind" in cortexfs("delegate", "start", "main", "Again", "--session", root, code=2).stderr
    assert len(model.requests) == 1
