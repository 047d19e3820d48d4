"""Everything hand-edited in a Home, loaded when it is first needed."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from cortexfs.config.builders.agents import build_agent
from cortexfs.config.builders.formats import ShellFile
from cortexfs.config.builders.shells import build_binding, build_shell
from cortexfs.config.builders.templates import agent_named, build_template
from cortexfs.config.definitions import ACTIVE, Agent, PermissionRule, Template
from cortexfs.config.documents import Document
from cortexfs.config.experiment import Experiment
from cortexfs.config.layers import Json, as_json
from cortexfs.config.problems import InvalidError, Problem, errors_in, suggestion
from cortexfs.config.profiles import Profile
from cortexfs.config.profiles_file import Profiles, load_profiles
from cortexfs.config.reading import Loaded, Reading
from cortexfs.config.secrets import VENDOR_KEY_NAMES, as_written, named_secrets, written_secrets
from cortexfs.config.settings import Settings, SlackSettings, WorkspaceSettings
from cortexfs.config.settings_file import Layered, load_settings, save_permission, workspace_key
from cortexfs.config.single_file import open_source
from cortexfs.config.source import (
    KINDS,
    PROFILES,
    SETTINGS,
    Content,
    Kind,
    Source,
    is_name,
    local_twin,
    path_of,
)
from cortexfs.errors import NotFoundError
from cortexfs.home.credentials import could_be_prose, parts_of, secrets_in
from cortexfs.home.paths import Home

if TYPE_CHECKING:
    from cortexfs.config.reloading import Reload

T = TypeVar("T")
Key = tuple[str, str]


class Library:
    """One version of the configuration. It gives the same object for a name until that one's files change."""

    def __init__(
        self, source: Source, resources: Json | None = None, earlier: dict[Key, Loaded[Any]] | None = None
    ) -> None:
        self.source = source
        self._resources = resources
        self._earlier = earlier or {}
        self._loaded: dict[Key, Loaded[Any]] = {}

    def after(self, changed: Collection[str]) -> "Library":
        """The next version. Whatever these files have broken keeps its last good value."""
        return Library(self.source.without(changed), self._resources, {**self._earlier, **self._loaded})

    @cached_property
    def settings(self) -> Settings:
        return self.load_settings().require().settings

    def workspace_settings(self, path: Path) -> WorkspaceSettings:
        key = workspace_key(self.settings, path)
        return WorkspaceSettings() if key is None else self.settings.workspaces[key]

    @property
    def profiles(self) -> dict[str, Profile]:
        return self.load_profiles().require().by_name

    def profile(self, name: str | None = None) -> Profile:
        """The profile of that name. None and `__active__` mean the default one."""
        profiles = self.load_profiles().require()
        wanted = profiles.default if name in (None, ACTIVE) else name
        if wanted and (found := profiles.by_name.get(wanted) or self._still_needed(wanted)):
            return found
        file = self.source.home.root / PROFILES
        if wanted:
            raise NotFoundError(
                f'There is no profile "{wanted}" in {file}{suggestion(wanted, profiles.by_name)}'
            )
        if profiles.by_name:
            raise NotFoundError(f'{file} has no "defaultProfile". Set it, or pass --profile.')
        raise NotFoundError(
            "No model is set up. Install claude, codex or pi, or set ANTHROPIC_API_KEY or OPENAI_API_KEY, "
            f"and run `cortexfs init`; or add a profile to {file}."
        )

    @cached_property
    def secret_names(self) -> frozenset[str]:
        """The environment variables that hold credentials."""
        profiles, layered = self.load_profiles().value, self.load_settings().value
        chains = [(profile, *profile.fallback) for profile in profiles.by_name.values()] if profiles else []
        slack = (layered and layered.settings.slack) or SlackSettings()
        keys = {profile.api_key_env for chain in chains for profile in chain if profile.api_key_env}
        keys.update(named_secrets(self._written))
        return VENDOR_KEY_NAMES | keys | {slack.bot_token_env, slack.app_token_env}

    @cached_property
    def secret_values(self) -> frozenset[str]:
        """Credentials that are written out in the profiles or settings."""
        return frozenset(value for _, value in written_secrets(self._written))

    @cached_property
    def _written(self) -> list[object]:
        """A credential is one also where it has no effect: overlaid, commented out or in a broken file."""
        files = (self.source.read(file) for path in (PROFILES, SETTINGS) for file in (path, local_twin(path)))
        settings = self.load_settings()
        last_good = settings.value.layers if settings.value and settings.stale else None
        return [*(as_written(file) for file in files if isinstance(file, bytes)), self._resources, last_good]

    @cached_property
    def _broken_files(self) -> list[Content]:
        errors = errors_in(problems_of([self.load_profiles(), self.load_settings()]))
        files = self.load_profiles().files | self.load_settings().files
        return [content for error in errors if (content := files.get(error.file))]

    @cached_property
    def _secret_origins(self) -> dict[bytes, str]:
        written = dict.fromkeys(map(os.fsencode, self.secret_values), "a value in the settings or profiles")
        return written | {
            os.fsencode(part): f"the value of {name}"
            for name, value in secrets_in(os.environ, self.secret_names).items()
            if name in self.secret_names or not could_be_prose(value)
            for part in (value, *parts_of(value))
        }

    def secret_in(self, data: bytes) -> str | None:
        """Which secret keeps this out of a commit, if any, in words that do not give it away."""
        doubt = "possibly, since a file with errors cannot be checked" if data in self._broken_files else None
        return next((origin for secret, origin in self._secret_origins.items() if secret in data), doubt)

    def has(self, kind: Kind, name: str) -> bool:
        return is_name(name) and self.source.read(path_of(kind, name)) is not None

    def agent(self, name: str) -> Agent:
        agent: Agent = self._require("agent", agent_named(name))
        return agent

    def template(self, name: str) -> Template:
        template: Template = self._require("template", name)
        return template

    def shell(self, name: str) -> ShellFile:
        shell: ShellFile = self._require("shell", name)
        return shell

    @cached_property
    def agents(self) -> dict[str, Agent]:
        """Every usable agent, by name. This reads all their files."""
        return self._usable("agent")

    @cached_property
    def templates(self) -> dict[str, Template]:
        """Every usable template, by name. This reads all their files."""
        return self._usable("template")

    def warnings(self, template: Template | None = None) -> list[str]:
        """What to tell the user when a run starts, about the settings, the profiles and its template."""
        used: list[Loaded[Any]] = [self.load_settings(), self.load_profiles()]
        if template:
            keys = [("template", template.name), *(("agent", name) for name in template.agents)]
            used += [self._loaded[key] for key in keys if key in self._loaded]
        lines = [str(problem) for problem in problems_of(used) if problem.severity == "warning"]
        broken = errors_in(problems_of(each for each in used if each.stale))
        return [*lines, *(f"The last good version is in use, because of {problem}" for problem in broken)]

    def load_all(self) -> dict[Key, Loaded[Any]]:
        files: dict[Key, Loaded[Any]] = {
            ("settings", ""): self.load_settings(),
            ("profiles", ""): self.load_profiles(),
        }
        return files | {
            (kind, name): self.load(kind, name) for kind in KINDS for name in self.source.names(kind)
        }

    def load_settings(self) -> Loaded[Layered]:
        return self._load(
            ("settings", ""), lambda reading: load_settings(reading, os.environ, self._resources)
        )

    def load_profiles(self) -> Loaded[Profiles]:
        def build(reading: Reading) -> Profiles:
            profiles, earlier = load_profiles(reading), self._earlier.get(("profiles", ""))
            if profiles.default is None and earlier and earlier.value and earlier.value.default:
                raise InvalidError(
                    Problem("error", PROFILES, "this field is required", field="defaultProfile")
                )
            return profiles

        return self._load(("profiles", ""), build)

    def load(self, kind: Kind, name: str) -> Loaded[Any]:
        return self._loaded.get((kind, name)) or self._load(
            (kind, name), lambda reading: self._build(reading, kind, name)
        )

    def not_found(self, kind: Kind, name: str) -> NotFoundError:
        hint = suggestion(name, self.source.names(kind)) or "; `cortexfs template list` shows what there is"
        return NotFoundError(f'There is no {kind} "{name}"{hint}')

    def _require(self, kind: Kind, name: str) -> Any:
        if (kind, name) not in self._loaded and not self.has(kind, name):
            raise self.not_found(kind, name)
        loaded = self.load(kind, name)
        if loaded.value is None and not loaded.problems:
            raise self.not_found(kind, name)
        return loaded.require()

    def _usable(self, kind: Kind) -> dict[str, Any]:
        values = {name: self.load(kind, name).value for name in self.source.names(kind)}
        return {name: value for name, value in values.items() if value is not None}

    def _load(self, key: Key, build: Callable[[Reading], T | None]) -> Loaded[T]:
        if key in self._loaded:
            return self._loaded[key]
        earlier = self._earlier.get(key)
        if earlier and all(self.source.read(path) == content for path, content in earlier.files.items()):
            return self._loaded.setdefault(key, earlier)
        reading = Reading(self.source)
        try:
            value = build(reading)
        except InvalidError as error:
            value = None
            reading.problems.extend(error.problems)
        loaded = Loaded(value, tuple(dict.fromkeys(reading.problems)), reading.files)
        if earlier and earlier.value is not None and (errors_in(loaded.problems) or earlier.value == value):
            loaded = msgspec.structs.replace(loaded, value=earlier.value, stale=earlier.value != value)
        return self._loaded.setdefault(key, loaded)

    def _build(self, reading: Reading, kind: Kind, name: str) -> Agent | Template | ShellFile | None:
        def find(agent: str) -> Agent | None:
            if not is_name(agent):
                return None
            loaded = self.load("agent", agent)
            reading.files.update(loaded.files)
            found: Agent | None = loaded.require() if loaded.problems else loaded.value
            return found

        if (document := reading.document(path_of(kind, name))) is None:
            return None
        if kind == "shell":
            return build_shell(reading, document, name)
        if kind == "agent":
            agent = build_agent(reading, document, name)
            self._check_profile(reading, document, ("profile",), agent.profile)
            return agent
        if "shell" in document.data:
            return build_binding(reading, document, name, find)
        template = build_template(reading, document, name, find)
        for index, written in enumerate(document.data["agents"]):
            if isinstance(written, dict) and written.get("profile"):
                self._check_profile(reading, document, ("agents", index, "profile"), written["profile"])
        return template

    def _check_profile(
        self, reading: Reading, document: Document, at: tuple[str | int, ...], name: str
    ) -> None:
        """An error that leaves the definition loadable, since `--profile` can still run it."""
        if name != ACTIVE:
            loaded = self.load_profiles()
            reading.files.update(loaded.files)
            if loaded.value and name not in (known := loaded.value.by_name):
                document.report(at, f'there is no profile "{name}" in {PROFILES}{suggestion(name, known)}')
            elif loaded.value:
                self._earlier["profile", name] = Loaded(loaded.value.by_name[name], (), {})

    def _still_needed(self, name: str) -> Profile | None:
        """A profile that was removed while agents name it. Like any broken edit, that strands no thread."""
        kept = self._earlier.get(("profile", name))
        if kept is None:
            return None
        agents = [
            *self.agents.values(),
            *(agent for each in self.templates.values() for agent in each.agents.values()),
        ]
        return kept.value if any(agent.profile == name for agent in agents) else None


