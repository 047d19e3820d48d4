"""Which agents a caller is shown and may launch. One predicate decides both."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.config.library import Library
from cortexfs.config.problems import InvalidError, suggestion
from cortexfs.config.prompt_syntax import split
from cortexfs.errors import NotFoundError
from cortexfs.sessions.assignment import Role

_LARGEST_FILE = 1 << 20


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


def workspace_agents(workspace: Path) -> dict[str, Agent]:
    """Those in `.claude/agents/`: Markdown whose frontmatter has `name`, `description` and `tools`."""
    agents = {}
    for file in sorted((workspace / ".claude" / "agents").glob("*.md")):
        try:
            agent = _read_agent(file, workspace)
        except (InvalidError, OSError, UnicodeDecodeError) as error:
            logging.getLogger(__name__).warning("The agent in %s is left out: %s", file, error)
        else:
            agents[agent.name] = agent
    return agents


def _read_agent(file: Path, workspace: Path) -> Agent:
    if not file.resolve().is_relative_to(workspace) or file.stat().st_size > _LARGEST_FILE:
        raise OSError("it is larger than 1 MiB, or a link that leaves the workspace")
    prompt = split(file.name, file.read_text(encoding="utf-8-sig"))
    fields = prompt.variables or {}
    tools = tuple(name.strip() for name in fields["tools"].split(",")) if fields.get("tools") else None
    refused = [name.strip() for name in fields.get("disallowedTools", "").split(",") if name.strip()]
    return Agent(
        name=fields.get("name") or file.stem,
        description=fields.get("description", ""),
        system_prompt=prompt.body.strip() or None,
        tools=tools,
        mode="subagent",
        permissions=tuple(PermissionRule(name, "deny") for name in refused),
    )
