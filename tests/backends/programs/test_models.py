"""Programs shape their requests by the model's name, so these tests use the names of real models."""

import json
import sys

import pytest

from cortexfs.backends.checkup import require_ready
from cortexfs.backends.support import wire_of
from cortexfs.config.profiles import Profile
from cortexfs.errors import ModelUnavailableError
from tests.backends.programs.test_logins import own_account
from tests.support.model_server import Call, Reply
from tests.support.model_streams import frame
from tests.support.programs import journal

PAST_THE_ALLOWANCE = """
import json, sys
def say(**message): print(json.dumps(message), flush=True)
input()
account = {"subscriptionType": "max"}
say(type="control_response", response={"request_id": "open", "response": {"account": account}})
input()
say(type="rate_limit_event", rate_limit_info={"status": "rejected", "isUsingOverage": sys.argv[1] == "True"})
say(type="result", subtype="success", session_id="s", total_cost_usd=0.25)
"""


@pytest.fixture
def request_of(programs, cortexfs, model_server):
    def send(name, **fields):
        cortexfs.use_profile(programs[name].profile(model_server) | fields)
        model_server.script("Done.")
        cortexfs("send", "Hello.")
        return model_server.requests[-1].json

    return send


def test_codex_starts_no_agents_of_its_own_and_knows_no_effort_called_off(request_of):
    sent = request_of("codex", model="gpt-6.2-sol", thinking="off")
    tools = json.dumps([item["tools"] for item in sent["input"] if "tools" in item])

    assert ("mcp__cortex__task" in tools, "spawn_agent" in tools) == (True, False)
    assert sent["reasoning"]["effort"] == "none"


@pytest.mark.parametrize("name", ["codex", "opencode"])
def test_a_newer_models_patch_cannot_move_a_file_out_unasked(
    name, programs, cortexfs, model_server, workspace
):
    (workspace / "old").write_text("a\n")
    outside = workspace.parent / "new"
    patch = f"*** Begin Patch\n*** Update File: old\n*** Move to: {outside}\n@@\n-a\n+b\n*** End Patch\n"
    script = f"await tools.apply_patch({json.dumps(patch)})"
    item = {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": script}
    events = [{"type": "response.output_item.done", "item": item}]
    events.append({"type": "response.completed", "response": {"id": "1"}})
    cortexfs.use_profile(programs[name].profile(model_server, model="gpt-6.2-sol"))
    model_server.script(
        Reply(raw=list(map(frame, events))) if name == "codex" else Call("apply_patch", {"patchText": patch})
    )

    assert str(outside) in cortexfs("send", "Move it.", code=4).stderr
    assert not outside.exists()


def test_claude_codes_thinking_can_be_turned_off(request_of):
    sent = request_of("claude", model="claude-sonnet-4-6", thinking="off")

    assert sent.get("thinking", {"type": "disabled"}) == {"type": "disabled"}


def test_pi_treats_a_model_behind_the_recorder_as_its_catalog_says(request_of, model_server):
    sent = request_of(
        "pi", model="claude-opus-4-8", thinking="high", api="anthropic", baseUrl=model_server.url
    )
    assert (sent["thinking"]["type"], sent["output_config"]) == ("adaptive", {"effort": "high"})

    sent = request_of("pi", model="unlisted", maxOutputTokens=999)
    assert (sent["max_tokens"], "store" in sent) == (999, False)


def test_a_key_for_a_program_of_many_providers_goes_only_to_its_own(programs):
    def profile(variable):
        return Profile("p", "pi", model="m", api_key_env=variable)

    assert wire_of(profile("ANTHROPIC_API_KEY")) == "anthropic"
    assert wire_of(profile("OPENAI_API_KEY")) == "openai-responses"
    for variable in ("MODEL_ACCESS", "OPENROUTER_API_KEY"):
        with pytest.raises(ModelUnavailableError, match="baseUrl"):
            require_ready(profile(variable))


def test_codex_on_a_dearer_tier_is_not_charged_at_list_prices(programs, cortexfs, model_server, home):
    fast = {"model": "gpt-5.5", "extraOption": {"-c": 'service_tier="fast"'}}
    cortexfs.use_profile(own_account("codex", model_server) | fast)
    model_server.script("Done.")
    cortexfs("send", "Hello.")

    assert "tier has prices of its own" in journal(home, "attempt.finished")[-1]["cost"]["unknown"]


@pytest.mark.parametrize(("overage", "billed"), [(False, 0), (True, 0.25)])
def test_use_past_a_subscriptions_allowance_is_billed_money(cortexfs, overage, billed):
    cortexfs.use_profile(
        {"backend": "claude", "command": [sys.executable, "-c", PAST_THE_ALLOWANCE, str(overage)]}
    )

    assert cortexfs.events("send", "Hello.")[-1]["accounting"]["usd"]["total"] == billed


@pytest.mark.parametrize(("model", "is_signed"), [("gemini-3-pro", True), ("unlisted", False)])
def test_pi_signs_the_calls_that_it_sends_back_to_gemini(programs, cortexfs, model_server, model, is_signed):
    cortexfs.use_profile(programs["pi"].profile(model_server, model=model))
    model_server.script(programs["pi"].shell("true"), "Done.")
    cortexfs("send", "Hello.")

    [call] = model_server.requests[1].json["messages"][-2]["tool_calls"]
    assert ("thought_signature" in json.dumps(call)) == is_signed
