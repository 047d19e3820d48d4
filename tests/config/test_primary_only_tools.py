"""An entry that names no tool would leave subagents with the tool that it was to take from them."""

import pytest

from cortexfs.config.source import SETTINGS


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
