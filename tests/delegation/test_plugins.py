"""The example plugin of the manual, through the installed command."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "second-opinion"
ASK = Call("second_opinion", {"case": "case-7", "claim": "The parser is linear."})


@pytest.fixture
def generation(cortexfs, home, model_server):
    cortexfs.use_profile(model_server.profile())
    cortexfs.define("agents", "asker", {"pluginDirs": ["plugins/second-opinion"]})
    shutil.copytree(EXAMPLE, home.plugins / EXAMPLE.name)
    [row] = cortexfs.json("plugin", "list")
    assert (row["approved"], row["delegate"]) == (False, ["critic"])
    return row["generation"]


def respond(critic):
    def reply(request):
        if request.system.startswith("You are a critic"):
            return critic if request.after_tool else Call("case_number", {})
        return "Asked." if request.after_tool else ASK

    return reply


def test_its_code_runs_only_once_approved(cortexfs, model_server, generation):
    model_server.respond(respond(Call("structured_task_result", {"value": {"score": 8}})))
    assert "plugin approve second-opinion" in cortexfs("send", "go", "--agent", "asker").stderr
    assert "has changed" in cortexfs("plugin", "approve", EXAMPLE.name, "--generation", "0", code=2).stderr
    assert not (Path.home() / "second-opinions.log").exists()

    cortexfs("plugin", "approve", EXAMPLE.name, "--generation", generation)
    cortexfs("send", "go", "--agent", "asker")
    assert (Path.home() / "second-opinions.log").read_text() == "case-7 completed {'score': 8}\n"
    assert ["case-7"] in [request.tool_results for request in model_server.requests]
    assert "case_number" not in model_server.requests[2].tool_names
    assert cortexfs.json("plugin", "revoke", EXAMPLE.name)["approved"] is False


def test_its_observer_hears_once_of_a_task_that_a_crash_interrupted(cortexfs, model_server, generation):
    model_server.respond(respond(Reply("thinking", broken="hang")))
    cortexfs("plugin", "approve", EXAMPLE.name, "--generation", generation)
    process = cortexfs.start("send", "go", "--agent", "asker")
    model_server.wait_for(4)
    process.kill()
    process.wait()
    for _ in range(2):
        cortexfs("send", "another")
    assert (Path.home() / "second-opinions.log").read_text() == "case-7 interrupted None\n"


def test_an_approval_holds_however_the_folder_is_named_and_after_a_look_in_finder(
    cortexfs, model_server, generation, home
):
    cortexfs.define("agents", "asker", {"pluginDirs": [f"~/{home.root.name}/plugins/second-opinion/"]})
    cortexfs("plugin", "approve", EXAMPLE.name, "--generation", generation)
    (home.plugins / EXAMPLE.name / ".DS_Store").write_text("x")
    model_server.script("Done.")
    cortexfs("send", "go", "--agent", "asker")
    assert "second_opinion" in model_server.requests[0].tool_names


@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise SystemExit(1)", "SystemExit"), ("def setup(p): p.tool('a b', '')", "cannot name a tool")],
)
def test_a_plugin_that_cannot_be_set_up_is_named(cortexfs, model_server, generation, code, cause):
    cortexfs.write(f"plugins/{EXAMPLE.name}/plugin.py", code)
    cortexfs(
        "plugin", "approve", EXAMPLE.name, "--generation", cortexfs.json("plugin", "list")[0]["generation"]
    )
    error = cortexfs("send", "go", "--agent", "asker", code=2).stderr
    assert ("plugin.py could not be set up" in error, cause in error) == (True, True)


def test_mail_to_a_finished_task_is_not_the_plugins_affair(cortexfs, model_server, generation):
    model_server.respond(respond(Call("structured_task_result", {"value": {"score": 8}})))
    cortexfs("plugin", "approve", EXAMPLE.name, "--generation", generation)
    server = cortexfs.serve()
    root = cortexfs.events("send", "go", "--agent", "asker")[-1]["sessionId"]
    [task] = server.get(f"/v1/delegations?session={root}")
    model_server.respond("Because.")
    cortexfs("session", "steer", task["sessionId"], "Why?")
    wait_until(
        lambda: [row["status"] for row in server.get(f"/v1/delegations?session={root}")] == ["completed"] * 2
    )
    cortexfs("stop")
    assert (Path.home() / "second-opinions.log").read_text() == "case-7 completed {'score': 8}\n"
