"""An entry that names no tool would leave subagents with the tool that it was to take from them."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import cortexfs as package
from cortexfs.config.source import SETTINGS
from cortexfs.config.tool_names import TOOLS
from cortexfs.tools.base import Tool


@pytest.mark.parametrize(
    ("entry", "hint"), [("WebFech", "WebFetch"), ("bash", "Bash"), ("trackr", "tracker"), ("mcp__x__*", "")]
)
def test_an_entry_that_names_no_tool_is_reported(cortexfs, model_server, entry, hint):
    cortexfs.use_profile(model_server.profile())
    cortexfs.write("config/settings.local.json", {"mcpServers": {"tracker": {"command": "true"}}})
    entries = ["tracker", "mcp__tracker__close", entry]
    cortexfs.write(SETTINGS, {"cortex": {"primaryOnlyTools": entries}})

    [text] = [each["text"] for each in cortexfs.json("doctor")["findings"] if each["subject"] == "config"]
    assert f'"{entry}" is no tool' in text
    assert hint in text


def test_every_tool_that_an_agent_is_offered_may_be_named(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())
    cortexfs.define("agents", "worker", {})
    model_server.respond("Done.")
    cortexfs("send", "Hello.")
    cortexfs("thread", "run", "worker", "Hello.")
    offered = {name for request in model_server.requests for name in request.tool_names}
    cortexfs.write(SETTINGS, {"cortex": {"primaryOnlyTools": sorted(offered)}})

    assert "is no tool" not in cortexfs("doctor").stdout


def test_an_experiments_entry_is_reported_too(cortexfs, model_server):
    cortexfs.use_profile(model_server.profile())
    overrides = {"cortex": {"primaryOnlyTools": ["WebSearch", "WebFech"]}}
    experiment = cortexfs.write("experiment.json", {"version": 1, "overrides": overrides})
    model_server.respond("Done.")

    said = cortexfs("send", "Hello.", "--experiment", experiment).stderr
    assert '"WebFech" is no tool' in said
    assert said.count("is no tool") == 1


def names_of_tools_built_in(file):
    """The first argument of each `Tool(…)` that is text or a constant. The others are named by servers."""
    calls = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
    for name in (call.args[0] for call in calls if getattr(call.func, "id", None) == Tool.__name__):
        if isinstance(name, ast.Constant):
            yield name.value
        elif isinstance(name, ast.Name) and name.id.isupper():
            module = file.relative_to(Path(package.__file__).parents[1]).with_suffix("")
            yield getattr(import_module(".".join(module.parts)), name.id)


def test_the_known_names_are_those_of_the_tools_that_exist():
    files = Path(package.__file__).parent.rglob("*.py")
    assert {name for file in files for name in names_of_tools_built_in(file)} == set(TOOLS)
