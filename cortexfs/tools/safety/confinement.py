"""What an agent may touch, as one value that the permission rules and every sandbox share."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from cortexfs.config.definitions import PermissionRule
from cortexfs.config.settings import Settings, WorkspaceSettings
from cortexfs.tools.base import Site
from cortexfs.tools.safety.repository import Repository

Level = Literal["writable", "readable", "protected", "hidden"]

KEY_PLACES = (
    ".ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .pypirc .pgpass .git-credentials .password-store"
    " .vault-token .bash_history .zsh_history .cargo/credentials.toml .cache/huggingface/token .config/gcloud"
    " .config/gh .config/git/credentials .config/op .local/share/keyrings Library/Keychains"
    " .claude/.credentials.json .claude.json .codex/auth.json .pi/agent/auth.json .gemini"
    " .local/share/opencode/auth.json"
)
"""Under the user's home folder."""
PROGRAM_SETTINGS = (
    ".claude/settings.json .claude/settings.local.json .mcp.json .codex .pi"
    " .opencode opencode.json opencode.jsonc"
)
"""Under the workspace. Agent programs run the commands named there outside any sandbox."""
TASK_RECORDS = ("TASKS.yaml", "ledger.json")


class Confinement(msgspec.Struct, frozen=True, dict=True):
    """Real, absolute paths. The deepest entry above a path decides; at equal depth, the strictest."""

    writable: tuple[Path, ...]
    readable: tuple[Path, ...]
    protected: tuple[Path, ...]
    """Never written, though inside something writable."""
    hidden: tuple[Path, ...]
    network: bool = False
    repository: Repository | None = None
    program_settings: tuple[Path, ...] = ()
    """Where agent programs look in the workspace, whether or not anything is there. Links stay links."""
    agents_only: tuple[Path, ...] = ()
    """The folders that we make for agents to work in."""

    @cached_property
    def levels(self) -> dict[str, Level]:
        groups: dict[Level, tuple[Path, ...]] = {
            "readable": self.readable,
            "writable": self.writable,
            "protected": self.protected,
            "hidden": self.hidden,
        }
        return {str(path): level for level, paths in groups.items() for path in paths}

    def level(self, path: str) -> Level | None:
        while path and path not in self.levels:
            path = path.rpartition("/")[0]
        return self.levels.get(path or "/")


def for_files(site: Site, settings: Settings, project: WorkspaceSettings) -> Confinement:
    """What file tools reach without a question."""
    home = site.home
    workspace = _real([site.workspace] if site.workspace else [])
    extra = [Path(folder, os.path.expanduser(path)) for path in project.writable for folder in workspace]
    own = (*workspace, *_grants(extra, site))
    read_only = settings.sandbox.mode == "read_only"
    granted = _grants(site.write, site)
    records = [
        folder / name for folder in granted if folder.is_relative_to(home.projects) for name in TASK_RECORDS
    ]
    programs = tuple(folder / name for folder in workspace for name in PROGRAM_SETTINGS.split())
    linked = [real for real in _real(programs) if any(folder in real.parents for folder in workspace)]
    user = Path.home().resolve()
    return Confinement(
        writable=granted if read_only else (*own, *granted),
        readable=(*own, *_grants(site.read, site), *_real([home.plugins])),
        protected=(*records, *programs, *linked),
        hidden=(home.root, *(user / name for name in KEY_PLACES.split())),
        network=settings.sandbox.network if project.network is None else project.network,
        program_settings=programs,
        agents_only=_real([home.worktrees, home.thread_folders]),
    )


def for_commands(files: Confinement, site: Site, rules: Iterable[PermissionRule]) -> Confinement:
    """Adds what a commit needs, and the plain paths that rules deny to file tools."""
    writable, readable, protected = list(files.writable), list(files.readable), list(files.protected)
    hidden = [*_real(files.hidden)]
    repository = repository_of(site)
    if repository and files.level(str(repository.common)) != "hidden":
        readable += [repository.top, repository.common]
        if site.workspace and files.level(str(site.workspace.resolve())) == "writable":
            writable += repository.writable()
            protected += repository.protected()
    for rule in rules:
        plain = rule.pattern.removesuffix("/**").removesuffix("/*")
        tool = rule.tool.lower()
        if rule.action == "deny" and tool in ("read", "write", "edit") and "*" not in plain:
            path = Path(site.workspace or "/", os.path.expanduser(plain)).resolve()
            (hidden if tool == "read" else protected).append(path)
    reach = replace(files, writable=(*writable,), readable=(*readable,), protected=(), hidden=(*hidden,))
    # Protecting a path must not reveal it.
    guarded = tuple(path for path in dict.fromkeys(protected) if reach.level(str(path)) == "writable")
    # A folder that is a mount of its own cannot be renamed, to put other settings in its place.
    holders = {path.parent for path in files.program_settings if path in guarded and path.exists()}
    pinned = (folder for folder in holders if not folder.is_symlink())
    return replace(reach, writable=(*reach.writable, *pinned), protected=guarded, repository=repository)


def confinement_for(site: Site, settings: Settings, project: WorkspaceSettings) -> Confinement | None:
    """For a command that no agent asked for, such as a project's tests. None if no sandbox is wanted."""
    if not wants_sandbox(settings):
        return None
    return for_commands(
        for_files(site, settings, project), site, (*settings.permissions, *project.permissions)
    )


def repository_of(site: Site) -> Repository | None:
    return Repository.around(site.workspace.resolve()) if site.workspace else None


def wants_sandbox(settings: Settings) -> bool:
    return settings.control_profile != "full_access" and settings.sandbox.mode != "off"


def _grants(paths: Iterable[Path], site: Site) -> tuple[Path, ...]:
    """Leaves out what lies in a writable folder anyway: the agent could have put a link in its place."""
    home = site.home.root
    folders = [*site.write, *([site.workspace, site.workspace.resolve()] if site.workspace else [])]

    def is_covered(path: Path) -> bool:
        return any(
            folder in path.parents and folder.is_relative_to(home) == path.is_relative_to(home)
            for folder in folders
        )

    return _real(path for path in (Path(os.path.normpath(path)) for path in paths) if not is_covered(path))


def _real(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(Path(os.path.realpath(path)) for path in paths)
