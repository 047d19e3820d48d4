"""Which agents a caller is shown and may launch. One predicate decides both."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.library import Library
from cortexfs.config.problems import suggestion
from cortexfs.delegation.workspace_agents import workspace_agents
from cortexfs.errors import NotFoundError
from cortexfs.sessions.assignment import Role


def may_launch(caller: Agent, role: Role, target: Agent, rules: Sequence[PermissionRule] = ()) -> bool:
    """A delegated subagent reaches only the specialists whose `visibleTo` names its `delegationGroup`."""
    if target.hidden or target.mode == "primary":
        return False
    for rule in (*rules, *caller.permissions):
        if (
            rule.action == "deny"
            and rule.tool in ("task", "Agent")
            and fnmatchcase(target.name, rule.pattern)
        ):
            return False
    in_group = caller.delegation_group in (target.visible_to or ())
    if role == "delegated_subagent":
        return in_group
    return target.visible_to is None or caller.name in target.visible_to or in_group


def known_agents(library: Library, workspace: Path | None) -> dict[str, Agent]:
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
    agents = known_agents(library, workspace).items()
    return pick({key: agent for key, agent in agents if not agent.hidden and agent.mode != "primary"}, name)
