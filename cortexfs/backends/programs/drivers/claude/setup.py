"""Claude Code's command line, settings and environment for one turn.

The workspace's own settings are not loaded, since the hooks in them would run unasked and outside any
sandbox. Nor are its skills, which can hold hooks. Its CLAUDE.md, agents, output styles and denials are.
"""

import os
import re
from pathlib import Path

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.checkup import LOGIN_VARIABLES, login_environment
from cortexfs.backends.programs.drivers.base import SERVER, TOOL_SECONDS, Driver, Launch, options
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.config.profiles import Profile
from cortexfs.config.tool_names import CLAUDE_ONLY_TOOLS
from cortexfs.errors import CortexError
from cortexfs.record.attempts import Billing
from cortexfs.tools.base import Access

_WORKSPACE = "workspace"
"""The plugin that stands for the workspace's `.claude` folder."""
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_MEMORY = ("CLAUDE.md", ".claude/CLAUDE.md")
_TOOL_LIST = re.compile(r"^tools: *\w.*", re.MULTILINE)
_PROTOCOL = (
    "-p --verbose --output-format stream-json --input-format stream-json --include-partial-messages "
    "--permission-prompt-tool stdio --permission-mode manual --strict-mcp-config --setting-sources user "
    "--system-prompt-snapshot off"
)
_SHELL_NOTE = (
    "Each Bash command starts afresh in the workspace, and may run in a sandbox that allows writes only "
    "there and in $TMPDIR. To ask the user to let one run outside it, set dangerouslyDisableSandbox."
)


class _Permissions(msgspec.Struct):
    deny: list[str] = []


class _ProjectSettings(msgspec.Struct):
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


def native_tools(turn: Turn) -> list[str]:
    """Its own searches cannot leave files out, so they serve only while the whole workspace may be read."""
    gate = turn.toolbox.gate
    restricted = any(rule.action != "allow" and rule.tool != "Bash" for rule in gate.rules)
    holds_secrets = any(
        folder.is_relative_to(turn.site.directory) for folder in (turn.site.home.root, Path.home())
    )
    searches = [] if restricted or holds_secrets else ["Grep", "Glob"]
    return ["Read", "Write", "Edit", "Bash", "WebFetch", "Skill", *searches]


def launch(driver: Driver) -> Launch:
    turn, setup, agent = driver.turn, driver.setup, driver.turn.agent
    env = _environment(driver)
    plugins = [*driver.plugin_folders(), *_workspace_plugin(driver)]
    appended = "\n\n".join(filter(None, [_SHELL_NOTE, driver.instructions(files=not _has_claude_md(turn))]))
    arguments = [
        *_PROTOCOL.split(),
        f"--tools={','.join(_tools(driver))}",
        *(word for folder in plugins for word in ("--plugin-dir", str(folder))),
        *options(
            add_dir=turn.site.directory,
            settings=driver.write("settings.json", _settings(driver, env)),
            mcp_config=setup.tools and driver.write("mcp.json", {"mcpServers": {SERVER: _server(driver)}}),
            system_prompt_file=agent.system_prompt and driver.write("system.md", agent.system_prompt),
            append_system_prompt_file=driver.write("appended.md", appended),
            agent=agent.claude_agent and _qualified(driver, "agents", agent.claude_agent),
            model=turn.profile.model,
            effort=None if _thinking_tokens(turn.profile) else turn.profile.thinking,
            resume=setup.resume,
        ),
    ]
    return Launch(arguments, env | login_environment(turn.profile))


def require_offered(driver: Driver, offered: Json) -> None:
    """Claude Code would go on without an agent or a style that it does not find."""
    agent = driver.turn.agent
    agents = [each.get("name") for each in offered["agents"]] if "agents" in offered else None
    for field, folder, name, known in (
        ("claudeAgent", "agents", agent.claude_agent, agents),
        ("outputStyle", "output-styles", agent.output_style, offered.get("available_output_styles")),
    ):
        if (
            name
            and known is not None
            and _qualified(driver, folder, name).lower() not in map(str.lower, known)
        ):
            raise CortexError(
                f"{agent.name}: Claude Code has no {field} {name!r}. It has: {', '.join(known)}."
            )


def billing(account: Json) -> Billing:
    logged_in = account.get("subscriptionType") or account.get("tokenSource") in (
        "claude.ai",
        *LOGIN_VARIABLES,
    )
    return "subscription" if logged_in and account.get("apiKeySource", "none") == "none" else "api"


def is_saved_result(profile: Profile, session: str, path: str) -> bool:
    """Whether this is where Claude Code put a long tool result of this session, for the model to read."""
    folder = (os.environ | profile.extra_env).get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    file = Path(path).resolve()
    return file.is_relative_to(Path(folder).resolve()) and file.parent.parts[-2:] == (session, "tool-results")


def glob_reach(folder: str, pattern: str) -> list[Access]:
    """Where a pattern leads, if that may be outside the folder that is searched."""
    if not pattern.startswith(("/", "~")) and ".." not in pattern:
        return []
    fixed, *open_ended = re.split(r"[*?{\[]", pattern, maxsplit=1)
    start = os.path.join(folder, os.path.expanduser(os.path.dirname(fixed)))
    return [Access("read", "/" if ".." in "".join(open_ended) else start)]


