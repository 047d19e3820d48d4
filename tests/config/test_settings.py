import json
from decimal import Decimal

import jsonschema
import pytest

from cortexfs.config import schemas
from cortexfs.config.defaults import copy_defaults, stock_files
from cortexfs.config.definitions import PermissionRule
from cortexfs.config.library import Config
from cortexfs.config.problems import InvalidError
from cortexfs.config.source import PROFILES, SETTINGS, definition_at
from cortexfs.errors import NotFoundError
from cortexfs.home.paths import shipped

LOCAL = {
    "backend": "api",
    "api": "openai-chat",
    "model": "m",
    "baseUrl": "http://127.0.0.1:1/v1",
    "apiKeyEnv": "K",
}
DENY = {"tool": "Bash", "pattern": "rm *", "action": "deny"}


def test_the_local_file_overlays_and_never_drops_a_rule(files):
    files.write(SETTINGS, {"permissions": [DENY], "sandbox": {"network": True}, "dailyBudgetUsd": 0.1})
    files.write("config/settings.local.json", {"permissions": [], "sandbox": {"mode": "read_only"}})
    settings = files.library.settings
    assert settings.permissions == (PermissionRule("Bash", "deny", "rm *"),)
    assert (settings.sandbox.mode, settings.sandbox.network) == ("read_only", True)
    assert settings.daily_budget_usd == Decimal("0.1")


def test_one_variable_wins_over_the_file_and_the_others_are_fallbacks(files, monkeypatch):
    files.write(SETTINGS, {"cortex": {"maxConcurrentTasks": 2}, "waitingSweepMs": 5})
    for name in (
        "SYNERGY_CORTEX_GLOBAL_CONCURRENCY",
        "CORTEX_WAITING_SWEEP_MS",
        "CORTEX_MANAGER_ROTATE_STEPS",
    ):
        monkeypatch.setenv(name, "7")
    settings = files.library.settings
    assert (
        settings.cortex.max_concurrent_tasks,
        settings.waiting_sweep_ms,
        settings.manager_rotate_steps,
    ) == (7, 5, 7)
    monkeypatch.setenv("CORTEX_GLOBAL_CONCURRENCY", "many")
    assert "CORTEX_GLOBAL_CONCURRENCY: must be a whole number" in files.refusal(
        lambda library: library.settings
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"permisions": [DENY]}, ':2: permisions: unknown field; did you mean "permissions"?'),
        ({"cortex.maxConcurrentTasks": 2}, "nest it"),
        ({"controlProfile": "gaurded"}, 'did you mean "guarded"?'),
        ({"mcpServers": {"x": {}}}, 'mcpServers.x: give either "command" or "url"'),
        ({"lsp": {"x": {"env": {"A": "b"}}}}, 'needs an explicit "command"'),
        ({"permissions": [{"tool": "Bash(rm:*)", "action": "deny"}]}, '"tool": "Bash", "pattern": "rm *"'),
        ({"modelRoles": {"title": "x"}}, "no such role"),
    ],
)
def test_mistakes_in_settings(files, content, expected):
    files.write(SETTINGS, content)
    assert expected in files.refusal(lambda library: library.settings)


async def test_a_rule_is_kept_for_the_project_that_contains_the_workspace(files, workspace):
    files.write(SETTINGS, {"workspaces": {str(workspace): {"test": "make test"}}, "myNote": 1})
    config, rule = Config(files.home), PermissionRule("Bash", "allow", "make *")
    assert config.current.workspace_settings(workspace.parent).test is None
    for _ in range(2):
        await config.add_permission(workspace / "src", rule)
    found = config.current.workspace_settings(workspace / "src")
    assert (found.test, found.permissions) == ("make test", (rule,))
    assert json.loads((files.home.root / SETTINGS).read_text())["myNote"] == 1


