"""Programs that reach their provider by themselves, so that only their own reports can be recorded."""

import json
import signal
import sys
from decimal import Decimal
from itertools import accumulate, pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.backends.programs.events import Spend
from cortexfs.backends.programs.meter import dollars, since
from tests.support.cli import json_lines, wait_until
from tests.support.model_server import Reply
from tests.support.programs import PRICE, journal

ACP_AGENT = [sys.executable, str(Path(__file__).with_name("acp_agent.py"))]


def own_account(name, server):
    """Set the program up as its user would, to use the scripted server with no help from us."""
    if name == "claude":
        env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_AUTH_TOKEN": "own"}
        file, text = ".claude/settings.json", json.dumps({"env": env})
    elif name == "codex":
        provider = (
            f'[model_providers.own]\nname = "own"\nbase_url = "{server.url}/v1"\nrequest_max_retries = 0\n'
        )
        file, text = ".codex/config.toml", f'model_provider = "own"\n{provider}[analytics]\nenabled = false\n'
    elif name == "opencode":
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{server.url}/v1", "apiKey": "own"},
            "models": {"test-model": {"cost": PRICE, "limit": {"context": 100_000, "output": 4000}}},
        }
        file = ".config/opencode/opencode.json"
        text = json.dumps({"enabled_providers": ["own"], "provider": {"own": provider}})
    else:
        model = {"id": "test-model", "cost": PRICE}
        provider = {
            "baseUrl": f"{server.url}/v1",
            "api": "openai-completions",
            "apiKey": "own",
            "models": [model],
        }
        file, text = ".pi/agent/models.json", json.dumps({"providers": {"own": provider}})
    (Path.home() / file).parent.mkdir(parents=True, exist_ok=True)
    (Path.home() / file).write_text(text)
    extra = {
        "claude": {"model": "sonnet", "maxRetries": 0},
        "codex": {"price": PRICE},
        "pi": {"provider": "own"},
        "opencode": {
            "backend": "acp",
            "command": ["opencode", "acp"],
            "provider": "own",
            "extraEnv": {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"},
        },
    }
    return {"backend": name, "model": "test-model", **extra[name]}


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
def test_each_turn_is_charged_only_its_own_share(name, programs, cortexfs, model_server, home, monkeypatch):
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, "an-ambient-key-that-must-not-be-used")
    cortexfs.use_profile(own_account(name, model_server))
    model_server.script(programs[name].shell("true"), "One.", "Two.", Reply("No such key.", status=401))
    first = cortexfs.events("send", "First.")[-1]["accounting"]
    second = cortexfs.events("send", "Second.", "--continue")[-1]["accounting"]
    assert (first["tokens"]["input"], second["tokens"]["input"]) == (200, 100)
    assert first["usd"]["total"] == pytest.approx(2 * second["usd"]["total"])
    assert second["usd"]["total"] > 0
    assert {event.get("observed") for event in journal(home, "attempt.started")} == {False}
    assert not any("ambient" in str(request.headers) for request in model_server.requests)

    model_server.respond(Reply("No such key.", status=401))
    assert "No such key." in cortexfs("send", "Third.", "--continue", code=2).stderr


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_limit_that_the_program_reports_leads_to_the_fallback(name, programs, cortexfs, model_server):
    cortexfs.use_profile(
        own_account(name, model_server) | {"fallback": ["spare"]}, spare=model_server.profile()
    )
    model_server.respond(
        lambda request: "Spare." if request.api == "openai-chat" else Reply("Wait.", status=429)
    )
    result = cortexfs.events("send", "Hello.")[-1]
    assert (result["text"], result["accounting"]["unknownCalls"]) == ("Spare.", 0)
    assert "429" in (cortexfs.home.meta / "pauses.json").read_text()


@pytest.mark.parametrize("name", ["claude", "codex", "pi", "opencode"])
@pytest.mark.parametrize(("during", "unknown"), [("a call", 1), ("a tool", 0)])
def test_a_cancel_leaves_only_a_call_under_way_without_a_cost(
    name, during, unknown, programs, cortexfs, model_server, workspace
):
    cortexfs.use_profile(own_account(name, model_server))
    second = {"a call": Reply(delay=600), "a tool": programs[name].shell("touch begun; sleep 600")}
    model_server.script(programs[name].shell("true"), second[during])
    process = cortexfs.start("send", "Go.", "--format", "json")
    model_server.wait_for(2)
    wait_until(lambda: during == "a call" or (workspace / "begun").exists())
    process.send_signal(signal.SIGINT)

    assert json_lines(process.communicate()[0])[-1]["accounting"]["unknownCalls"] == unknown


@pytest.mark.parametrize(("name", "command"), [("claude", "claude auth login"), ("codex", "codex login")])
def test_a_refused_login_names_the_command_that_mends_it(name, command, programs, cortexfs, model_server):
    cortexfs.use_profile(own_account(name, model_server))
    model_server.respond(Reply("Expired.", status=401))

    assert f"`{command}`" in cortexfs("send", "Go.", code=2).stderr


def test_a_cap_needs_the_price_of_the_model_that_the_program_picks(programs, cortexfs, model_server):
    unpriced = own_account("codex", model_server)
    del unpriced["price"], unpriced["model"]
    unpriced["extraOption"] = {"-c": 'model="unlisted"'}
    keyed = programs["claude"].profile(model_server, price=None, model="unlisted")
    cortexfs.use_profile(unpriced, keyed=keyed)
    for profile in ("test", "keyed"):
        done = cortexfs("send", "Hello.", "--max-cost", "1", "--profile", profile, code=2)
        assert "none is known for the model 'unlisted'" in done.stderr
    assert not model_server.requests


def test_running_totals_become_differences_for_any_acp_agent(cortexfs, workspace, home):
    cortexfs.use_profile({"backend": "acp", "command": ACP_AGENT})
    cortexfs("send", "cost 0.10")
    assert cortexfs("send", "cost 0.25", "--continue").stdout == "Resumed.\n"
    assert cortexfs("send", "cost 0.05").stdout == "Fresh.\n"
    assert cortexfs.json("stats")["accounting"]["usd"]["total"] == 0.30


def test_an_acp_agents_own_commands_ask_and_its_restrictions_are_refused(cortexfs):
    cortexfs.use_profile({"backend": "acp", "command": ACP_AGENT})
    assert "outside a sandbox" in cortexfs("send", "run make", code=4).stderr
    cortexfs.define("agents", "reader", {"tools": "Read"})
    assert "cannot be enforced" in cortexfs("send", "Hello.", "--agent", "reader", code=2).stderr


def test_a_program_that_dies_leaves_its_last_words_and_an_unknown_cost(cortexfs):
    cortexfs.use_profile({"backend": "acp", "command": ACP_AGENT})
    result = cortexfs.events("send", "die now", code=2)[-1]
    assert "exit code 7" in result["error"]
    assert "Out of memory." in result["error"]
    assert result["accounting"]["usd"]["total"] is None


@given(st.lists(st.integers(0, 10**7)))
def test_the_differences_of_a_float_total_are_the_amounts_that_made_it(millionths):
    totals = [
        Spend(usd=dollars(total)) for total in accumulate((each / 1e6 for each in millionths), initial=0)
    ]
    assert [since(*pair).usd for pair in pairwise(totals)] == [Decimal(each) / 10**6 for each in millionths]
