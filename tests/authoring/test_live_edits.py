"""Edits and experiments as a run meets them."""

import json
import threading


def test_a_one_shot_run_takes_a_good_edit_and_survives_a_broken_one(cortexfs, model_server):
    release = threading.Event()
    model_server.script(lambda request: release.wait(120) and "Written.", "[APPROVED]")
    cortexfs.use_profile(model_server.profile())
    run = cortexfs.start("thread", "run", "doc-review", "Describe it", "--format", "json")
    try:
        model_server.wait_for(1)
        cortexfs.write("prompts/directives/doc-reviewer.md", "Count the commas.")
        assert any(
            "Reloaded prompts/directives/doc-reviewer.md" in line for line in iter(run.stdout.readline, "")
        )
        cortexfs.write("config/thread-templates/shells/worker-review.json", '{\n"params": [}')
        assert any("worker-review.json:2: invalid JSON" in line for line in iter(run.stdout.readline, ""))
    finally:
        release.set()
    assert json.loads(run.stdout.readlines()[-1])["stopReason"] == "converged"
    assert "Count the commas." in model_server.requests[1].text


def test_an_experiment_changes_a_run_and_must_fit_a_server(cortexfs, model_server, workspace):
    model_server.respond("Fine.")
    cortexfs.use_profile(model_server.profile())
    varied = {
        "overrides": {"prompt": {"append": "Answer in verse."}},
        "runtime": {"execution": {"agentWorkers": 2}},
    }
    (workspace / "experiment.json").write_text(json.dumps({"version": 1, **varied}))
    cortexfs("send", "Hello", "--experiment", "experiment.json")
    assert "Answer in verse." in model_server.requests[0].system
    server = cortexfs.serve()
    refused = cortexfs("send", "Hello", "--experiment", "experiment.json", "--attach", server.url, code=2)
    assert "the server has 32" in refused.stderr
    assert len(model_server.requests) == 1