def test_fallback_chains_are_flat_and_keys_stay_with_their_address(files):
    first = LOCAL | {"fallback": [{"model": "small"}, "b", {"api": "anthropic", "model": "x"}]}
    files.write(
        PROFILES, {"defaultProfile": "a", "profiles": {"a": first, "b": {"fallback": ["a", "c"]}, "c": {}}}
    )
    files.write(
        "config/profiles.local.json",
        {"profiles": {"a": {"price": {"input": 1, "output": 2, "cacheWrite1h": 3}}}},
    )
    library = files.library
    profile = library.profile()
    assert [(each.name, each.backend, each.api_key_env) for each in profile.fallback] == [
        ("a.fallback[0]", "api", "K"),
        ("b", "claude", None),
        ("c", "claude", None),
        ("a.fallback[2]", "api", None),
    ]
    assert (profile.price.cache_write_1h, profile.fallback[0].price) == (3, None)
    assert "K" in library.secret_names


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (LOCAL | {"apiKeyEnv": "sk-pasted-by-mistake"}, "must be the name of an environment variable"),
        (LOCAL | {"baseUrl": "http://me:sk-pasted@127.0.0.1"}, "without a user name or password"),
        ({"baseURL": "http://127.0.0.1"}, 'did you mean "baseUrl"?'),
        ({"backend": "api", "api": "anthropic"}, "profiles.a.model: this field is required"),
        ({"fallback": ["b"]}, 'there is no profile "b"'),
    ],
)
def test_mistakes_in_profiles(files, entry, expected):
    files.write(PROFILES, {"profiles": {"a": entry}})
    message = files.refusal(lambda library: library.profile())
    assert expected in message
    assert "sk-pasted" not in message


def test_an_unknown_profile_leaves_the_agent_loadable(files):
    files.write(PROFILES, {"profiles": {"sonnet": {}}})
    files.agent("a", profile="sonet")
    assert 'did you mean "sonnet"?' in files.problems("agent", "a")[0]
    with pytest.raises(NotFoundError, match="sonet"):
        files.library.profile(files.library.agent("a").profile)


def test_profiles_are_detected_once_there_is_something_to_detect(files, monkeypatch, tmp_path):
    with pytest.raises(NotFoundError, match="No model is set up"):
        files.library.profile()
    (tmp_path / "codex").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-not-a-real-key")
    assert copy_defaults(files.home) == [files.home.root / PROFILES]
    library = files.library
    assert (library.profile().backend, library.profile().api_key_env) == ("codex", None)
    assert library.profile("anthropic").api_key_env == "ANTHROPIC_API_KEY"
    assert "sk-not" not in (files.home.root / PROFILES).read_text()


def test_defaults_are_merged_file_by_file(files):
    mine = files.agent("coder", description="Mine")
    gone = files.home.definitions / "shells" / "worker-review.json"
    gone.unlink()
    assert gone in copy_defaults(files.home)
    assert "Mine" in mine.read_text()


def test_the_single_file_is_read_and_then_migrated_once(home):
    single = home.config / "thread-templates.json"
    home.config.mkdir(parents=True)
    single.write_text('{"agents": {')
    with pytest.raises(InvalidError, match=r"thread-templates\.json:1"):
        copy_defaults(home)
    assert not home.definitions.exists()
    template = {"agents": ["coder"], "entryAgent": "coder", "maxTotalSteps": 1}
    single.write_text(
        text := json.dumps({"agents": {"coder": {"directive": "Mine"}}, "templates": {"t": template}})
    )
    before = Config(home).current.templates["t"]
    copy_defaults(home)
    assert Config(home).current.template("t") == before
    assert (home.config / "thread-templates.json.migrated-bak").read_text() == text
    assert not single.exists()
    assert copy_defaults(home) == []


def test_the_schemas_are_current_and_accept_the_defaults():
    stored = {file.name: file.read_bytes() for file in shipped("schemas").glob("*.json")}
    assert stored == schemas.generate(), "Run: python -m cortexfs.config.schemas"
    for path, file in stock_files().items():
        if found := definition_at(path):
            jsonschema.validate(json.loads(file.read_text()), json.loads(stored[f"{found[0]}.schema.json"]))


def test_a_rule_that_lost_its_pattern_does_not_allow_everything(files):
    files.write(SETTINGS, {"permissions": [{"tool": "Bash", "command": "pytest *", "action": "allow"}]})
    assert "permissions[0].command: unknown field" in files.refusal(lambda library: library.settings)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"tool": "Bsah"}, 'did you mean "Bash"?'),
        ({"pattern": "git push:*"}, 'write "git push *"'),
        ({"tool": "bash"}, None),
        ({"tool": "mcp__notes__*"}, None),
        ({"tool": "second_opinion"}, None),
    ],
)
def test_a_denial_that_would_miss_is_a_warning(files, rule, expected):
    files.write(SETTINGS, {"permissions": [DENY | rule]})
    assert [expected in line for line in files.library.warnings()] == ([True] if expected else [])


