"""Settings from their layers: built-in values, the two files and the environment."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from cortexfs.config.definitions import PermissionRule
from cortexfs.config.documents import Document
from cortexfs.config.file_programs import Role, shortcoming
from cortexfs.config.layers import Json, flatten, nest, report
from cortexfs.config.permissions import rule_mistakes
from cortexfs.config.problems import FieldPath, InvalidError, Problem, field_name, suggestion
from cortexfs.config.reading import Reading
from cortexfs.config.secrets import is_variable_name, warn_of_secrets
from cortexfs.config.settings import FileProgram, Settings
from cortexfs.config.source import SETTINGS, Source, save
from cortexfs.config.tool_names import unknown_tools
from cortexfs.home.lock import short_lock
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home

EXPERIMENT = "experiment"
ROLES = ("compaction",)


class Variable(msgspec.Struct, frozen=True):
    name: str
    setting: str
    wins_over_files: bool


# In rising order of precedence.
VARIABLES = (
    Variable("CORTEX_WAITING_SWEEP_MS", "waitingSweepMs", wins_over_files=False),
    Variable("CORTEX_MANAGER_ROTATE_STEPS", "managerRotateSteps", wins_over_files=False),
    Variable("SYNERGY_CORTEX_GLOBAL_CONCURRENCY", "cortex.maxConcurrentTasks", wins_over_files=True),
    Variable("CORTEX_GLOBAL_CONCURRENCY", "cortex.maxConcurrentTasks", wins_over_files=True),
)


class Layered(msgspec.Struct, frozen=True):
    settings: Settings
    layers: dict[str, Json]
    """What each origin sets, lowest first. An origin is a file's path, `env:NAME` or `experiment`."""


def load_settings(reading: Reading, environment: Mapping[str, str], resources: Json | None = None) -> Layered:
    """`resources` is the `runtime` of the experiment that this process was started for."""
    documents = reading.layers(SETTINGS)
    written = []
    for document in documents:
        # A misspelt "permissions" or "dailyBudgetUsd" must not pass as a mere warning.
        written.append(document.decode(Settings, "refuse_typos"))
        _check_file(document, written[-1])
        warn_of_secrets(document)
    layers = {
        **_from_environment(environment, winning=False),
        **{document.file: document.data for document in documents},
        **_from_environment(environment, winning=True),
        **({EXPERIMENT: resources} if resources else {}),
    }
    layered = from_layers(layers)
    for path, message in _mistakes(layered.settings):
        if any(document.has(path) for document in documents):
            report(documents, path, message)
        else:
            reading.problems.append(
                Problem("error", "the experiment", message, field=field_name(("runtime", *path)))
            )
    for document, own in zip(documents, written, strict=True):
        for path, message in unknown_tools(own.cortex.primary_only_tools, layered.settings):
            document.report(path, message, "warning")
    reading.stop_on_errors()
    return layered


def from_layers(layers: dict[str, Json]) -> Layered:
    return Layered(msgspec.convert(flatten(list(layers.values())), Settings), layers)


def workspace_key(settings: Settings, workspace: Path) -> str | None:
    """The key in `workspaces` of this folder, or of the nearest folder that contains it."""
    if not settings.workspaces:
        return None
    keys = {Path(os.path.expanduser(key)).resolve(): key for key in settings.workspaces}
    folder = workspace.resolve()
    return next((keys[place] for place in (folder, *folder.parents) if place in keys), None)


def save_permission(home: Home, workspace: Path, rule: PermissionRule) -> None:
    """Add the rule to the settings that hold for this workspace. A broken file is refused, not replaced."""
    with short_lock(home, "config"):
        reading = Reading(Source(home))
        key = workspace_key(load_settings(reading, {}).settings, workspace) or str(workspace.resolve())
        data = msgspec.json.decode(reading.text(SETTINGS) or "{}")
        rules = data.setdefault("workspaces", {}).setdefault(key, {}).setdefault("permissions", [])
        if (written := msgspec.to_builtins(rule)) not in rules:
            rules.append(written)
            save(home, SETTINGS, to_json(data, indent=2) + b"\n")


def _from_environment(environment: Mapping[str, str], *, winning: bool) -> dict[str, Json]:
    layers = {}
    for variable in VARIABLES:
        text = environment.get(variable.name, "").strip()
        if text and variable.wins_over_files == winning:
            if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
                message = f'must be a whole number of 1 or more, not "{text[:40]}"'
                raise InvalidError(Problem("error", "the environment", message, field=variable.name))
            layers[f"env:{variable.name}"] = nest(variable.setting.split("."), int(text))
    return layers


def _check_file(document: Document, written: Settings) -> None:
    mistakes = list(rule_mistakes(("permissions",), written.permissions))
    for key, workspace in written.workspaces.items():
        mistakes += rule_mistakes(("workspaces", key, "permissions"), workspace.permissions)
        if not key.startswith(("/", "~")):
            message = "which folder this is depends on where cortexfs starts; begin it with / or ~/"
            document.report(("workspaces", key), message, "warning")
    for mistake in mistakes:
        document.report(*mistake)


def _mistakes(settings: Settings) -> Iterator[tuple[FieldPath, str]]:
    for name, server in settings.mcp_servers.items():
        if bool(server.command) == bool(server.url):
            yield ("mcpServers", name), 'give either "command" or "url"'
        elif server.type == ("stdio" if server.url else "http"):
            yield ("mcpServers", name, "type"), '"stdio" goes with "command", and "http" with "url"'
    groups: dict[Role, dict[str, FileProgram]] = {"lsp": settings.lsp, "formatter": settings.formatter}
    for group, programs in groups.items():
        for name, program in programs.items():
            if program.env and not program.command:
                yield (group, name, "env"), 'needs an explicit "command" beside it'
            elif lack := shortcoming(group, name, program):
                yield (group, name), lack
    if slack := settings.slack:
        for key, name in (("botTokenEnv", slack.bot_token_env), ("appTokenEnv", slack.app_token_env)):
            if not is_variable_name(name):
                yield ("slack", key), "must be the name of an environment variable, not the token"
    for role in (role for role in settings.model_roles if role not in ROLES):
        yield ("modelRoles", role), f"there is no such role{suggestion(role, ROLES)}"
