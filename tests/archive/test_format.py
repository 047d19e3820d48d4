"""`format-1` is a Home in the first format. Every later version must open it, so never rewrite it."""

import shutil
from pathlib import Path

from cortexfs.archive.verify import verify
from tests.support.relay import calls_paid


def test_a_home_in_the_first_format_opens_and_its_work_goes_on(cortexfs, model_server, home):
    shutil.copytree(Path(__file__).with_name("format-1"), home.root)
    cortexfs.use_profile(model_server.profile())
    assert [problem for problem in verify(home) if not problem.repairable] == []
    interrupted, finished = cortexfs.json("thread", "list")
    assert (interrupted["stopReason"], finished["stopReason"]) == ("interrupted", "converged")
    assert calls_paid(cortexfs.json("stats", "--run", finished["runId"])) == 6
    stats = cortexfs.json("stats")
    assert (stats["knownUsd"], stats["accounting"]["unknownCalls"]) == (0.0036, 1)
    writer = cortexfs.json("thread", "status", finished["id"])["steps"][0]["sessionId"]
    assert "Write a poem." in cortexfs("session", "show", writer, "--attempt", 4, "--request").stdout
    assert "+A poem." in cortexfs("thread", "diff", finished["id"]).stdout
    assert [task["text"] for task in cortexfs.json("task", "list")] == ["Add a title"]

    cortexfs("data", "rebind", "app")
    model_server.script("[APPROVED]")
    assert cortexfs.events("thread", "resume", interrupted["id"])[-1]["stopReason"] == "converged"
