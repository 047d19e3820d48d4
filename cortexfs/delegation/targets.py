"""Which agents a caller is shown and may launch. One predicate decides both."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.library import Library
from cortexfs.config.problems import suggestion
from cortexfs.delegation.workspace_agents import workspace_agents
from cortexfs.errors import NotFoundError
from cortexfs.sessions.assignment import Role
from cortexfs.tools.base import Access, Site
from cortexfs.tools.safety.gate import Policy
from cortexfs.tools.safety.rules import ruling


def launchable(library: Library, caller: Agent, role: Role, site: Site) -> dict[str, Agent]:
    rules = Policy(library, caller, site).rules
    return {
        name: target
        for name, target in _known_agents(library, site.workspace).items()
        if _is_visible(target, caller, role)
        and not ((rule := rule_on(rules, name)) and rule.action == "deny")
    }


def rule_on(rules: Sequence[PermissionRule], agent: str) -> PermissionRule | None:
    """What the rules for the tool `task`, or `Agent`, say about launching this agent."""
    named = [replace(rule, tool="task") for rule in rules if rule.tool.lower() in ("task", "agent")]
    return ruling(named, "task", Access("external", agent), None)


def _is_visible(target: Agent, caller: Agent, role: Role) -> bool:
    """A delegated subagent reaches only the specialists whose `visibleTo` names its `delegationGroup`."""
    if not _is_subagent(target):
        return False
    in_group = caller.delegation_group in (target.visible_to or ())
    if role == "delegated_subagent":
        return in_group
    return target.visible_to is None or caller.name in target.visible_to or in_group


def _is_subagent(agent: Agent) -> bool:
    return not agent.hidden and agent.mode != "primary"


def _known_agents(library: Library, workspace: Path | None) -> dict[str, Agent]:
    """The Home's agents and the workspace's. A repository never replaces an agent of the Home."""
    return workspace_agents(workspace) | library.agents if workspace else library.agents


def pick(targets: dict[str, Agent], name: str) -> Agent:
    """A hidden agent and a missing one get the same answer."""
    if name not in targets:
        hint = suggestion(name, targets) or f". There are: {', '.join(list(targets)[:30]) or 'none'}."
        raise NotFoundError(f'There is no agent "{name}" to delegate to{hint}')
    return targets[name]


def target_for_user(library: Library, workspace: Path | None, name: str) -> Agent:
    if library.has("agent", name):
        library.agent(name)  # Says what is wrong with a broken one.
    agents = _known_agents(library, workspace).items()
    return pick({key: agent for key, agent in agents if _is_subagent(agent)}, name)
