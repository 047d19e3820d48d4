"""The gate that every tool call passes, whether our loop or an agent program will run it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.library import Config, Library
from cortexfs.config.settings import ControlProfile, WorkspaceSettings
from cortexfs.home.model import Model
from cortexfs.tools.base import Access, Answer, Person, Question, Site, ToolError
from cortexfs.tools.safety import sandbox
from cortexfs.tools.safety.confinement import (
    TASK_RECORDS,
    Confinement,
    for_commands,
    for_files,
    repository_of,
    wants_sandbox,
)
from cortexfs.tools.safety.repository import shapes_git_folder
from cortexfs.tools.safety.rules import rule_for, ruling

Action = Literal["allow", "ask", "deny"]
Authority = Literal["default", "sandbox", "rule", "profile", "protection", "person"]


class Decision(Model, frozen=True):
    allowed: bool
    by: Authority
    profile: ControlProfile
    accesses: tuple[Access, ...] = ()
    """What was judged. Paths are real and absolute."""
    reason: str = ""
    """Why it was refused, for the model."""
    sandboxed: bool = False


class Finding(Model, frozen=True):
    action: Action
    by: Authority
    reason: str = ""


class Policy:
    """What one version of the settings says about this agent at this site."""

    def __init__(self, library: Library, agent: Agent, site: Site) -> None:
        self.library = library
        self._agent = agent
        self._site = site
        folder = site.project or site.workspace
        self._project = library.workspace_settings(folder) if folder else WorkspaceSettings()
        self.rules = (*library.settings.permissions, *self._project.permissions, *agent.permissions)

    @cached_property
    def files(self) -> Confinement:
        """Worked out at the first need, since many turns call no tool."""
        site = self._site
        plugins = (site.home.root / os.path.expanduser(folder) for folder in self._agent.plugin_dirs)
        return for_files(replace(site, read=(*site.read, *plugins)), self.library.settings, self._project)


class Gate:
    """Settings are read at each call, so an edited rule holds at once."""

    def __init__(self, config: Config, agent: Agent, site: Site, person: Person) -> None:
        self.config = config
        self.agent = agent
        self.site = site
        self._person = person
        self._cached: Policy | None = None

    @property
    def rules(self) -> tuple[PermissionRule, ...]:
        return self._policy.rules

    async def authorize(
        self,
        tool: str,
        accesses: Sequence[Access],
        *,
        sandboxed: bool | None = None,
        scratch: Path | None = None,
    ) -> Decision:
        """`sandboxed` says whether an agent program will confine the command. Else our sandbox would.

        `scratch` is the folder of the session's temporary files.
        """
        asked, accesses = accesses, tuple(self._resolve(access) for access in accesses)
        sandboxed = self._sandboxed(accesses, sandboxed)
        profile = self.config.current.settings.control_profile
        judged = [(access, self._judge(tool, access, sandboxed, scratch)) for access in accesses]
        if self.rules:
            judged += self._objections_to_links(tool, asked, accesses)
        if not judged:
            whole = Access("external", tool)
            judged = [(whole, self._by_rule(tool, whole) or Finding("allow", "default"))]
        if denial := next((finding for _, finding in judged if finding.action == "deny"), None):
            return Decision(False, denial.by, profile, accesses, denial.reason)
        doubts = [(access, finding) for access, finding in judged if finding.action == "ask"]
        if not doubts:
            return Decision(True, judged[0][1].by, profile, accesses, sandboxed=sandboxed)
        refusal = await self._ask_permission(tool, doubts)
        by: Authority = "profile" if profile == "autonomous" else "person"
        return Decision(not refusal, by, profile, accesses, refusal, sandboxed)

    async def ask(self, question: Question) -> Answer:
        if self.config.current.settings.control_profile != "autonomous":
            return await self._person.ask(question)
        if question.kind == "question":
            return Answer(
                text="Nobody can answer. Make the most reasonable assumption, write it down and go on."
            )
        return Answer(text="Nobody is asked under the autonomous profile.")

    def confinement(self) -> Confinement | None:
        """What a sandbox must enforce now. None when settings want no sandbox."""
        if not wants_sandbox(self.config.current.settings):
            return None
        return for_commands(self._policy.files, self.site, self.rules)

    def forbids(self, tool: str) -> bool:
        return bool(self.forbidden([tool]))

    def forbidden(self, tools: Iterable[str]) -> set[str]:
        """Those that a rule denies whatever their arguments."""
        blanket = [rule for rule in self.rules if rule.action == "deny" and rule.pattern == "*"]
        if not blanket:
            return set()
        return {tool for tool in tools if ruling(blanket, tool, Access("external", tool), None)}

    def may_search(self, tool: str, path: str, root: str) -> bool:
        """Whether a search that was allowed in `root` may take in this path below it."""
        files, rules = self._policy.files, self.rules
        rule = ruling(rules, tool, Access("read", path), self._workspace)
        if (
            rule
            and rule.action != "allow"
            and rule != ruling(rules, tool, Access("read", root), self._workspace)
        ):
            return False
        return (
            files.levels.get(path) != "hidden"
            or self.config.current.settings.control_profile == "full_access"
        )

    def _judge(self, tool: str, access: Access, sandboxed: bool, scratch: Path | None) -> Finding:
        by_rule = self._by_rule(tool, access)
        if by_rule and by_rule.action == "deny":
            return by_rule
        if self.config.current.settings.control_profile == "full_access":
            return Finding("allow", "profile")
        if protection := self._protection(access):
            return Finding("deny", "protection", protection)
        if scratch and access.kind in ("read", "write") and _within(access.target, scratch):
            return by_rule or Finding("allow", "default")
        return by_rule or self._by_default(access, sandboxed)

    def _by_rule(self, tool: str, access: Access) -> Finding | None:
        rule = ruling(self.rules, tool, access, self._workspace)
        if rule is None:
            return None
        if rule.action == "ask" and self.config.current.settings.control_profile == "full_access":
            return Finding("allow", "profile")
        return Finding(rule.action, "rule", f"The rule {_as_json(rule)} applies.")

    def _objections_to_links(
        self, tool: str, asked: Sequence[Access], real: Sequence[Access]
    ) -> Iterator[tuple[Access, Finding]]:
        """A rule against a name, such as `.env`, also holds where that name is a link."""
        for access, resolved in zip(asked, real, strict=True):
            if access.kind in ("read", "write"):
                path = os.path.join(self._workspace or "/", os.path.expanduser(access.target))
                named = Access(access.kind, os.path.normpath(path))
                finding = self._by_rule(tool, named) if named != resolved else None
                if finding and finding.action != "allow" and finding != self._by_rule(tool, resolved):
                    yield named, finding

    def _by_default(self, access: Access, sandboxed: bool) -> Finding:
        files = self._policy.files
        match access.kind:
            case "command":
                allowed, doubt = sandboxed, "It would run outside a sandbox."
            case "network":
                allowed, doubt = False, "It uses the network."
            case "external":
                allowed, doubt = False, "The tool runs outside the sandbox."
            case "read":
                allowed = files.level(access.target) not in (None, "hidden")
                doubt = "It is outside the agent's folders."
            case "write":
                allowed, doubt = (
                    files.level(access.target) == "writable",
                    "The agent may not write there unasked.",
                )
        if allowed:
            return Finding("allow", "sandbox" if access.kind == "command" else "default")
        return Finding("ask", "default", doubt)

    def _protection(self, access: Access) -> str | None:
        """What no rule and no answer allows."""
        home, path = self.site.home, access.target
        if access.kind == "read" and _within(path, home.run):
            return "The Home's token is closed to agents."
        if access.kind != "write":
            return None
        if _within(path, home.projects) and os.path.basename(path) in TASK_RECORDS:
            return "Tasks and verdicts change through the backlog tools, not by editing their files."
        files = self._policy.files
        granted = files.level(path) != "hidden" and not _within(path, home.plugins)
        linked = (os.path.realpath(folder) for folder in (home.config, home.hooks, home.prompts))
        if (_within(path, home.root) and not granted) or any(_within(path, folder) for folder in linked):
            return "Agents cannot write the Home's configuration, hooks or records."
        repository = repository_of(self.site)
        controls = repository.protected() if repository else ()
        if shapes_git_folder(path) or any(_within(path, control) for control in controls):
            return "Agents cannot write a repository's hooks, configuration or other files under .git."
        return None

    async def _ask_permission(self, tool: str, doubts: Sequence[tuple[Access, Finding]]) -> str:
        """Returns the refusal, or nothing when it is allowed."""
        rules = [rule_for(tool, access, self._workspace) for access, _ in doubts]
        wanted = "\n".join(f"{_wish(tool, access)}\n{finding.reason}" for access, finding in doubts)
        needed = ", ".join(map(_as_json, rules))
        answer = await self.ask(Question("permission", f"{self.agent.name} wants to {wanted}", rule=needed))
        if not answer.allow:
            reasons = " ".join(filter(None, [doubts[0][1].reason, answer.text or "It was refused."]))
            return f"{reasons} The user can allow it by adding {needed} to permissions in settings.json."
        project = self.site.project or self.site.workspace
        if answer.always and project:
            for rule in rules:
                await self.config.add_permission(project, rule)
        return ""

    def _sandboxed(self, accesses: Sequence[Access], by_program: bool | None) -> bool:
        commands = [access for access in accesses if access.kind == "command"]
        if not commands or any(access.unsandboxed for access in commands):
            return False
        if not wants_sandbox(self.config.current.settings):
            return False
        return sandbox.problem() is None if by_program is None else by_program

    def _resolve(self, access: Access) -> Access:
        if "\0" in access.target:
            raise ToolError("A path, command or address cannot hold a NUL character.")
        if access.unsandboxed and not wants_sandbox(self.config.current.settings):
            return Access(access.kind, access.target)  # There is no sandbox to leave.
        if access.kind not in ("read", "write"):
            return access
        path = os.path.expanduser(access.target)
        return Access(
            access.kind, os.path.realpath(path if path.startswith("/") else f"{self.site.directory}/{path}")
        )

    @property
    def _policy(self) -> Policy:
        if self._cached is None or self._cached.library is not self.config.current:
            self._cached = Policy(self.config.current, self.agent, self.site)
        return self._cached

    @cached_property
    def _workspace(self) -> str | None:
        return os.path.realpath(self.site.workspace) if self.site.workspace else None


def _wish(tool: str, access: Access) -> str:
    verb = {"command": "run:", "network": "fetch", "external": "use"}.get(access.kind, access.kind)
    return f"{verb} {access.target or tool}"


def _within(path: str, folder: str | os.PathLike[str]) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _as_json(rule: PermissionRule) -> str:
    return msgspec.json.format(msgspec.json.encode(rule), indent=0).decode()