def problems_of(loaded: Iterable[Loaded[Any]]) -> list[Problem]:
    """Each problem once, although a broken agent also breaks its templates."""
    return list(dict.fromkeys(problem for each in loaded for problem in each.problems))


class Config:
    """The Home's current library, replaced whenever its files change."""

    def __init__(self, home: Home, experiment: Experiment | None = None) -> None:
        """A one-shot command passes its experiment, whose `runtime` then lies over the settings."""
        self.home = home
        self.current = Library(open_source(home), as_json(experiment.runtime) if experiment else None)

    def refresh(self) -> None:
        """Take up changes now, without waiting for the watcher."""
        if changed := self.current.source.outdated():
            self.current = self.current.after(changed)

    async def add_permission(self, workspace: Path, rule: PermissionRule) -> None:
        """Keep a rule for this project, in the settings file."""
        await asyncio.to_thread(save_permission, self.home, workspace, rule)
        self.refresh()

    async def watch(
        self, on_reload: Callable[["Reload"], Awaitable[None] | None], *, resident: bool = False
    ) -> None:
        """Reload on every edit until cancelled. A `resident` owner loads everything first."""
        if not resident:
            # Most commands are over by now, and so never pay for the watcher.
            await asyncio.sleep(0.3)
        from cortexfs.config.reloading import keep_current

        await keep_current(self, on_reload, resident=resident)