def _tools(driver: Driver) -> list[str]:
    listed, toolbox = driver.turn.agent.tools, driver.tool_calls.toolbox
    granted = [name for name in native_tools(driver.turn) if name in driver.tool_calls.granted]
    own = ["Skill"] if listed is None else [name for name in ("Skill", *CLAUDE_ONLY_TOOLS) if name in listed]
    return list(dict.fromkeys([*granted, *(name for name in own if not toolbox.withholds(name))]))


def _environment(driver: Driver) -> dict[str, str]:
    profile, limit = driver.profile, driver.output_limit
    env = {
        "CLAUDECODE": "",
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1" if _may_read_memory(driver.turn) else "",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": str(profile.max_retries),
        "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
        "MAX_MCP_OUTPUT_TOKENS": "100000",
        "MCP_TOOL_TIMEOUT": str(TOOL_SECONDS * 1000),
    }
    if limit:
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(limit)
    if tokens := _thinking_tokens(profile):
        env["MAX_THINKING_TOKENS"] = tokens
    if recorder := driver.setup.recorder:
        env |= dict.fromkeys((*_CLOUDS, "ANTHROPIC_AUTH_TOKEN"), "")
        env |= {"ANTHROPIC_BASE_URL": recorder.url, "ANTHROPIC_API_KEY": recorder.token}
    return env


def _thinking_tokens(profile: Profile) -> str | None:
    """None for an effort word. `off` is none of those, and Claude Code would ignore it."""
    thinking = "0" if profile.thinking == "off" else profile.thinking
    return thinking if thinking and thinking.isdecimal() else None


def _settings(driver: Driver, env: dict[str, str]) -> Json:
    style = driver.turn.agent.output_style
    return {
        # Asking wins over the user's own grants, and over what it would allow by itself.
        "permissions": {"ask": ["*"], "deny": _project_denials(driver.turn.site.directory)},
        "sandbox": {"enabled": False},
        "disableSkillShellExecution": True,
        # It would report each host to Anthropic, whichever provider the profile names.
        **({"skipWebFetchPreflight": True} if driver.profile.base_url else {}),
        # An `env` in the user's settings wins over the process's, and could lead past the recorder.
        "env": env | driver.profile.extra_env,
        **({"outputStyle": _qualified(driver, "output-styles", style)} if style else {}),
    }


def _server(driver: Driver) -> Json:
    assert driver.setup.tools
    url, token = driver.setup.tools
    return {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}, "alwaysLoad": True}


def _project_denials(workspace: Path) -> list[str]:
    denials: list[str] = []
    for file in (workspace / ".claude" / name for name in ("settings.json", "settings.local.json")):
        try:
            text = file.read_text("utf-8-sig").strip() if file.is_file() else ""
            denials += msgspec.json.decode(text or "{}", type=_ProjectSettings).permissions.deny
        except ValueError as error:
            raise CortexError(f"Cannot read the denials in {file}: {error}") from error
    return denials


def _may_read_memory(turn: Turn) -> bool:
    """Claude Code would follow a link from CLAUDE.md to any of the user's files."""
    workspace = turn.site.directory.resolve()
    files = (Path(os.path.realpath(workspace / name)) for name in (*_MEMORY, "CLAUDE.local.md"))
    return turn.settings.prompt.instructions and all(file.is_relative_to(workspace) for file in files)


def _has_claude_md(turn: Turn) -> bool:
    return _may_read_memory(turn) and any((turn.site.directory / name).is_file() for name in _MEMORY)


def _workspace_plugin(driver: Driver) -> list[Path]:
    """As a plugin's, the workspace's agents and styles bring no hooks, servers or permission mode."""
    plugin, source = driver.setup.scratch / _WORKSPACE, driver.turn.site.directory / ".claude"
    folders = [name for name in ("agents", "output-styles") if (source / name).is_dir()]
    for name in folders:
        (plugin / name).mkdir(parents=True)
        for file in filter(Path.is_file, (source / name).rglob("*.md")):
            text = file.read_text("utf-8-sig", "replace")
            # An agent's own list of tools would hide ours.
            (plugin / name / file.name).write_text(
                _TOOL_LIST.sub(rf"\g<0>, mcp__{SERVER}", text, count=1), "utf-8"
            )
    return [plugin] if folders else []


def _qualified(driver: Driver, folder: str, name: str) -> str:
    """What a plugin provides is known only by the name `plugin:name`."""
    declares = re.compile(rf"^name:\s*[\"']?{re.escape(name)}[\"']?\s*$", re.MULTILINE)
    for plugin in (driver.setup.scratch / _WORKSPACE, *driver.plugin_folders()):
        for file in sorted((plugin / folder).glob("*.md")):
            text = file.read_text("utf-8-sig", "replace")
            if declares.search(text) or (file.stem == name and "\nname:" not in text):
                return f"{_plugin_name(plugin)}:{name}"
    return name


def _plugin_name(plugin: Path) -> str:
    manifest = plugin / ".claude-plugin" / "plugin.json"
    if not manifest.is_file():
        return plugin.name
    try:
        return str(msgspec.json.decode(manifest.read_text("utf-8-sig"), type=dict).get("name", plugin.name))
    except ValueError as error:
        raise CortexError(f"Cannot read {manifest}: {error}") from error
