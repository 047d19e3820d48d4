"""The agents in a workspace's `.claude/agents/`: Markdown files with frontmatter, written for Claude Code."""

import logging
import re
from pathlib import Path

from cortexfs.config import frontmatter
from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.tools.text_files import decode

_LARGEST_FILE = 1 << 20
_TOOL = r"([^\s,(]+)(?:\(([^)]*)\))?"


def workspace_agents(workspace: Path) -> dict[str, Agent]:
    agents = {}
    for file in sorted((workspace / ".claude" / "agents").rglob("*.md")):
        try:
            if agent := _read_agent(file, workspace):
                agents[agent.name] = agent
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("The agent in %s is left out: %s", file, error)
    return agents


def _read_agent(file: Path, workspace: Path) -> Agent | None:
    """None for a file without frontmatter, such as a README."""
    if not file.resolve().is_relative_to(workspace) or file.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is larger than 1 MiB, or a link that leaves the workspace")
    content = decode(file.read_bytes())
    fields, body = frontmatter.split(content.plain if content else "")
    if fields is None:
        return None
    tools = "*" if fields.get("tools", "") == "" else fields["tools"]
    # Leaving out a tool that was limited by a pattern, as in `Bash(git *)`, never grants more than was meant.
    granted = tuple(name for name, pattern in _tools(tools) if not pattern)
    return Agent(
        name=frontmatter.text_field(fields, "name") or file.stem,
        description=frontmatter.text_field(fields, "description"),
        system_prompt=body or None,
        tools=None if "*" in granted else granted,
        mode="subagent",
        permissions=tuple(
            PermissionRule(name, "deny", re.sub(r":\*$", "*", pattern) or "*")
            for name, pattern in _tools(fields.get("disallowedTools", ""))
        ),
    )


def _tools(value: object) -> list[tuple[str, str]]:
    """Each tool's name, and the pattern in parentheses after it."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("tools must be given as a list of names, or as names with commas between them")
    return re.findall(_TOOL, ",".join(map(str, items)))
