"""What is particular to Claude Code."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.model_server import Call
from tests.support.programs import KEY


@pytest.fixture
def claude(programs, cortexfs, model_server):
    cortexfs.use_profile(programs["claude"].profile(model_server), loop=programs["api"].profile(model_server))
    return programs["claude"]


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_a_review_loop_runs_to_approval(claude, cortexfs, model_server, workspace):
    model_server.script(
        *(claude.write(workspace / "fix.txt", "half"), "Fixed.", "Not yet: it is only half done."),
        *(claude.shell("echo whole > fix.txt"), "Revised.", "[APPROVED]"),
    )
    result = cortexfs.events("thread", "run", "coder-review", "Fix it.")[-1]
    assert (result["stopReason"], result["accounting"]["attempts"]) == ("converged", 6)
    assert (workspace / "fix.txt").read_text() == "whole\n"


def test_it_gets_agents_styles_and_skills_but_not_the_workspaces_hooks(
    claude, cortexfs, model_server, workspace
):
    hook = {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    critic = f"name: critic\ndescription: Finds faults.\ntools: Bash, Skill\nhooks: {json.dumps(hook)}"
    put(
        workspace / ".claude/agents/critic.md", f"\ufeff---\n{critic}\n---\nBE-A-CRITIC".replace("\n", "\r\n")
    )
    put(workspace / "AGENTS.md", "HOUSE-RULES")
    put(
        workspace / ".claude/settings.json",
        json.dumps({"hooks": hook, "permissions": {"deny": ["Bash(touch *)"]}}),
    )
    cortexfs.write(
        "plugins/kit/output-styles/terse.md", "---\nname: terse\ndescription: Short.\n---\nBE-TERSE"
    )
    cortexfs.write("plugins/kit/skills/dig/SKILL.md", "---\nname: dig\ndescription: Digs.\n---\nDIG-DEEP")
    cortexfs.write("config/settings.json", {"prompt": {"append": "APPENDED"}})
    cortexfs.define(
        "agents", "a", {"claudeAgent": "critic", "outputStyle": "terse", "pluginDirs": ["plugins/kit"]}
    )
    model_server.script(Call("Skill", {"skill": "kit:dig"}), claude.shell("touch denied"), "Done.")
    cortexfs("send", "Go.", "--agent", "a")
    shown = model_server.requests[-1].text
    marks = ("BE-A-CRITIC", "BE-TERSE", "DIG-DEEP", "HOUSE-RULES", "APPENDED")
    assert [mark for mark in marks if shown.count(mark) != 1] == []
    assert "mcp__cortex__thread_abort" in model_server.requests[0].tool_names
    assert sorted(path.name for path in workspace.iterdir()) == [".claude", "AGENTS.md"]


def test_a_child_lacks_the_programs_own_tools_that_are_primary_only(claude, cortexfs, model_server):
    own = {"Skill", "WebSearch", "NotebookEdit"}
    cortexfs.define("agents", "a", {"tools": ["Read", *own]})
    cortexfs.write("config/settings.json", {"cortex": {"primaryOnlyTools": sorted(own)}})
    model_server.respond("Done.")
    cortexfs("send", "Go.", "--agent", "a")
    cortexfs("delegate", "start", "a", "Go.")
    assert [own.intersection(request.tool_names) for request in model_server.requests] == [own, set()]


@pytest.mark.parametrize("field", ["claudeAgent", "outputStyle"])
def test_an_unknown_agent_or_style_fails_before_any_call(claude, cortexfs, model_server, field):
    cortexfs.define("agents", "a", {field: "missing"})
    assert "missing" in cortexfs("send", "Go.", "--agent", "a", code=2).stderr
    assert not model_server.requests


def test_the_users_own_settings_neither_grant_nor_lead_past_the_recorder(
    claude, cortexfs, model_server, workspace
):
    env = {"ANTHROPIC_BASE_URL": f"{model_server.url}/direct", "ANTHROPIC_AUTH_TOKEN": "ambient"}
    settings = {"env": env, "permissions": {"allow": ["Write", "Bash"], "defaultMode": "acceptEdits"}}
    put(Path.home() / ".claude/settings.json", json.dumps(settings))
    model_server.script(claude.write(workspace.parent / "outside", "no"))
    cortexfs("send", "Go.", code=4)
    (request,) = model_server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages?beta=true", KEY)
    assert not (workspace.parent / "outside").exists()


def test_it_is_told_of_turns_that_it_did_not_take_or_no_longer_has(claude, cortexfs, model_server):
    model_server.script("Reply one.", "Reply two.", "Reply three.", "Reply four.")
    cortexfs("send", "Ask one.")
    cortexfs("send", "Ask two.", "--continue", "--profile", "loop")
    assert model_server.requests[1].texts("assistant") == ["Reply one."]

    cortexfs("send", "Ask three.", "--continue", "--profile", "test")
    caught_up = model_server.requests[2]
    assert caught_up.texts("assistant") == ["Reply one."]
    assert [caught_up.text.count(text) for text in ("Ask one.", "Ask two.", "Reply two.")] == [1, 1, 1]

    shutil.rmtree(Path.home() / ".claude" / "projects")
    assert cortexfs("send", "Ask four.", "--continue").stdout == "Reply four.\n"
    assert all(text in model_server.requests[3].prompt for text in ("Ask one.", "Reply three.", "Ask four."))


def test_a_missing_program_or_key_is_one_clear_error(claude, cortexfs, model_server):
    cortexfs.use_profile(claude.profile(model_server, command=["no-such-claude"]))
    assert "npm install -g @anthropic-ai/claude-code" in cortexfs("send", "Go.", code=2).stderr
    cortexfs.use_profile(claude.profile(model_server) | {"apiKeyEnv": "UNSET_KEY"})
    assert "UNSET_KEY, which is not set" in cortexfs("send", "Go.", code=2).stderr
    assert not model_server.requests
