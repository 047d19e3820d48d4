"""Whether an agent can be given what its definition asks for: tools, plugins and backend features."""

from collections.abc import Iterator

from cortexfs.backends import support
from cortexfs.config.definitions import ACTIVE, Agent
from cortexfs.config.library import Library
from cortexfs.config.problems import Severity, closest, suggestion
from cortexfs.config.profiles import Profile
from cortexfs.config.settings import Settings
from cortexfs.tools.standard import FIXED

# Tools of the packages above `tools`. An agent has them by its role, so naming one is never a mistake.
_GIVEN_BY_ROLE = (
    "task",
    "dag",
    "thread_",
    "backlog_",
    "structured_task_result",
    "search_tools",
    "expand_tools",
)

Finding = tuple[str, str, Severity]
"""The field, what is wrong with it, and how badly."""


def unfit(library: Library, agent: Agent) -> Iterator[Finding]:
    profile, layered = _profile(library, agent), library.load_settings().value
    settings = layered.settings if layered else Settings()
    if profile is None or profile.backend == "api":
        yield from _unknown_tools(settings, agent)
    for folder in agent.plugin_dirs:
        if not (library.source.home.root / folder).is_dir():
            yield "pluginDirs", f"the Home has no folder {folder}", "warning"
    for each in (profile, *profile.fallback) if profile else ():
        for problem in support.problems(each, agent, settings.permissions):
            severity: Severity = "error" if problem.error and each is profile else "warning"
            yield problem.field, problem.message, severity


def _profile(library: Library, agent: Agent) -> Profile | None:
    profiles = library.load_profiles().value
    if profiles is None:
        return None
    return profiles.by_name.get((profiles.default or "") if agent.profile == ACTIVE else agent.profile)


def _unknown_tools(settings: Settings, agent: Agent) -> Iterator[Finding]:
    known = sorted({*(tool.name for tool in FIXED), "Agent", "Skill", *settings.mcp_servers})
    for name in agent.tools or ():
        if name not in known and not name.startswith(("mcp__", *_GIVEN_BY_ROLE)):
            hint = suggestion(name, known) if closest(name, known) else ""
            yield (
                "tools",
                f'the built-in loop has no tool "{name}", so the agent goes without it{hint}',
                "warning",
            )