def test_comments_are_no_entries(files):
    files.write(SETTINGS, {"mcpServers": {"//": "None today.", "//old": {"command": "old-server"}}})
    files.write(PROFILES, {"profiles": {"// spare": {}, "a": {"extraEnv": {"//": "Why.", "A": "1"}}}})
    library = files.library
    assert (library.settings.mcp_servers, library.profile().extra_env) == ({}, {"A": "1"})


PASTED = "Zq8x1LmN4pQr7sTu0vWx3yZa6bCd9eFg"


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (PROFILES, {"profiles": {"a": LOCAL | {"apiKeyEnv": f"gsk_{PASTED}"}}}),
        (SETTINGS, {"slack": {"botTokenEnv": f"bot-{PASTED}"}}),
    ],
)
def test_a_key_in_place_of_its_variable_is_refused_and_not_repeated(files, path, content):
    files.write(path, content)
    message = files.refusal(lambda library: (library.profiles, library.settings))
    assert "must be the name of an environment variable" in message
    assert PASTED not in message


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (PROFILES, {"profiles": {"a": {"token": PASTED}}}),
        (PROFILES, {"profiles": {"a": {"extraOption": {"--api-key": PASTED}}}}),
        (SETTINGS, {"mcpServers": {"a": {"url": f"http://127.0.0.1:1/mcp?x=1&apiKey={PASTED}&y=2"}}}),
        (SETTINGS, {"mcpServers": {"a": {"command": "serve", "args": ["--api-key", PASTED]}}}),
        (SETTINGS, {"mcpServers": {"a": {"command": "serve", "args": [f"--token={PASTED}"]}}}),
        (SETTINGS, {"mcpServers": {"a": {"command": "serve", "env": {"DB": f"pg://me:{PASTED}@db/x"}}}}),
    ],
)
def test_a_credential_is_known_wherever_it_is_written(files, path, content):
    files.write(path, content)
    assert files.library.secret_values == {PASTED}


def test_an_option_with_such_a_name_is_no_credential(files):
    options = {"eos_token": "<|end_of_text|>", "prompt_cache_key": "nightly-review-of-the-backlog"}
    files.write(PROFILES, {"profiles": {"a": {"extraOption": options, "apiKeyEnv": "my_gateway_key"}}})
    assert files.library.warnings() == []


@pytest.mark.parametrize(
    "argument",
    [
        "--space-key=engineering-handbook-2024",
        "--credentials=service-account-2024.json",
        "SSH_KEY=/in/the/container/.ssh/id_ed25519",
        "SECRET_KEY=test-secret-key-for-ci-1",
        "--ssh-key=${HOME}/.ssh/id",
    ],
)
def test_a_label_or_a_file_after_such_a_flag_is_no_credential(files, argument):
    files.write(SETTINGS, {"mcpServers": {"a": {"command": "serve", "args": [argument]}}})
    assert (files.library.warnings(), files.library.secret_values) == ([], set())
    assert "HOME" not in files.library.secret_names


def test_a_long_variable_name_in_mixed_case_is_no_key(files):
    files.write(PROFILES, {"profiles": {"a": LOCAL | {"apiKeyEnv": "AzureOpenAIProductionApiKey"}}})
    assert files.library.profile().api_key_env == "AzureOpenAIProductionApiKey"


@pytest.mark.parametrize(
    "entry",
    [
        '"extraEnv": {"A_TOKEN": "KEY"}',
        '"extraEnv": {"//B_TOKEN": "KEY"}',
        '"extraEnv": {"B_TOKEN": "KEY",}',
        '"command": ["serve", "--api-key", "KEY" "--quiet"]',
        '"extraEnv": {"B_TOKEN": "KEY"}, "modle": "m"',
        '"apiKeyEnv": "KEY"',
    ],
)
def test_a_credential_is_known_also_where_it_has_no_effect(files, entry):
    files.write(PROFILES, '{"profiles": {"a": {' + entry.replace("KEY", PASTED) + "}}}")
    files.write("config/profiles.local.json", {"profiles": {"a": {"extraEnv": {"A_TOKEN": "other"}}}})
    assert files.library.secret_values == {PASTED}


def test_broken_profiles_still_name_their_key_variable(files):
    files.write(PROFILES, '{"profiles": {"a": {"apiKeyEnv": "GATEWAY",}}}')
    assert "GATEWAY" in files.library.secret_names
